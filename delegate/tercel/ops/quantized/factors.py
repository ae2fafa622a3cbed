"""The factors by which quantized operators rescale their results. Every backend takes them from here."""

from __future__ import annotations

import math

import numpy as np

from tercel.base.symbols import single
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.numerics.fixed_point import Multiplier
from tercel.numerics.quantization import scale_ratio
from tercel.ops.operator import Trait, filter_axis, has_trait
from tercel.ops.shapes import reduced_count

# XNNPACK's: the larger multiplier of a sum lies between 2**20 and 2**21, which leaves room for two 9-bit operands.
_MULTIPLIER_BITS = 20
_LARGEST_SHIFT = 30
_FIXED_POINT_RATIO_LIMIT = 256


def requantization_factors(node: Node) -> Array:
    """What turns a sum of products into output steps: a float32 for each filter. MUL and BATCH_MATMUL have one."""
    weights = node.input(1)
    scales = weights.affine.scale_array
    factors = np.float32(node.input().affine.scale) * scales / np.float32(node.output.affine.scale)
    if has_trait(node, Trait.WEIGHTED) and weights.affine.per_tensor:
        return factors.repeat(weights.shape[filter_axis(node)])
    return factors


def addition_ratios(node: Node) -> tuple[np.float32, np.float32]:
    """The weight of each input of an ADD or SUB in its output, in steps. A SUB's second is negative."""
    first, second = (scale_ratio(node.input(position), node.output) for position in (0, 1))
    return first, -second if node.op == "SUB" else second


class FixedPointSum(NamedTuple):
    """output - its zero point = (bias + a * multipliers[0] + b * multipliers[1]) >> shift, for stored a and b.

    The sum fits 32 bits. The bias holds the inputs' zero points and the half that rounds.
    """

    multipliers: tuple[int, int]
    shift: int
    bias: int


def fixed_point_sum(node: Node) -> FixedPointSum | None:
    """The integer form of an ADD or SUB, which gives XNNPACK's bits.

    None where a ratio is too large for it. Each input, less its zero point, is then multiplied by its ratio, and
    the two are added, all in float32 and unfused.
    """
    ratios = [float(ratio) for ratio in addition_ratios(node)]
    largest = max(map(abs, ratios))
    if largest >= _FIXED_POINT_RATIO_LIMIT:
        return None
    exponent = math.frexp(largest)[1] - 1
    shift = min(_MULTIPLIER_BITS - exponent, _LARGEST_SHIFT)
    first, second = (round(math.ldexp(ratio, shift)) for ratio in ratios)
    offset = first * node.input(0).affine.zero_point + second * node.input(1).affine.zero_point
    return FixedPointSum((first, second), shift, (1 << (shift - 1)) - offset)


def sum_factor(node: Node) -> float:
    """What turns the sum of the input steps of a MEAN or SUM into output steps, in single precision."""
    count = single(reduced_count(node) if node.op == "MEAN" else 1)
    return single(float(scale_ratio(node.input(), node.output)) / count)


def product_rescaling(node: Node) -> tuple[int, int]:
    """The multiplier of 15 bits and the right shift that TFLite's REDUCE_PROD applies once for each factor."""
    factor = node.input().affine.scale / node.output.affine.scale ** (1 / reduced_count(node))
    fraction, exponent = Multiplier.nearest(factor)
    return min((fraction + 2**15) >> 16, 2**15 - 1), 15 - exponent
