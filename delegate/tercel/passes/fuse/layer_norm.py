"""Finds layer norm and RMS norm, however they are spelled, and makes each a LAYER_NORM.

Every exporter has its own order of operators, so there is no list of patterns. Each tensor that follows from an input
is written as a polynomial in that input and the statistics of its rows, and compared with the one of a norm.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tercel.base.symbols import hint, surely_equal
from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Shape, Tensor
from tercel.ops.shapes import reduced_axes, reduced_count

# A term is a sorted tuple of these symbols. Those from _FIRST_CONSTANT on have a fixed value for each column.
_X, _MEAN, _MEAN_SQUARE, _ROOT, _INVERSE_ROOT, _FIRST_CONSTANT = range(6)
_Polynomial = dict[tuple[int, ...], float]

_ROUNDING = 1e-6  # of a coefficient such as a float32 1/n, relative
# With rows of 4, the separate steps take a third of the time, since they join rows. With 8 they are slower.
_LEAST_COLUMNS = 8
_MOST_TENSORS = 48
_MOST_TERMS = 8
_UNARY = ("BROADCAST_TO", "MEAN", "NEG", "RELU", "RESHAPE", "RSQRT", "SQRT", "SQUARE", "SUM")
_BINARY = ("ADD", "DIV", "MAXIMUM", "MUL", "POW", "SQUARED_DIFFERENCE", "SUB")


class _MismatchError(Exception):
    """The operator is no part of a norm."""


def _require(condition: object) -> None:
    if not condition:
        raise _MismatchError


def _sum(left: _Polynomial, right: _Polynomial, sign: float = 1) -> _Polynomial:
    """Terms that cancel stay, with a factor of zero: in floats, (x + c) - c is not x."""
    return left | {term: left.get(term, 0) + sign * factor for term, factor in right.items()}


def _product(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    result: _Polynomial = {}
    for first, a in left.items():
        for second, b in right.items():
            term = tuple(sorted(first + second))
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


def _row_length(node: Node) -> int:
    """How many neighbouring values the reduction combines, or 0 if they are not neighbours."""
    shape = node.input().shape
    axes = [axis for axis in reduced_axes(node) if not surely_equal(shape[axis], 1)]  # a batch of 1 may be among them
    if not axes or not node.input().size:
        return 0
    return reduced_count(node) if surely_equal(reduced_count(node), math.prod(shape[axes[0] :])) else 0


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


class _Algebra:
    """The polynomials of the tensors that follow from `source`, whose rows are `columns` long."""

    def __init__(self, editor: Editor, source: Tensor, columns: int) -> None:
        self._editor, self._source, self._columns = editor, source, columns
        self._values: dict[Tensor, _Polynomial] = {source: {(_X,): 1}}
        self._constants: list[Tensor] = []
        self._spread: _Spread | None = None

    def longest_norm(self) -> tuple[list[Node], Node] | None:
        """The operators, of which only the last is needed by others, and the node that can take their place."""
        editor, reached, norms = self._editor, [self._source], []
        for tensor in reached:
            for node in editor.users(tensor):
                if node.backend != editor.backend or node.output in self._values or len(reached) > _MOST_TENSORS:
                    continue
                try:
                    values, activation = self._evaluate(node), node.attrs.get("fused_activation_function", "NONE")
                    if activation == "RELU" and node.output.size < self._source.size:
                        _Spread.of(values)  # which is not negative
                        activation = "NONE"
                    if activation == "NONE":
                        self._values[node.output] = values
                        reached.append(node.output)
                    norms.append((node, self._as_norm(node.output, values, activation)))
                except _MismatchError:
                    pass
        return next(((group, norm) for last, norm in reversed(norms) if (group := self._private_group(last))), None)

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

    def _as_norm(self, output: Tensor, values: _Polynomial, activation: str) -> Node:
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
            "columns": self._columns,
            "centers": self._spread.centers,
            "epsilon": self._spread.epsilon,
            "factors": (gain_factor, offset_factor),
            "fused_activation_function": activation,
        }
        return Node("LAYER_NORM", [self._source, *constants], [output], attrs)

    def _operand(self, tensor: Tensor, output: Tensor) -> _Polynomial:
        """Checks too that broadcasting takes a statistic along its row, and a constant along its column."""
        if tensor.constant and tensor.size == 1:
            _require(tensor.dtype == "float32" and math.isfinite(tensor.value.item()))
            return {(): tensor.value.item()}
        _require(tensor.constant or tensor in self._values)
        if tensor.size == output.size and not tensor.constant:
            return self._values[tensor]
        _require(output.size == self._source.size)
        axis, shape = self._first_axis_of_row(output.shape), output.shape
        own = (1,) * (len(shape) - len(tensor.shape)) + tensor.shape
        if not tensor.constant:
            _require(own == shape[:axis] + (1,) * (len(shape) - axis))
            return self._values[tensor]
        _require(own == (1,) * axis + shape[axis:])
        if tensor not in self._constants:
            self._constants.append(tensor)
        return {(_FIRST_CONSTANT + self._constants.index(tensor),): 1}

    def _first_axis_of_row(self, shape: Shape) -> int:
        axes = [axis for axis in range(len(shape)) if surely_equal(math.prod(shape[axis:]), self._columns)]
        _require(axes)
        return axes[0]

    def _evaluate(self, node: Node) -> _Polynomial:
        output, size = node.output, self._source.size
        _require(node.op in _UNARY or node.op in _BINARY)
        _require(output.dtype == "float32" and output.size in (size, size // self._columns))
        if node.op in ("MEAN", "SUM"):
            _require(node.input() in self._values and node.input().size == size and _row_length(node) == self._columns)
            return _product(_mean(self._values[node.input()]), {(): self._columns if node.op == "SUM" else 1})
        if output.size == size:
            self._first_axis_of_row(output.shape)
        operands = [self._operand(tensor, output) for tensor in node.reads()[: 1 + (node.op in _BINARY)]]
        result = self._unary(node.op, *operands) if node.op in _UNARY else self._binary(node.op, *operands)
        _require(len(result) <= _MOST_TERMS and all(len(term) <= 3 for term in result))
        return result

    def _unary(self, op: str, values: _Polynomial) -> _Polynomial:
        if op in ("RSQRT", "SQRT"):
            spread = _Spread.of(values)
            _require(self._spread in (None, spread))
            self._spread = spread
            return {(_ROOT,): spread.weight**0.5} if op == "SQRT" else {(_INVERSE_ROOT,): spread.weight**-0.5}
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
            _require({(): 0} in (left, right))
            return self._unary("RELU", right if left == {(): 0} else left)
        _require(len(right) == 1)
        ((term, factor),) = right.items()
        if op == "POW":
            powers = {2: "SQUARE", 0.5: "SQRT", -0.5: "RSQRT"}
            _require(not term and factor in powers)
            return self._unary(powers[factor], left)
        _require(factor and term in ((), (_ROOT,)))
        return _product(left, {(_INVERSE_ROOT,) if term else (): 1 / factor})


def _possible_sources(editor: Editor, tensor: Tensor) -> list[Tensor]:
    """A norm's first reduction reads its input, perhaps squared or reshaped."""
    sources = [tensor]
    while (
        len(sources) < 3 and (node := editor.producer(sources[-1])) and node.op in ("MUL", "POW", "RESHAPE", "SQUARE")
    ):
        if node.input().size != tensor.size or (node.op == "MUL" and node.input(1) is not node.input()):
            break
        sources.append(node.input())
    return sources


def fuse_layer_norms(editor: Editor) -> None:
    for node in editor.nodes("MEAN", "SUM"):
        if node.input().dtype == "float32" and hint(columns := _row_length(node)) >= _LEAST_COLUMNS:
            for source in _possible_sources(editor, node.input()):
                if found := _Algebra(editor, source, columns).longest_norm():
                    editor.replace(found[0], [found[1]])
                    break
