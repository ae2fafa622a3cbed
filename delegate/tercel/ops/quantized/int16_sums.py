"""How a layer with int16 activations turns its sums into outputs.

A step is so fine that a factor which differs in its last bits moves many outputs, and a deep network magnifies that.
So each layer takes the very factor and rounding of the kernel that stock TFLite runs for it.
"""

from __future__ import annotations

import numpy as np

from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.graph.types import STORED_RANGES
from tercel.ops.arithmetic import loses_its_scales

_LEAST_EXPONENT = -31  # TFLite takes a smaller factor as zero
_NUDGE_BITS = 21  # of fraction, which a double holds beside a 32-bit bias


class Rescaling(NamedTuple):
    """An output is (its sum + nudge) * factor, with ties going up. Each is a double for each filter, or one for all."""

    factors: Array
    nudges: Array

    def apply(self, sums: Array) -> Array:
        least, most = STORED_RANGES["int16"]
        floors = np.floor((sums + self.nudges) * self.factors + (0.5 - least))
        return np.clip(floors + least, least, most).astype(np.int16)


def rescaling_of(node: Node) -> Rescaling:
    if loses_its_scales(node):
        return Rescaling(np.zeros(1), np.zeros(1))
    bias = node.optional(2)
    bias_type = bias.dtype if bias else node.attrs.get("quantized_bias_type", "").lower()
    exact = node.input().affine.scale * node.input(1).affine.scale_array.astype(np.float64) / node.output.affine.scale
    if node.op == "FULLY_CONNECTED" and bias_type == "int64":
        return Rescaling(exact, np.zeros(1))
    fractions, exponents = np.frexp(exact)
    fractions = np.floor(fractions * 2**31 + 0.5) / 2**31
    if node.op == "FULLY_CONNECTED" or bias_type == "int32":
        # TFLite rounds the product with the fraction, and again as it shifts. The first is worth half of its unit.
        nudges = np.rint(0.5 / np.maximum(fractions, 0.5) * 2**_NUDGE_BITS) / 2**_NUDGE_BITS * (exponents < 0)
    else:
        fractions, nudges = np.minimum(np.floor(fractions * 2**15 + 0.5), 2**15 - 1) / 2**15, np.zeros(1)
    return Rescaling(np.ldexp(fractions, exponents) * (exponents >= _LEAST_EXPONENT), nudges)
