"""Turns elementwise operators into stages, and moves those into the epilogue of the node before.

An elementwise operator becomes a MAP: a node that copies its input and has all its work in its epilogue.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tercel.base.symbols import hint, surely_equal, surely_same
from tercel.graph.constant import Array
from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Stage, Tensor
from tercel.ops.conditions import CLAMPS_AND_OPERATORS, activation_bounds
from tercel.ops.families.elementwise import condition_shape
from tercel.ops.families.fourier import COMPLEX_PARTS
from tercel.ops.operator import Trait, has_trait, ops_with

_POWERS = {2: "square", 3: "cube", -1: "reciprocal", 0.5: "half_power", -0.5: "minus_half_power"}
_COMMUTATIVE = ("xor", *map(str.lower, ops_with(Trait.COMMUTES)))
_MIRRORED = {"less": "greater", "greater": "less", "less_equal": "greater_equal", "greater_equal": "less_equal"}
_CLAMP_NAMES: dict[tuple[float, ...], str] = {(0.0, np.inf): "relu", (0.0, 6.0): "relu6"}
_REVERSED = "_reversed"
# A MAP of its own joins shorter rows than this, and so is faster than an epilogue.
_LEAST_RESIZED_CHANNELS = 8


def reversed_kind(kind: str) -> str:
    """The stage that gives the same result with its two arguments swapped."""
    if kind in _COMMUTATIVE or kind in _MIRRORED:
        return _MIRRORED.get(kind, kind)
    return kind.removesuffix(_REVERSED) if kind.endswith(_REVERSED) else kind + _REVERSED


def can_swap(node: Node) -> bool:
    """Whether the MAP's first stage has two arguments of one type."""
    return node.epilogue[0].operand is not None and node.epilogue[0].kind != "mask"


def swapped(node: Node) -> Node:
    """The same MAP, reading its first stage's operand as its input."""
    first, *rest = node.epilogue
    stage = first._replace(kind=reversed_kind(first.kind), operand=node.input())
    return node.changed(inputs=[first.operand], epilogue=[stage, *rest])


def operand_strides(operand: Tensor, output: Tensor) -> tuple[int, int] | None:
    """How the operand moves along the output's pixels and channels, or None if two strides cannot say."""
    if surely_equal(operand.size, 1):
        return 0, 0
    column_stride = int(surely_equal(operand.channels, output.channels))
    if surely_equal(operand.size, operand.channels):
        return 0, column_stride
    if surely_equal(operand.size * output.channels, output.size * operand.channels):
        return operand.pixel_stride, column_stride
    return None


def is_matrix_map(node: Node) -> bool:
    """Whether the MAP's input has the output's size, and every operand follows it with two strides."""
    operands = (stage.operand for stage in node.epilogue if stage.operand)
    is_whole = surely_equal(node.input().size, node.output.size)
    return is_whole and all(operand_strides(operand, node.output) for operand in operands)


def stage_names(stages: Iterable[Stage]) -> list[str]:
    return [_CLAMP_NAMES.get(stage.numbers, "clamp") if stage.kind == "clamp" else stage.kind for stage in stages]


def describe(node: Node) -> str:
    names = stage_names(node.epilogue)
    has_bias = node.op != "MAP" and node.optional(2) is not None
    return " ".join(["bias", *names] if has_bias else names)


def _clamp(activation: str, dtype: str) -> Stage:
    return Stage("clamp", None, activation_bounds(activation), dtype)


def _common_power(exponent: Tensor) -> str | None:
    is_fixed = exponent.dtype == "float32" and exponent.constant and exponent.size == 1
    return _POWERS.get(exponent.value.item()) if is_fixed else None


def _first_stage(node: Node) -> Stage | None:
    dtype = node.input().dtype
    if node.op == "POW" and (kind := _common_power(node.input(1))):
        return Stage(kind)
    if node.op in CLAMPS_AND_OPERATORS:
        return _clamp(node.op, dtype)
    if node.op == "CAST":
        return Stage(f"cast_to_{node.output.dtype}", dtype=dtype)
    if node.op in COMPLEX_PARTS:
        return Stage(node.op.lower(), dtype=dtype)
    if node.op == "GELU":
        return Stage("gelu_by_tanh" if node.attrs["approximate"] else "gelu")
    if node.op == "LEAKY_RELU":
        return Stage("prelu", Tensor.of(np.array(node.attrs["alpha"], np.float32)))
    return Stage(node.op.lower(), node.optional(1), dtype=dtype) if has_trait(node, Trait.FUNCTION) else None


def as_map(node: Node, *stages: Stage) -> Node:
    """A MAP in the node's place. If only one side of a binary operator has the output's size, that is its input."""
    mapped = Node("MAP", [node.input()], node.outputs, epilogue=list(stages))
    operand = stages[0].operand
    is_larger = operand and hint(operand.size) == hint(node.output.size) != hint(node.input().size)
    return swapped(mapped) if is_larger else mapped


def _mask(condition: Tensor, keeps_if: bool, fill: Array) -> Stage:
    table = np.array(not keeps_if, f"i{fill.itemsize}").tobytes() + fill.tobytes()
    return Stage("mask", condition, dtype=fill.dtype.name, table=table)


def _selection(node: Node) -> list[Node]:
    """A stage has one operand. So unless one side is a fixed value, this is `other ^ mask(chosen ^ other)`."""
    condition, chosen, other = node.reads()
    before = []
    if condition.size > 1 and condition_shape(node) != condition.shape:
        before.append(Node("RESHAPE", [condition], [condition.like(condition_shape(node))]))
        condition = before[0].output
    for kept, fixed, keeps_if in ((chosen, other, True), (other, chosen, False)):
        if fixed.constant and fixed.size == 1:
            return [*before, Node("MAP", [kept], node.outputs, epilogue=[_mask(condition, keeps_if, fixed.value)])]
    flip, mask = Stage("xor", other, dtype=other.dtype), _mask(condition, True, np.zeros((), other.dtype))
    return [*before, as_map(node.changed(inputs=[chosen]), flip, mask, flip)]


def express_as_stages(editor: Editor) -> None:
    """Fused activations become stages too."""
    for node in editor.nodes():
        if has_trait(node, Trait.RECURRENT):
            continue
        activation = node.attrs.get("fused_activation_function", "NONE")
        clamp = [] if activation == "NONE" else [_clamp(activation, node.output.dtype)]
        if stage := _first_stage(node):
            editor.replace([node], [as_map(node, stage, *clamp)])
        elif node.op == "ADD_N":
            editor.replace([node], [as_map(node, *(Stage("add", term, dtype=term.dtype) for term in node.reads()[1:]))])
        elif node.op in ("SELECT", "SELECT_V2"):
            editor.replace([node], _selection(node))
        else:
            node.epilogue += clamp


def fuse_silu(editor: Editor) -> None:
    for node in editor.nodes("MAP"):
        first, *rest = node.epilogue
        if first.kind != "mul" or first.operand is None:
            continue
        for value, gate in ((node.input(), first.operand), (first.operand, node.input())):
            logistic = editor.private_producer(gate, "MAP")
            if logistic and logistic.input() is value and logistic.epilogue == [Stage("logistic")]:
                editor.replace([logistic, node], [node.changed(inputs=[value], epilogue=[Stage("silu"), *rest])])
                break


def _may_write(host: Node, output: Tensor) -> bool:
    """A dense layer knows only rows. Exporters drop its batch axis, and let the residual bring that back."""
    if host.op == "FULLY_CONNECTED":
        return surely_same((host.output.size, host.output.channels), (output.size, output.channels))
    return surely_same(host.output.shape, output.shape)


def _host_for(editor: Editor, node: Node, hosts: tuple[str, ...]) -> Node | None:
    host = editor.private_producer(node.input(), *hosts)
    if host is None or not is_matrix_map(node) or not _may_write(host, node.output):
        return None
    if node.input().item_bytes != node.output.item_bytes:
        return None  # stages after the first work in place
    if host.op == "RESIZE_BILINEAR" and hint(node.output.channels) < _LEAST_RESIZED_CHANNELS:
        return None
    return host if host.op != "MAP" or is_matrix_map(host) else None


def fuse_epilogues(editor: Editor, hosts: tuple[str, ...]) -> None:
    """Appends each MAP to the node that makes its input, if that is one of `hosts`."""
    for node in editor.nodes("MAP"):
        for form in (node, swapped(node)) if can_swap(node) else (node,):
            if host := _host_for(editor, form, hosts):
                editor.replace(
                    [host, node], [host.changed(outputs=node.outputs, epilogue=host.epilogue + form.epilogue)]
                )
                break
