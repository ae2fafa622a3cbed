"""Finds layer, RMS, L2 and group norms, however they are spelled, and makes each a LAYER_NORM or a GROUP_NORM.

Every exporter has its own order of operators, so there is no list of patterns. Each tensor that follows from an input
is written as a polynomial in that input and its statistics, and compared with the one of a norm.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Tensor
from tercel.ops.families.layout import permutation_of
from tercel.passes.fuse.norm_grids import PIXELS, PLANES, Axes, Grid, grids_of

# A term is a sorted tuple of these symbols. Those from _FIRST_CONSTANT on have a fixed value for each channel.
_X, _MEAN, _MEAN_SQUARE, _ROOT, _LIMITED_ROOT, _ABSOLUTE, _INVERSE_ROOT, _FIRST_CONSTANT = range(8)
_Polynomial = dict[tuple[int, ...], float]

_ACTIVATION = "fused_activation_function"
_ROUNDING = 1e-6  # of a coefficient such as a float32 1/n, relative
_MOST_TENSORS = 48
_MOST_TERMS = 8
_UNARY = ("ABS", "BROADCAST_TO", "MEAN", "NEG", "RELU", "RESHAPE", "RSQRT", "SQRT", "SQUARE", "SUM")
_BEFORE_REDUCTION = ("ABS", "MUL", "POW", "RESHAPE", "SQUARE")
_BINARY = ("ADD", "DIV", "MAXIMUM", "MUL", "POW", "SQUARED_DIFFERENCE", "SUB")


class _MismatchError(Exception):
    """The operator is no part of a norm."""


def _require(condition: object) -> None:
    if not condition:
        raise _MismatchError


def _sum(left: _Polynomial, right: _Polynomial, sign: float = 1) -> _Polynomial:
    """Terms that cancel stay, with a factor of zero: in floats, (x + c) - c is not x."""
    left = {} if left == {(): 0} else left  # as in 0 - x
    return left | {term: left.get(term, 0) + sign * factor for term, factor in right.items()}


def _product(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    result: _Polynomial = {}
    for first, a in left.items():
        for second, b in right.items():
            term = (_X, _X) if first == second == (_ABSOLUTE,) else tuple(sorted(first + second))
            result[term] = result.get(term, 0) + a * b
    return result


def _mean(values: _Polynomial) -> _Polynomial:
    result: _Polynomial = {}
    for term, factor in values.items():
        power = term.count(_X)
        _require(power <= 2 and max(term, default=_X) <= _MEAN_SQUARE)
        averaged = tuple(sorted(term[power:] + ((), (_MEAN,), (_MEAN_SQUARE,))[power]))
        result[averaged] = result.get(averaged, 0) + factor
    return {} if _cancels(values, result) else result


def _cancels(values: _Polynomial, mean: _Polynomial) -> bool:
    """Whether this is the mean of centered values, which some exporters take to correct their rounding."""
    return values.keys() == {(_X,), (_MEAN,)} and abs(mean[_MEAN,]) <= _ROUNDING * abs(values[_X,])


def _are_opposite(a: float, b: float) -> bool:
    return math.isclose(a, -b, rel_tol=_ROUNDING)


class _Spread(NamedTuple):
    """weight * (the variance or the mean square + epsilon)."""

    centers: bool
    epsilon: float
    weight: float

    @classmethod
    def of(cls, values: _Polynomial) -> _Spread:
        weight, centers = values.get((_MEAN_SQUARE,), 0), (_MEAN, _MEAN) in values
        _require(weight > 0 and values.keys() <= {(), (_MEAN_SQUARE,), (_MEAN, _MEAN)})
        _require(not centers or _are_opposite(weight, values[_MEAN, _MEAN]))
        _require(values.get((), 0) >= 0)
        return cls(centers, values.get((), 0) / weight, weight)


class _Norm(NamedTuple):
    group: list[Node]  # the operators, of which only the last is needed by others
    inputs: list[Tensor | None]  # the source, the gain and the offset
    attrs: dict[str, Any]


class _Algebra:
    """The polynomials of the tensors that follow from `source`."""

    def __init__(self, editor: Editor, source: Tensor, grid: Grid) -> None:
        self._editor, self._source, self._grid = editor, source, grid
        self._values: dict[Tensor, _Polynomial] = {source: {(_X,): 1}}
        self._axes: dict[Tensor, Axes] = {source: grid.whole}
        self._constants: list[Tensor] = []
        self._spread: _Spread | None = None
        self._least_root = 0.0  # in _LIMITED_ROOT
        self._is_limited: bool | None = None  # whether _INVERSE_ROOT is the inverse of that

    def longest_norm(self) -> _Norm | None:
        editor, reached, norms = self._editor, [self._source], []
        for tensor in reached:
            for node in editor.users(tensor):
                if node.backend != editor.backend or node.output in self._values or len(reached) > _MOST_TENSORS:
                    continue
                try:
                    (values, axes), activation = self._evaluate(node), node.attrs.get(_ACTIVATION, "NONE")
                    if activation == "RELU" and node.output.size < self._source.size:
                        _Spread.of(values)  # which is not negative
                        activation = "NONE"
                    if activation == "NONE":
                        self._values[node.output], self._axes[node.output] = values, axes
                        reached.append(node.output)
                    norms.append(self._as_norm(node, values, activation))
                except _MismatchError:
                    pass
        for norm in reversed(norms):
            if group := self._private_group(*norm.group):
                return norm._replace(group=group)
        return None

    def _private_group(self, last: Node) -> list[Node] | None:
        editor, group = self._editor, [last]
        for node in group:
            for tensor in node.reads():
                producer = editor.producer(tensor)
                if producer and tensor is not self._source and producer not in group:
                    group.append(producer)
        inner = [node.output for node in group[1:]]
        is_needed = any(editor.is_output(t) or any(user not in group for user in editor.users(t)) for t in inner)
        return None if is_needed else group

    def _as_norm(self, last: Node, values: _Polynomial, activation: str) -> _Norm:
        scaled = [term for term in values if term[:2] == (_X, _INVERSE_ROOT)]
        _require(len(scaled) == 1)
        assert self._spread is not None
        rest, gain = dict(values), scaled[0][2:]
        gain_factor = rest.pop(scaled[0])
        if self._spread.centers:
            _require(_are_opposite(gain_factor, rest.pop((_MEAN, _INVERSE_ROOT, *gain), math.nan)))
        offset, offset_factor = rest.popitem() if rest else ((), 0)
        _require(
            not rest
            and all(len(term) <= 1 and min(term, default=math.inf) >= _FIRST_CONSTANT for term in (gain, offset))
        )
        constants = [self._constants[term[0] - _FIRST_CONSTANT] if term else None for term in (gain, offset)]
        attrs = {
            "centers": self._spread.centers,
            "epsilon": self._spread.epsilon,
            "least_root": self._least_root if self._is_limited else 0.0,
            "factors": (gain_factor, offset_factor),
            _ACTIVATION: activation,
        }
        return _Norm([last], [self._source, *constants], attrs)

    def _operand(self, tensor: Tensor) -> tuple[_Polynomial, Axes]:
        if not tensor.constant:
            _require(tensor in self._values)
            return self._values[tensor], self._axes[tensor]
        _require(tensor.dtype == "float32")
        if tensor.size == 1:
            _require(math.isfinite(tensor.value.item()))
            return {(): tensor.value.item()}, frozenset()
        _require(tensor.size == self._grid.count(self._grid.of_constants))
        if tensor not in self._constants:
            self._constants.append(tensor)
        return {(_FIRST_CONSTANT + self._constants.index(tensor),): 1}, self._grid.of_constants

    def _evaluate(self, node: Node) -> tuple[_Polynomial, Axes]:
        output, grid = node.output, self._grid
        _require((node.op in _UNARY or node.op in _BINARY) and output.dtype == "float32")
        if node.op in ("MEAN", "SUM"):
            _require(node.input() in self._values and grid.is_reduced_by(node))
            factor = grid.count(grid.reduced) if node.op == "SUM" else 1
            return _product(_mean(self._values[node.input()]), {(): factor}), grid.whole - grid.reduced
        tensors = node.reads()[: 1 + (node.op in _BINARY)]
        operands, own_axes = zip(*map(self._operand, tensors), strict=True)
        axes = grid.whole if node.op == "BROADCAST_TO" else frozenset().union(*own_axes)
        _require(output.size == grid.count(axes))
        for tensor, own in zip(tensors, own_axes, strict=True):
            if own and (own != axes or tensor.size != output.size):
                _require(grid.is_broadcast(tensor.shape, own, output.shape, axes))
        result = self._unary(node.op, *operands) if node.op in _UNARY else self._binary(node.op, *operands)
        _require(len(result) <= _MOST_TERMS and all(len(term) <= 3 for term in result))
        return result, axes

    def _inverse_root(self, factor: float, is_limited: bool = False) -> _Polynomial:
        _require(self._is_limited in (None, is_limited))
        self._is_limited = is_limited
        return {(_INVERSE_ROOT,): factor}

    def _maximum(self, values: _Polynomial, bound: _Polynomial) -> _Polynomial:
        _require(bound.keys() == {()})
        if not bound[()]:
            return self._unary("RELU", values)
        _require(values.keys() == {(_ROOT,)} and values[_ROOT,] > 0 and bound[()] > 0 and not self._least_root)
        self._least_root = bound[()] / values[_ROOT,]
        return {(_LIMITED_ROOT,): values[_ROOT,]}

    def _unary(self, op: str, values: _Polynomial) -> _Polynomial:
        if op in ("RSQRT", "SQRT"):
            spread = _Spread.of(values)
            _require(self._spread in (None, spread))
            self._spread = spread
            return {(_ROOT,): spread.weight**0.5} if op == "SQRT" else self._inverse_root(spread.weight**-0.5)
        if op == "ABS":
            _require(values == {(_X,): 1})
            return {(_ABSOLUTE,): 1}
        if op == "RELU":
            _Spread.of(values)  # which is not negative
        return _product(values, values) if op == "SQUARE" else _product(values, {(): -1 if op == "NEG" else 1})

    def _binary(self, op: str, left: _Polynomial, right: _Polynomial) -> _Polynomial:
        if op in ("ADD", "SUB"):
            return _sum(left, right, 1 if op == "ADD" else -1)
        if op == "SQUARED_DIFFERENCE":
            return self._unary("SQUARE", _sum(left, right, -1))
        if op == "MUL":
            return _product(left, right)
        if op == "MAXIMUM":
            return self._maximum(right, left) if left.keys() == {()} else self._maximum(left, right)
        _require(len(right) == 1)
        ((term, factor),) = right.items()
        if op == "POW":
            powers = {2: "SQUARE", 0.5: "SQRT", -0.5: "RSQRT"}
            _require(not term and factor in powers)
            return self._unary(powers[factor], left)
        _require(factor and term in ((), (_ROOT,), (_LIMITED_ROOT,)))
        return _product(left, self._inverse_root(1 / factor, term != (_ROOT,)) if term else {(): 1 / factor})


def _possible_sources(editor: Editor, tensor: Tensor) -> list[Tensor]:
    """A norm's first reduction reads its input, perhaps squared or reshaped."""
    sources = [tensor]
    while len(sources) < 4 and (node := editor.producer(sources[-1])) and node.op in _BEFORE_REDUCTION:
        if node.input().size != tensor.size or (node.op == "MUL" and node.input(1) is not node.input()):
            break
        sources.append(node.input())
    return sources


def _in_shape(node: Node, shape: tuple[int, ...]) -> list[Node]:
    """The node with a result of this shape, which is then given its own."""
    result = node.output.like(shape)
    return [node.changed(outputs=[result]), Node("RESHAPE", [result], node.outputs)]


def _group_norm(norm: _Norm, output: Tensor, batch: int, pixels: int, groups: int, width: int) -> list[Node]:
    node = Node("GROUP_NORM", norm.inputs, [output], norm.attrs | {"pixels": pixels, "groups": groups})
    return [node] if output.channels == groups * width else _in_shape(node, (batch, pixels, groups * width))


def _between_transposes(editor: Editor, norm: _Norm, channels: int, pixels: int) -> tuple[Node, Node] | None:
    """PyTorch's exporter moves the channels to the front for a group norm, and back behind it."""
    source, output = norm.inputs[0], norm.group[0].output
    before, users = source and editor.producer(source), editor.users(output)
    if not before or len(users) != 1 or editor.is_output(output) or users[0].backend != editor.backend:
        return None
    after, last = users[0], len(output.shape) - 1
    is_moved = (
        before.op == after.op == "TRANSPOSE"
        and before.output.shape == output.shape
        and (output.shape[1:2], math.prod(output.shape[2:])) == ((channels,), pixels)
        and (permutation_of(before), permutation_of(after)) == ((0, last, *range(1, last)), (0, *range(2, last + 1), 1))
    )
    return (before, after) if is_moved else None


def _norm_of_planes(norm: _Norm, grid: Grid) -> list[Node]:
    """Each group is a row. A row has no gain for each channel, so that becomes a stage."""
    (batch, groups, width, pixels), (source, *constants), output = grid.sizes, norm.inputs, norm.group[0].output
    shape, factors = (batch, groups * width, pixels), norm.attrs["factors"]
    attrs = norm.attrs | {"columns": width * pixels, "factors": (1, 0), _ACTIVATION: "NONE"}
    nodes = [Node("LAYER_NORM", [source, None, None], [output.like(shape)], attrs)]
    for op, values, factor in zip(("MUL", "ADD"), constants, factors, strict=True):
        operand = Tensor.of(np.float32(factor) * (values.value.reshape(-1, 1) if values else np.ones(1, np.float32)))
        nodes.append(Node(op, [nodes[-1].output, operand], [output.like(shape)], {_ACTIVATION: "NONE"}))
    nodes[-1].attrs[_ACTIVATION] = norm.attrs[_ACTIVATION]
    return [*nodes, Node("RESHAPE", [nodes[-1].output], [output])]


def _replace(editor: Editor, norm: _Norm, grid: Grid) -> None:
    old, output = norm.group, norm.group[0].output
    if grid.layout == PIXELS:
        new = _group_norm(norm, output, *grid.sizes)
    elif grid.layout != PLANES:
        node = Node("LAYER_NORM", norm.inputs, [output], norm.attrs | {"columns": grid.sizes[1]})
        new = [node] if grid.sizes[1] % output.channels == 0 else _in_shape(node, grid.sizes)
    elif norm.attrs["centers"] and (ends := _between_transposes(editor, norm, grid.count((1, 2)), grid.sizes[3])):
        (before, after), (batch, groups, width, pixels) = ends, grid.sizes
        is_needed = editor.is_output(before.output) or not set(old).issuperset(editor.users(before.output))
        old = [*old, after] if is_needed else [before, *old, after]
        norm = norm._replace(inputs=[before.input(), *norm.inputs[1:]])
        new = _group_norm(norm, after.output, batch, pixels, groups, width)
    else:
        new = _norm_of_planes(norm, grid)
    editor.replace(old, new)


def _norms_from(editor: Editor, reduction: Node) -> Iterator[tuple[_Norm, Grid]]:
    for grid in grids_of(reduction):
        for source in _possible_sources(editor, reduction.input()):
            norm = _Algebra(editor, source, grid).longest_norm()
            if norm and (norm.attrs["centers"] or grid.layout != PIXELS):
                yield norm, grid
                break


def fuse_layer_norms(editor: Editor) -> None:
    for node in editor.nodes("MEAN", "SUM"):
        norms = _norms_from(editor, node) if node.input().dtype == "float32" else ()
        if longest := max(norms, key=lambda each: len(each[0].group), default=None):
            _replace(editor, *longest)
