"""The int16 forms of the operators without weights, and their multipliers.

They follow TFLite's fixed-point arithmetic, rounding for rounding. A step is so fine that a difference of one does not
die away in the layers after it, as it does with 8 bits. No int16 tensor has a zero point.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.graph.types import TYPES
from tercel.numerics import interpolation
from tercel.numerics.fixed_point import Multiplier
from tercel.numerics.quantization import quantized_bounds, round_half_away, scale_ratio
from tercel.ops.conditions import CLAMPS, activation_bounds
from tercel.ops.operator import Definition
from tercel.ops.shapes import reduced_axes, reduced_count

# The terms of a sum get this many fractional bits.
_SUM_BITS = 15


def _stored(steps: Array, node: Node) -> Array:
    return np.clip(steps + node.output.affine.zero_point, *TYPES[node.output.dtype].range)


def conversion_multiplier(node: Node) -> Multiplier:
    """What turns steps of the first input into steps of the output."""
    return Multiplier.nearest(node.input().affine.scale / node.output.affine.scale)


def product_multiplier(node: Node, factor: float) -> Multiplier:
    """For the first input's steps times those of something with this scale."""
    return Multiplier.nearest(node.input().affine.scale * factor / node.output.affine.scale)


def multipliers_by_sign(node: Node) -> tuple[Multiplier, Multiplier]:
    """For the inputs that are not negative, and for the others. Those of a PRELU are first multiplied by the slope."""
    if node.op == "PRELU":
        slope = node.input(1).affine.scale
    else:
        slope = node.attrs["alpha"] if node.op == "LEAKY_RELU" else -1 if node.op == "ABS" else 1
    return conversion_multiplier(node), product_multiplier(node, slope)


class Term(NamedTuple):
    """How an input of an ADD or SUB is brought to the scale of the sum: it is shifted left, and then multiplied."""

    shift: int
    multiplier: Multiplier


def addition_terms(node: Node) -> tuple[Term, Term, Multiplier]:
    """The last is for their sum. The term with the larger scale is shifted by 14 bits in all.

    Stock rounds a term once in an ADD that does not broadcast, and otherwise twice, as the reference always does.
    """
    scales = [tensor.affine.scale for tensor in node.reads()]
    rounds_once = node.op == "ADD" and all(tensor.size == node.output.size for tensor in node.reads())

    def term(scale: float) -> Term:
        fraction, exponent = Multiplier.nearest(scale / (2 * max(scales)))
        moved = max(exponent, -_SUM_BITS) if rounds_once else 0
        return Term(_SUM_BITS + moved, Multiplier(fraction, exponent - moved))

    total = Multiplier.nearest(2 * max(scales) / (2**_SUM_BITS * node.output.affine.scale))
    return term(scales[0]), term(scales[1]), total


def own_bounds(node: Node) -> tuple[int, int]:
    """The stored values to which the operator clamps, or its fused activation does."""
    activation = node.op if node.op in CLAMPS else node.attrs.get("fused_activation_function", "NONE")
    return quantized_bounds(node.output, *activation_bounds(activation))


def convert(node: Node, x: Array) -> Array:
    """Between integer types."""
    return _stored(conversion_multiplier(node).rescale(x.astype(np.int64) - node.input().affine.zero_point), node)


def add(_definition: Definition, node: Node, a: Array, b: Array) -> Array:
    left, right, total = addition_terms(node)
    first, second = (term.multiplier.rescale(x.astype(np.int64) << term.shift) for term, x in ((left, a), (right, b)))
    return _stored(total.rescale(first - second if node.op == "SUB" else first + second), node)


def multiply(_definition: Definition, node: Node, a: Array, b: Array) -> Array:
    return _stored(product_multiplier(node, node.input(1).affine.scale).rescale(a.astype(np.int64) * b), node)


def by_sign(_definition: Definition, node: Node, x: Array, slope: Array | None = None) -> Array:
    """For a function that is a straight line on either side of zero."""
    positive, negative = multipliers_by_sign(node)
    sloped = x if slope is None else x * (slope.astype(np.int64) - node.input(1).affine.zero_point)
    return np.clip(np.where(x < 0, negative.rescale(sloped), positive.rescale(x)), *own_bounds(node))


def rounded_away(definition: Definition, node: Node, image: Array, *others: Array) -> Array:
    """For an operator whose result lies among its input's values, with the same quantization."""
    return round_half_away(definition(node, image.astype(np.float64), *others))


def total(_definition: Definition, node: Node, x: Array, _axes: Array) -> Array:
    """Stock scales it in single precision."""
    sums = np.asarray(x.sum(reduced_axes(node), np.int64), np.float32)
    return _stored(round_half_away(sums * scale_ratio(node.input(), node.output)), node)


def mean(_definition: Definition, node: Node, x: Array, _axes: Array) -> Array:
    """A sum beyond 32 bits, which overflows in TFLite, is scaled in double precision."""
    if not x.size:
        return np.zeros(node.output.shape)
    multiplier = conversion_multiplier(node).divided(int(reduced_count(node)))
    sums = np.asarray(x.sum(reduced_axes(node), np.int64))
    long = np.rint(sums * math.ldexp(multiplier.fraction, multiplier.exponent - 31))
    return _stored(np.where(sums == sums.astype(np.int32), multiplier.rescale(sums), long), node)


def square_root(_definition: Definition, node: Node, x: Array) -> Array:
    """TFLite rounds it down, and fails on a negative input, which here counts as zero."""
    real = np.maximum(x, 0).astype(np.float32) * np.float32(node.input().affine.scale)
    return _stored(np.floor(np.sqrt(real) / np.float32(node.output.affine.scale)), node)


def interpolated(function: Callable[[Node, Array], Array]) -> Definition:
    """The form of a function of float32 values that TFLite tabulates at 513 points."""

    def definition(_definition: Definition, node: Node, x: Array) -> Array:
        scales = np.float32(node.input().affine.scale), np.float32(node.output.affine.scale)
        return interpolation.interpolate(interpolation.knots_of(lambda real: function(node, real), *scales), x)

    return definition


def of_positive(function: Callable[[Array], Array], otherwise: int) -> Definition:
    """The same for a function that gives the stored value `otherwise` for an input that is not positive."""
    return interpolated(
        lambda node, x: np.where(x > 0, function(x), np.float32(otherwise) * np.float32(node.output.affine.scale))
    )


def logistic(_definition: Definition, node: Node, x: Array) -> Array:
    return interpolation.logistic(x, node.input().affine.scale)


def tanh(_definition: Definition, node: Node, x: Array) -> Array:
    return interpolation.tanh(x, node.input().affine.scale)


def softmax(_definition: Definition, node: Node, x: Array) -> Array:
    return interpolation.softmax(x, interpolation.softmax_multiplier(node.input().affine.scale, node.attrs["beta"]))
