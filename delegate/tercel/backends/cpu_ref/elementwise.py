"""Activations, arithmetic and conversions."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.graph.ops.activations import activation_bounds

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def clamp(x: Array, activation: str) -> Array:
    return x if activation == "NONE" else np.clip(x, *activation_bounds(activation))


def _maximum(node: Node, a: Array, b: Array) -> Array:
    return np.where(a > b, a, b)  # as in TFLite, the second operand wins when either is NaN


def _minimum(node: Node, a: Array, b: Array) -> Array:
    return np.where(a < b, a, b)


def _gelu(node: Node, x: Array) -> Array:
    x = x.astype(np.float64)
    if node.attrs["approximate"]:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * _erfc(-x / math.sqrt(2))


def _dequantize(node: Node, x: Array) -> Array:
    if x.dtype.kind == "f":
        return x
    affine = node.input().affine
    shape = [-1 if axis == affine.axis else 1 for axis in range(x.ndim)]
    return (x - np.reshape(affine.zero_points, shape)) * np.reshape(affine.scales, shape)


DEFINITIONS: dict[str, Callable[..., Array]] = {
    "ADD": lambda node, a, b: a + b,
    "DEQUANTIZE": _dequantize,
    "GELU": _gelu,
    "LEAKY_RELU": lambda node, x: np.where(x > 0, x, x * np.float32(node.attrs["alpha"])),
    "LOGISTIC": lambda node, x: 1 / (1 + np.exp(-x.astype(np.float64))),
    "MAXIMUM": _maximum,
    "MINIMUM": _minimum,
    "MUL": lambda node, a, b: a * b,
    "PRELU": lambda node, x, slope: np.where(x >= 0, x, x * slope),
    "RELU": lambda node, x: clamp(x, "RELU"),
    "RELU6": lambda node, x: clamp(x, "RELU6"),
    "RSQRT": lambda node, x: 1 / np.sqrt(x),
    "SQUARE": lambda node, x: x * x,
    "SQUARED_DIFFERENCE": lambda node, a, b: np.square(a - b),
    "SUB": lambda node, a, b: a - b,
}
