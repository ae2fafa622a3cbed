"""Operators that move values without changing them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.graph.ops.layout import paddings_of, permutation_of
from tercel.graph.ops.resize import nearest_indices


def _resize_nearest(node: Node, image: Array, _size: Array) -> Array:
    convention = node.attrs["align_corners"], node.attrs["half_pixel_centers"]
    for axis in (1, 2):
        image = image.take(nearest_indices(image.shape[axis], node.output.shape[axis], *convention), axis)
    return image


def _pad(node: Node, x: Array, _paddings: Array) -> Array:
    return np.pad(x, paddings_of(node)) if x.ndim else x


def _reshape(node: Node, x: Array, _shape: Array | None = None) -> Array:
    return x.reshape(node.output.shape)


def _transpose(node: Node, x: Array, _permutation: Array) -> Array:
    return x.transpose(permutation_of(node))


def _concatenation(node: Node, *parts: Array) -> Array:
    return np.concatenate([np.atleast_1d(part) for part in parts], node.attrs["axis"])


DEFINITIONS: dict[str, Callable[..., Array]] = {
    "CONCATENATION": _concatenation,
    "PAD": _pad,
    "RESHAPE": _reshape,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "TRANSPOSE": _transpose,
}
