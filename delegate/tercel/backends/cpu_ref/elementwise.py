"""Activations, arithmetic and conversions."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tercel.backends.quantization import dequantize
from tercel.errors import TercelError
from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.graph.ops.activations import activation_bounds


def _erfc(x: Array) -> Array:
    return np.fromiter(map(math.erfc, x.ravel().tolist()), np.float64).reshape(x.shape)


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
    return x if x.dtype.kind == "f" else dequantize(x, node.input().affine)


def _check_divisor(node: Node, divisor: Array) -> None:
    if not divisor.all():
        raise TercelError(f"{node.op} divides an integer by zero")


def _divide(node: Node, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    _check_divisor(node, b)
    return (a / b).astype(np.int64).astype(a.dtype)  # towards zero


def _floor_divide(node: Node, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.floor(a.astype(np.float64) / b)
    _check_divisor(node, b)
    return (a.astype(np.int64) // b).astype(a.dtype)


def _cast(node: Node, x: Array) -> Array:
    """A float that no integer holds saturates, and NaN gives the largest, as in LiteRT. Older runtimes vary."""
    dtype = np.dtype(node.output.dtype)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    within = np.maximum(x, np.float32(limits.min)).astype(dtype)
    return np.where(x < np.float32(limits.max), within, dtype.type(limits.max))


DEFINITIONS: dict[str, Callable[..., Array]] = {
    "ADD": lambda node, a, b: a + b,
    "CAST": _cast,
    "DEQUANTIZE": _dequantize,
    "DIV": _divide,
    "FLOOR_DIV": _floor_divide,
    "GELU": _gelu,
    "HARD_SWISH": lambda node, x: x.astype(np.float64) * np.clip(x + np.float32(3), 0, 6) / 6,
    "LEAKY_RELU": lambda node, x: np.where(x > 0, x, x * np.float32(node.attrs["alpha"])),
    "LOGISTIC": lambda node, x: 1 / (1 + np.exp(-x.astype(np.float64))),
    "MAXIMUM": _maximum,
    "MINIMUM": _minimum,
    "MUL": lambda node, a, b: a * b,
    "PRELU": lambda node, x, slope: np.where(x >= 0, x, x * slope),
    "QUANTIZE": lambda node, x: x,  # the real value stays
    "RELU": lambda node, x: clamp(x, "RELU"),
    "RELU6": lambda node, x: clamp(x, "RELU6"),
    "RSQRT": lambda node, x: 1 / np.sqrt(x),
    "SQRT": lambda node, x: np.sqrt(x),
    "SQUARE": lambda node, x: x * x,
    "SQUARED_DIFFERENCE": lambda node, a, b: np.square(a - b),
    "SUB": lambda node, a, b: a - b,
    "TANH": lambda node, x: np.tanh(x.astype(np.float64)),
}
