"""TRANSPOSE_CONV, whose inputs are the output's shape, the filters, the image and a bias."""

from __future__ import annotations

from tercel.errors import ShapeError
from tercel.graph.ir import Node, Shape
from tercel.graph.operator import Operator
from tercel.graph.ops.activations import FUSED_ACTIVATION
from tercel.graph.ops.shapes import check_bias, integers, shape_of_rank
from tercel.graph.ops.windows import STEPS


def as_convolution(node: Node) -> Node:
    """A CONV_2D of stride 1 on the same tensors. It still needs its geometry, but has the same quantization."""
    attrs = node.attrs | {"stride_h": 1, "stride_w": 1, "dilation_h_factor": 1, "dilation_w_factor": 1}
    inputs = [node.input(2), node.input(1), node.optional(3)]
    return node.changed(op="CONV_2D", inputs=inputs, attrs=attrs | {"asymmetric": True})


def cropping_of(node: Node) -> tuple[int, ...]:
    """How many rows and columns are cut from the start of the full result. It depends on the output's size alone."""
    if node.attrs["padding"] == "VALID":
        return 0, 0
    axes = zip(node.output.shape[1:3], node.input(1).shape[1:3], strides_of(node), strict=True)
    return tuple(max((length - 1) // stride * stride + size - length, 0) // 2 for length, size, stride in axes)


def strides_of(node: Node) -> tuple[int, int]:
    return node.attrs["stride_h"], node.attrs["stride_w"]


def _transposed(node: Node) -> list[Shape]:
    shape = tuple(integers(node, 0))
    filters, height, width, depth = shape_of_rank(node, 1, 4, "filter")
    batch, *_, channels = shape_of_rank(node, 2, 4, "input")
    if min(height, width, *strides_of(node)) < 1:
        raise ShapeError(f"the window {[height, width]} and strides {list(strides_of(node))} must be positive")
    if depth != channels or depth == 0:
        raise ShapeError(f"the input has {channels} channels, but the filter {depth}")
    if len(shape) != 4 or min(shape) < 0 or shape[3] != filters:
        raise ShapeError(f"{list(shape)} is not the shape of an image with {filters} channels")
    check_bias(as_convolution(node), filters)
    # The batch follows the input, so that a model with a fixed output shape still runs after a resize.
    return [(batch, *shape[1:])]


OPERATORS = (Operator("TRANSPOSE_CONV", _transposed, (*STEPS, FUSED_ACTIVATION), 5, shape_inputs=(0,)),)
