"""Operators with int8 weights and a float input, which they round to 8 bits as they run."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tercel.backends.quantization import dequantize, quantizes_input_asymmetrically, round_half_away
from tercel.graph.constant import Array
from tercel.graph.ir import Node


def rounded(x: Array, axes: tuple[int, ...], asymmetric: bool) -> Array:
    """The real values that remain of x once each slice along the axes has had a quantization of its own."""
    least = x.min(axes, keepdims=True, initial=0).astype(np.float64)
    most = x.max(axes, keepdims=True, initial=0).astype(np.float64)
    scale = (most - least) / 255 if asymmetric else np.maximum(most, -least) / 127
    scale[scale == 0] = 1
    zero_point = round_half_away(-128 - least / scale) if asymmetric else 0
    stored = np.clip(round_half_away(x / scale + zero_point), -128, 127)
    return (stored - zero_point) * scale


def compute(
    definition: Callable[..., Array | list[Array]], node: Node, inputs: Sequence[Array | None]
) -> Array | list[Array]:
    """The float definition, on the real values of the rounded input and of the weights."""
    x, weights, *bias = inputs
    assert x is not None and weights is not None
    if node.op == "FULLY_CONNECTED":
        depth = weights.shape[1]
        x, axes = x.ravel()[: x.size // depth * depth].reshape(-1, depth), [1]
    elif node.op == "BATCH_MATMUL":
        axes = [-2 if node.attrs["adj_x"] else -1]
    else:
        axes = [1, 2, 3]
    x = rounded(x, tuple(axes), quantizes_input_asymmetrically(node))
    return definition(node, x, dequantize(weights, node.input(1).affine), *bias)
