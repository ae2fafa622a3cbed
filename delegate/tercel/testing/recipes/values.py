"""Recipes for elementwise operators, reductions and normalizations."""

from typing import Any

from tercel.graph.ir import Shape
from tercel.ops.families.fourier import COMPLEX_PARTS
from tercel.ops.operator import OPERATORS, Trait, ops_with
from tercel.testing.maker import Maker
from tercel.testing.recipes.registry import recipe

# The inputs that must be positive, for the result to be defined.
_POSITIVE = {"DIV": [1], "FLOOR_DIV": [1], "FLOOR_MOD": [1], "LOG": [0], "POW": [0, 1], "RSQRT": [0], "SQRT": [0]}


def _functions(arity: int) -> list[str]:
    return [op for op in ops_with(Trait.FUNCTION) if OPERATORS[op].forms[0].signature.count(",") + 1 == arity]


def _broadcast_shape(m: Maker, shape: Shape) -> Shape:
    if m.dares(0.4):
        partly = tuple(m.pick(1, length if length != 1 else m.between(1, 3)) for length in shape)
        return m.pick((), shape[-1:], partly, partly[m.between(0, len(shape)) :], (2, *partly))
    return m.pick(shape, shape, shape[-1:], (1,), tuple(m.pick(1, length) for length in shape))


def _broadcasts(left: Shape, right: Shape) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(left[::-1], right[::-1], strict=False))


@recipe(*_functions(1), "L2_NORMALIZATION", "LOG_SOFTMAX", "SOFTMAX")
def unary(m: Maker) -> None:
    choices = {"alpha": m.pick(0.01, 0.1, 0.3, 1.5, -0.5), "approximate": m.flip(), "beta": m.pick(1.0, 0.5, 2.0)}
    attrs: dict[str, Any] = {name: choices[name] for name in OPERATORS[m.op].defaults() if name in choices}
    m.add(m.source(positive=m.op in _POSITIVE), **attrs)


@recipe("CAST", "DEQUANTIZE", "QUANTIZE", *COMPLEX_PARTS, *ops_with(Trait.READS_SHAPE))
def conversion(m: Maker) -> None:
    m.add(m.source(positive=m.op == "CAST"))  # a negative float has no unsigned value


@recipe(*_functions(2))
def binary(m: Maker, position: int | None = None, other_shape: Shape | None = None) -> None:
    """`position` is that of the input which the other is broadcast against."""
    if position is None:
        position = 0 if m.op == "PRELU" else m.pick(0, 0, 1)
    positive, constant = _POSITIVE.get(m.op, []), 1 if m.flip() else None
    x = m.source(position, positive=position in positive, constant=position == constant)
    shape, rest = other_shape or _broadcast_shape(m, x.shape), 1 - position
    if m.op in ops_with(Trait.SAME_SHAPES):
        other = m.operand(rest, x.shape, x.shape.__eq__, rest in positive, rest == constant)
    else:
        other = m.operand(rest, shape, lambda each: _broadcasts(each, x.shape), rest in positive, rest == constant)
    m.add(*((other, x) if position else (x, other)))


@recipe("ADD_N")
def sum_of_many(m: Maker) -> None:
    x = m.source()
    m.add(x, *(m.operand(1, x.shape) for _ in range(m.between(1, 3))))


@recipe("SELECT", "SELECT_V2")
def selection(m: Maker) -> None:
    x = m.source(1)
    if m.op == "SELECT":
        m.add(m.operand(0, m.pick(x.shape, x.shape[:1]), x.shape.__eq__), x, m.operand(2, x.shape))
        return
    mask = m.operand(0, m.pick(x.shape, x.shape[-1:]), lambda shape: _broadcasts(shape, x.shape))
    other = m.operand(2, _broadcast_shape(m, x.shape) if m.dares(0.8) else x.shape, constant=m.dares(0.7))
    m.add(mask, *m.pick((x, other), (other, x)))


@recipe(*ops_with(Trait.REDUCTION))
def reduction(m: Maker) -> None:
    axes: list[int]
    if m.dares(0.9):
        x = m.source(ranks=(1, 8))
        axes = [m.axis(len(x.shape)) for _ in range(m.pick(0, 1, 1, 1, 2, 2, 3))]
    elif m.op == "REDUCE_PROD":  # of few factors, which cannot overflow
        x, axes = m.source(0, (m.between(1, 4), *m.shape()[1:]), (1, 8)), [0]
    else:
        # Where a sum cancels, its error is not relative to the result.
        is_positive = m.op in ("MEAN", "SUM") and m.dtype(0) == "float32"
        is_image = m.chance(1 / 3)
        shape = (m.pick(1, 1, 2), m.between(1, 14), m.between(1, 14), m.channels()) if is_image else None
        x = m.source(0, shape, (4, 4) if is_image else (1, 8), positive=is_positive)
        axes = [1, 2] if is_image else sorted({m.axis(len(x.shape)), *m.pick([], [0])})
    m.add(x, m.integers(1, axes), keep_dims=m.flip())


@recipe("ARG_MAX", "ARG_MIN", "REVERSE_V2")
def along_axis(m: Maker) -> None:
    x = m.source(ranks=(1, 8))
    m.add(x, m.integers(1, [m.axis(len(x.shape))]))
