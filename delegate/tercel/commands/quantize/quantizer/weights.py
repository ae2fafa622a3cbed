"""Rounds the weights and the bias of a layer, with one scale for each filter."""

from dataclasses import dataclass

import numpy as np

from tercel.commands.quantize.quantizer.operators import HIGHEST, STEPS
from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.ops.operator import Operands, filter_axis

# The bias and the sum of products get a quarter each of int32, or of 16x8's 48 bits. Rounding can double a weight.
_SUMS = {"int8": (2.0**29, "int32"), "int16": (2.0**45, "int64")}
_LEAST_FACTOR = 2.0**-24  # from sums to output steps; fixed-point multipliers end at 2**-32


@dataclass(frozen=True)
class Rounded:
    weights: Array
    scales: Array
    bias: Array
    bias_scales: Array


def round_layer(
    node: Node, operands: Operands, source: float, result: float, means: Array | None, dtype: str
) -> Rounded:
    """`source` and `result` are the scales around the layer, and `means` those of its input's channels."""
    values = np.moveaxis(node.input(operands.weights).value, filter_axis(node), 0)
    filters = values.reshape(len(values), -1)
    stored_bias = node.optional(operands.bias)
    bias = stored_bias.value.ravel().astype(np.float64) if stored_bias else np.zeros(len(filters))
    magnitudes, (room, sums) = np.abs(filters), _SUMS[dtype]
    least = [
        magnitudes.max(axis=1) / HIGHEST,
        magnitudes.sum(axis=1) * (STEPS / room),
        np.abs(bias) / (source * room),
        np.full(len(filters), _LEAST_FACTOR * result / source),
    ]
    scales = np.max(least, axis=0).astype(np.float32)
    steps = filters / scales[:, None]
    rounded = np.clip(np.rint(steps), -HIGHEST, HIGHEST)
    if means is not None:
        bias -= _mean_error(node, (rounded - steps).reshape(values.shape), means) * scales
    bias_scales = np.float32(source) * scales
    weights = np.moveaxis(rounded.astype(np.int8).reshape(values.shape), 0, filter_axis(node))
    return Rounded(weights, scales, np.rint(bias / bias_scales).astype(sums), bias_scales)


def _mean_error(node: Node, errors: Array, means: Array) -> Array:
    """What the rounding of its weights adds to each filter's output on average, which the bias can take back."""
    count, depth = len(errors), errors.shape[-1]
    if node.op == "DEPTHWISE_CONV_2D":
        return np.asarray(errors.reshape(count, -1).sum(axis=1) * np.repeat(means, count // len(means)))
    if node.op == "CONV_2D":
        groups = means.reshape(-1, depth)
        return np.asarray((errors.sum(axis=(1, 2)) * np.repeat(groups, count // len(groups), axis=0)).sum(axis=1))
    if node.op == "FULLY_CONNECTED" and depth == len(means):
        return np.asarray(errors @ means.astype(np.float32))
    return np.zeros(count)
