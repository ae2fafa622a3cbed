"""Operators that move values, and resizing."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tercel.errors import TercelError
from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.graph.ops.layout import paddings_of, permutation_of, stacking_axis
from tercel.graph.ops.resize import bilinear_taps, nearest_indices


def _resize_nearest(node: Node, image: Array, _size: Array) -> Array:
    convention = node.attrs["align_corners"], node.attrs["half_pixel_centers"]
    for axis in (1, 2):
        image = image.take(nearest_indices(image.shape[axis], node.output.shape[axis], *convention), axis)
    return image


def _resize_bilinear(node: Node, image: Array, _size: Array) -> Array:
    convention = node.attrs["align_corners"], node.attrs["half_pixel_centers"]
    for axis in (1, 2):
        lower, upper, fraction = bilinear_taps(
            image.shape[axis], node.output.shape[axis], *convention, node.output.dtype
        )
        weight = fraction.astype(np.float64).reshape(-1, *[1] * (3 - axis))
        image = image.take(lower, axis) * (1 - weight) + image.take(upper, axis) * weight
    return image


def _pad(node: Node, x: Array, _paddings: Array) -> Array:
    quantization = node.output.quantization
    zero = quantization.zero_point if quantization and x.dtype.name in ("int8", "uint8", "int16") else 0
    return np.pad(x, paddings_of(node), constant_values=zero) if x.ndim else x


def _gather_nd(node: Node, x: Array, indices: Array) -> Array:
    if ((indices < 0) | (indices >= x.shape[: indices.shape[-1]])).any():
        raise TercelError(f"an index of GATHER_ND is out of range for the input {list(x.shape)}")
    return np.broadcast_to(x[tuple(np.moveaxis(indices, -1, 0))], node.output.shape).copy()


def _reshape(node: Node, x: Array, _shape: Array | None = None) -> Array:
    return x.reshape(node.output.shape)


def _transpose(node: Node, x: Array, _permutation: Array) -> Array:
    return x.transpose(permutation_of(node))


def _concatenation(node: Node, *parts: Array) -> Array:
    return np.concatenate([np.atleast_1d(part) for part in parts], node.attrs["axis"])


DEFINITIONS: dict[str, Callable[..., Array | list[Array]]] = {
    "CONCATENATION": _concatenation,
    "GATHER_ND": _gather_nd,
    "PACK": lambda node, *parts: np.stack(parts, stacking_axis(node)),
    "PAD": _pad,
    "RESHAPE": _reshape,
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "TRANSPOSE": _transpose,
    "UNPACK": lambda node, x: list(np.moveaxis(x, stacking_axis(node), 0)),
}
