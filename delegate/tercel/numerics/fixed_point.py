"""TFLite's fixed-point arithmetic, rounding for rounding, for the operators that must give its very bits.

A number with n integer bits is stored in 16 bits as value * 2**(15 - n).
"""

from __future__ import annotations

import functools
import math

import numpy as np

from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array

ONE = 2**15 - 1  # the nearest to it, with no integer bits


def _multiply_fractions(a: Array, b: Array | int, bits: int) -> Array:
    """a * b / 2**bits, with ties going up."""
    return np.right_shift(a * b + (1 << bits - 1), bits)


def shift_rounding(x: Array, bits: int) -> Array:
    """x / 2**bits, with ties going away from zero."""
    return (x + (1 << bits - 1) - (x < 0)) >> bits if bits else x


def saturate(x: Array, bits: int) -> Array:
    return np.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1)


def wrap(x: Array) -> Array:
    """What 32 bits keep of x, as int64."""
    return x.astype(np.int32).astype(np.int64)


class Multiplier(NamedTuple):
    """The real number fraction / 2**31 * 2**exponent."""

    fraction: int = 0
    exponent: int = 0

    @classmethod
    def of(cls, value: float | np.float32) -> Multiplier:
        """The value counts as a float32, whose fraction fits exactly."""
        fraction, exponent = math.frexp(np.float32(value))
        return cls(int(fraction * 2**31), exponent) if exponent >= -31 else cls()

    @classmethod
    def nearest(cls, value: float) -> Multiplier:
        """The fraction is rounded to 31 bits. The exponent stops at 30, from which on every result saturates."""
        mantissa, exponent = math.frexp(value)
        fraction = int(math.copysign(math.floor(abs(mantissa) * 2**31 + 0.5), mantissa))
        if fraction == 2**31:
            fraction, exponent = 2**30, exponent + 1
        return cls(fraction, min(exponent, 30)) if exponent >= -31 else cls()

    def divided(self, count: int) -> Multiplier:
        """As for TFLite's MEAN."""
        shift = min(count.bit_length() - 1, 32, 31 + self.exponent)
        return Multiplier((self.fraction << shift) // count, self.exponent - shift)

    def rescale(self, x: Array) -> Array:
        """`times` for any 32-bit values, with a left shift that saturates where TFLite's overflows."""
        limit = 2**31 - 1 >> self.exponent if self.exponent > 0 else 2**31
        return self.times(np.clip(x.astype(np.int64), -limit, limit))

    def times(self, x: Array) -> Array:
        product = _multiply_fractions(wrap(x << max(self.exponent, 0)), self.fraction, 31)
        return shift_rounding(product, max(-self.exponent, 0))


def inverse_square_root(value: int) -> Multiplier:
    """Five Newton steps from 1, on numbers with 28 bits of fraction."""
    if value <= 1:
        return Multiplier(2**31 - 1)
    doublings = (29 - value.bit_length()) // 2
    value = value << 2 * doublings if doublings >= 0 else value >> -2 * doublings
    times = functools.partial(_multiply_fractions, bits=31)
    half, root = np.array((value // 2 + 1) // 2, np.int64), np.array(1 << 28, np.int64)
    for _ in range(5):
        cube = saturate(times(times(root, root), root) << 6, 32)
        root = saturate(times(root, 3 << 27) - times(half, cube) << 3, 32)
    root = times(root, round(2**30.5))
    return Multiplier(int(wrap(root << max(doublings - 11, 0))), min(doublings - 11, 0))


def _times(a: Array, b: Array | int) -> Array:
    return _multiply_fractions(a, b, 15)


def _fraction(value: float) -> int:
    return round(value * 2**15)


def _exp_of_negated(magnitude: Array, integer_bits: int) -> Array:
    """A Taylor series about -1/8 for the part under a quarter, times a factor for each higher bit."""
    quarter = 1 << 13 - integer_bits
    small = (-magnitude & quarter - 1) - quarter
    x = (small << integer_bits) + _fraction(1 / 8)
    square = _times(x, x)
    cubic_and_quartic = _times(shift_rounding(_times(square, square), 2) + _times(square, x), _fraction(1 / 3))
    centre = _fraction(math.exp(-1 / 8))
    result = saturate(centre + _times(x + shift_rounding(cubic_and_quartic + square, 1), centre), 16)
    for bit in range(min(integer_bits + 2, 7)):
        factor = _fraction(math.exp(-(2.0**bit) / 4))
        result = np.where((small + magnitude) & quarter << bit, _times(result, factor), result)
    return np.where(magnitude > 128 * quarter, 0, result)  # past 32


def _twice_reciprocal(x: Array) -> Array:
    """2 / (1 + x), with two integer bits, by three Newton steps."""
    half_denominator = (x + ONE + 1) >> 1
    result = _fraction(48 / 17 / 4) + _times(half_denominator, _fraction(-32 / 17 / 4))
    for _ in range(3):
        result = result + saturate(_times(result, _fraction(1 / 4) - _times(half_denominator, result)) << 2, 16)
    return result


def _table(of_positive: Array, at_zero: int, mirror: int) -> Array:
    """An entry for each int16, from the least up, where f(-x) = mirror - f(x)."""
    return np.concatenate([mirror - of_positive[::-1], [at_zero], of_positive[:-1]]).astype(np.int16)


def _magnitudes() -> Array:
    return np.arange(1, 2**15 + 1, dtype=np.int32)


@functools.cache
def sigmoid_table() -> Array:
    """For inputs with three integer bits."""
    return _table(saturate(_twice_reciprocal(_exp_of_negated(_magnitudes(), 3)) << 1, 16), _fraction(1 / 2), ONE)


@functools.cache
def tanh_table(integer_bits: int) -> Array:
    doubled = _twice_reciprocal(_exp_of_negated(_magnitudes(), integer_bits + 1))
    return _table(saturate(doubled - _fraction(1 / 4) << 2, 16), 0, 0)
