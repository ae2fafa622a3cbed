"""MediaPipe's max pooling with indices, and its inverse, as XNNPACK runs them.

An index counts down each of its window's columns in turn. It is an int32, in a tensor that the model calls float32.
"""

from __future__ import annotations

import struct

import numpy as np

from tercel.base.errors import ShapeError
from tercel.base.rounding import divide_up
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array
from tercel.graph.ir import Node, Shape
from tercel.ops.forms import FLOAT, Condition, typed
from tercel.ops.operator import Operator, Trait, define
from tercel.ops.shapes import shape_of_rank

INDEXED_POOLING, UNPOOLING = "MaxPoolingWithArgmax2D", "MaxUnpooling2D"
_OPTIONS = struct.Struct("6i")  # the start of TfLitePoolParams
_SAME, _VALID = 1, 2


class Tiling(NamedTuple):
    """Windows that do not overlap."""

    height: int
    width: int
    pads: bool

    def windows(self, image: Shape) -> Shape:
        """How many there are, down and across."""
        return tuple(divide_up(n, size) if self.pads else n // size for n, size in zip(image, self[:2], strict=True))

    def margins(self, image: Shape) -> Shape:
        """The padding above the image, and to its left."""
        return tuple(-n % size // 2 if self.pads else 0 for n, size in zip(image, self[:2], strict=True))


def _read_options(node: Node) -> Tiling | None:
    options = bytes(node.attrs.get("custom_options", b"")).ljust(_OPTIONS.size, b"\0")
    padding, stride_w, stride_h, width, height, activation = _OPTIONS.unpack_from(options)
    is_valid = padding in (_SAME, _VALID) and (width, height) == (stride_w, stride_h) and min(width, height) > 0
    return Tiling(height, width, padding == _SAME) if is_valid and not activation else None


_TILES = Condition(
    "a window as large as its stride, SAME or VALID padding, and no fused activation",
    lambda node: _read_options(node) is not None,
)


def tiling_of(node: Node) -> Tiling:
    if tiling := _read_options(node):
        return tiling
    raise ShapeError(f"its options must give {_TILES.text}")


def _pooled_shapes(node: Node) -> list[Shape]:
    batch, height, width, channels = shape_of_rank(node, 0, 4, "input")
    return [(batch, *tiling_of(node).windows((height, width)), channels)] * 2


def _unpooled_shape(node: Node) -> list[Shape]:
    shape, tiling = shape_of_rank(node, 0, 4, "input"), tiling_of(node)
    if node.input(1).shape != shape:
        raise ShapeError(f"the values {list(shape)} and the indices {list(node.input(1).shape)} must have one shape")
    return [(shape[0], shape[1] * tiling.height, shape[2] * tiling.width, shape[3])]


def _crops_nothing(node: Node) -> bool:
    """XNNPACK has no unpooling with SAME padding, so there is no answer to match where that would matter."""
    tiling, source, output = tiling_of(node), node.input().shape[1:3], node.output.shape[1:3]
    return not tiling.pads or output == tuple(n * size for n, size in zip(source, tiling[:2], strict=False))


def _pool(node: Node, image: Array) -> list[Array]:
    """Padding repeats the edge. A later value wins only if it is larger, so a NaN stays only if it comes first."""
    tiling, (_, height, width, _) = tiling_of(node), node.output.shape
    top, left = tiling.margins(image.shape[1:3])

    def at(x: int, y: int) -> Array:
        rows = image.take(np.arange(height) * tiling.height + y - top, 1, mode="clip")
        return rows.take(np.arange(width) * tiling.width + x - left, 2, mode="clip")

    best, indices = at(0, 0), np.zeros(node.output.shape, np.int32)
    for index in range(1, tiling.height * tiling.width):
        values = at(*divmod(index, tiling.height))
        indices[values > best] = index
        best = np.where(values > best, values, best)
    return [best, indices.view(np.float32)]


def _unpool(node: Node, values: Array, indices: Array) -> Array:
    tiling, result = tiling_of(node), np.empty(node.output.shape, np.float32)
    for index in range(tiling.height * tiling.width):
        x, y = divmod(index, tiling.height)
        result[:, y :: tiling.height, x :: tiling.width] = np.where(indices.view(np.int32) == index, values, 0)
    return result


define(
    Operator(
        INDEXED_POOLING, _pooled_shapes, _pool, typed("T -> T, T", FLOAT), traits=Trait.PICKS, conditions=(_TILES,)
    ),
    Operator(
        UNPOOLING,
        _unpooled_shape,
        _unpool,
        typed("T, T -> T", FLOAT),
        traits=Trait.PICKS,
        conditions=(_TILES, Condition("an output of whole windows", _crops_nothing)),
    ),
)
