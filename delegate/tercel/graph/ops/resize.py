"""Image resizing."""

from __future__ import annotations

import numpy as np

from tercel.errors import ShapeError
from tercel.graph.constant import Array
from tercel.graph.ir import Node, Shape
from tercel.graph.operator import Field, Operator
from tercel.graph.ops.shapes import integers, shape_of_rank


def nearest_indices(input_size: int, output_size: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """The input index for each output index. Single precision decides the ties, as it does in TFLite."""
    if output_size == 0:
        return np.zeros(0, np.int32)
    corner = int(align_corners and output_size > 1)
    scale = np.float32(input_size - corner) / np.float32(output_size - corner)
    positions = (np.arange(output_size, dtype=np.float32) + np.float32(0.5 if half_pixel_centers else 0)) * scale
    indices = np.floor(positions.astype(np.float64) + (0.5 if align_corners else 0))
    return np.minimum(indices, input_size - 1).astype(np.int32)


def _resize(node: Node) -> list[Shape]:
    batch, height, width, channels = shape = shape_of_rank(node, 0, 4, "input")
    size = integers(node, 1)
    if len(size) != 2 or min(size) < 0:
        raise ShapeError(f"the size must be a height and a width, not {size}")
    if 0 in (height, width) and 0 not in (batch, *size, channels):
        raise ShapeError(f"cannot resize the empty image {list(shape)} to {size}")
    return [(batch, *size, channels)]


OPERATORS = (
    Operator(
        "RESIZE_NEAREST_NEIGHBOR",
        _resize,
        (Field("align_corners", "?", False), Field("half_pixel_centers", "?", False)),
        max_version=4,
        shape_inputs=(1,),
    ),
)
