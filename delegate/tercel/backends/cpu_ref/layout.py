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


DEFINITIONS: dict[str, Callable[..., Array]] = {
    "CONCATENATION": lambda node, *parts: np.concatenate([np.atleast_1d(part) for part in parts], node.attrs["axis"]),
    "PAD": lambda node, x, _: np.pad(x, paddings_of(node)) if x.ndim else x,
    "RESHAPE": lambda node, x, _=None: x.reshape(node.output.shape),
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "TRANSPOSE": lambda node, x, _: x.transpose(permutation_of(node)),
}
