"""Makes one ROTARY of the operators that turn the two halves of each row against each other.

Its inputs are the values, the cosines and the sines. The two tables are as wide as a row, or as a half if both halves
have the same angles. attrs["strides"] are those of the values, along each axis of the output.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tercel.base.symbols import surely_equal, surely_same
from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Tensor
from tercel.ops.families.layout import permutation_of
from tercel.ops.families.slices import parts_of, sliced_input
from tercel.ops.operator import Trait, has_trait
from tercel.ops.shapes import dense_strides


class _Match(NamedTuple):
    values: Tensor
    cosines: Tensor
    sines: Tensor
    first: Tensor  # the two halves of the values
    second: Tensor
    nodes: list[Node]  # but for those that take the halves


def _has_no_activation(node: Node) -> bool:
    return bool(node.attrs.get("fused_activation_function", "NONE") == "NONE")


def _plain(editor: Editor, tensor: Tensor, *ops: str) -> Node | None:
    node = editor.private_producer(tensor, *ops)
    return node if node and _has_no_activation(node) else None


def _orders(node: Node | None) -> Iterator[tuple[Node, Tensor, Tensor]]:
    if node:
        yield node, node.input(), node.input(1)
        if node.op != "SUB":
            yield node, node.input(1), node.input()


def _products(editor: Editor, node: Node | None) -> Iterator[tuple[list[Node], Tensor, Tensor, Tensor, Tensor]]:
    """Each way to read the node as a * b + c * d, or as their difference."""
    for outer, left, right in _orders(node):
        for first, a, b in _orders(_plain(editor, left, "MUL")):
            for second, c, d in _orders(_plain(editor, right, "MUL")):
                yield [outer, first, second], a, b, c, d


def _half_of(editor: Editor, tensor: Tensor, number: int) -> Tensor | None:
    node = editor.producer(tensor)
    if node is None or not has_trait(node, Trait.SLICES):
        return None
    source, part = sliced_input(node), parts_of(node)[node.outputs.index(tensor)]
    if not source.shape or not surely_same(source.shape, (*tensor.shape[:-1], 2 * tensor.channels)):
        return None
    starts = [*[0] * (len(part) - 1), number * tensor.channels]
    is_half = surely_same([axis.start for axis in part], starts) and all(surely_equal(axis.step, 1) for axis in part)
    return source if is_half else None


def _whole_of(editor: Editor, first: Tensor, second: Tensor) -> Tensor | None:
    source = _half_of(editor, first, 0)
    return source if source is _half_of(editor, second, 1) else None


def _negation(editor: Editor, tensor: Tensor) -> tuple[Node, Tensor] | None:
    if node := _plain(editor, tensor, "NEG"):
        return node, node.input()
    for node, value, factor in _orders(_plain(editor, tensor, "MUL")):
        if factor.constant and factor.size == 1 and not factor.has_symbols and factor.value.item() == -1:
            return node, value
    return None


def _with_swapped_halves(editor: Editor, join: Node) -> _Match | None:
    """x * cos + join(-second, first) * sin, as Hugging Face writes it."""
    negation, users = _negation(editor, join.input()), editor.users(join.output)
    values = negation and _whole_of(editor, join.input(1), negation[1])
    if not negation or not values or not _plain(editor, join.output, join.op) or not users[0].outputs:
        return None
    for user in editor.users(users[0].output):
        is_sum = user.op == "ADD" and user.backend == editor.backend and _has_no_activation(user)
        for nodes, x, cosines, swapped, sines in _products(editor, user if is_sum else None):
            if x is values and swapped is join.output and surely_equal(cosines.channels, values.channels):
                return _Match(values, cosines, sines, join.input(1), negation[1], [*nodes, join, negation[0]])
    return None


def _by_halves(editor: Editor, join: Node) -> _Match | None:
    """join(first * cos - second * sin, second * cos + first * sin)."""
    for left, first, cosines, second, sines in _products(editor, _plain(editor, join.input(), "SUB")):
        values = _whole_of(editor, first, second)
        for right, *factors in _products(editor, _plain(editor, join.input(1), "ADD")):
            if values and factors == [second, cosines, first, sines] and surely_equal(cosines.channels, first.channels):
                return _Match(values, cosines, sines, first, second, [join, *left, *right])
    return None


def _fuse(editor: Editor, match: _Match) -> None:
    values, output = match.values, match.nodes[0].output
    if not (surely_same(output.shape, values.shape) and surely_same(match.cosines.shape, match.sines.shape)):
        return
    nodes, strides = list(match.nodes), dense_strides(values.shape)
    for node in dict.fromkeys(filter(None, map(editor.producer, (match.first, match.second)))):
        is_private = all(user in match.nodes for half in node.outputs for user in editor.users(half))
        is_table = match.cosines in node.outputs or match.sines in node.outputs
        if is_private and not is_table and not any(map(editor.is_output, node.outputs)):
            nodes.append(node)
    reads = sum(user in nodes for user in editor.users(values))
    transpose = editor.private_producer(values, "TRANSPOSE", reads=reads)
    if transpose and permutation_of(transpose)[-1] == len(values.shape) - 1 and values not in match[1:3]:
        values = transpose.input()
        strides = [dense_strides(values.shape)[axis] for axis in permutation_of(transpose)]
        nodes.append(transpose)
    editor.replace(nodes, [Node("ROTARY", [values, match.cosines, match.sines], [output], {"strides": strides})])


def fuse_rotary(editor: Editor) -> None:
    for join in editor.nodes("CONCATENATION"):
        output = join.output
        is_of_rows = len(join.inputs) == 2 and join.attrs["axis"] in (-1, len(output.shape) - 1)
        may_match = is_of_rows and output.dtype == "float32" and output.size
        if may_match and (match := _with_swapped_halves(editor, join) or _by_halves(editor, join)):
            _fuse(editor, match)
