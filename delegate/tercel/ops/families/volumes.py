"""CONV_3D and the custom 3D poolings, which slide a window over depth, height and width."""

from __future__ import annotations

import functools

import numpy as np

from tercel.base.errors import ShapeError
from tercel.base.flexbuffers import read_map
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array
from tercel.graph.ir import Node, Shape
from tercel.ops.conditions import FUSED_ACTIVATION
from tercel.ops.families.windows import (
    DILATIONS,
    STEPS,
    WINDOW_CONDITIONS,
    Window,
    average_pool,
    convolution,
    max_pool,
    pooled_shapes,
    window_over,
)
from tercel.ops.forms import FLOAT, INT8, Condition, typed
from tercel.ops.layers.forms import CONSTANT_WEIGHTS, filter_multiply_adds, layer_forms
from tercel.ops.operator import Field, Operator, define
from tercel.ops.quantized.definitions import BLENDING
from tercel.ops.shapes import check_bias, shape_of_rank

# TensorFlow's converter writes AvgPool3D, and Arm NN's tools AveragePool3D.
POOLINGS_3D = {"AveragePool3D": "AVERAGE_POOL_2D", "AvgPool3D": "AVERAGE_POOL_2D", "MaxPool3D": "MAX_POOL_2D"}


class PoolingOptions(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: str


@functools.lru_cache(maxsize=256)
def read_pooling_options(flexbuffer: bytes) -> PoolingOptions | None:
    """None unless they are well formed, for NDHWC, and pool neither the batch nor the channels."""
    options = read_map(flexbuffer) or {}
    try:
        size, stride, padding = options["ksize"], options["strides"], options["padding"]
        is_valid = all(len(v) == 5 and v[0] == v[4] == 1 and all(type(n) is int for n in v) for v in (size, stride))
    except (KeyError, TypeError):
        return None
    if not is_valid or padding not in ("SAME", "VALID") or options.get("data_format", "NDHWC") != "NDHWC":
        return None
    return PoolingOptions(tuple(size[1:4]), tuple(stride[1:4]), padding)


def volume_window(node: Node) -> Window:
    attrs, volume = node.attrs, shape_of_rank(node, 0, 5, "input")[1:-1]
    if node.op in POOLINGS_3D:
        options = read_pooling_options(bytes(attrs.get("custom_options", b"")))
        if options is None:
            raise ShapeError("its options do not describe a 3D pooling")
        return window_over(volume, options.size, options.stride, (1, 1, 1), (options.padding,) * 3)
    stride = tuple(attrs[f"stride_{axis}"] for axis in "dhw")
    dilation = tuple(attrs[f"dilation_{axis}_factor"] for axis in "dhw")
    return window_over(volume, shape_of_rank(node, 1, 5, "filter")[:3], stride, dilation, (attrs["padding"],) * 3)


def _convolution_shape(node: Node) -> list[Shape]:
    window = volume_window(node)
    batch, *_, channels = node.input(0).shape
    *_, depth, filters = node.input(1).shape
    if depth != channels or depth == 0:
        raise ShapeError(f"the input has {channels} channels, but the filter {depth}")
    check_bias(node, filters)
    return [(batch, *window.output, filters)]


def _pooling_shape(node: Node) -> list[Shape]:
    return pooled_shapes(node, volume_window(node))


_FIELDS = (*STEPS, Field("stride_d", "i", 1), *DILATIONS, Field("dilation_d_factor", "i", 1), FUSED_ACTIVATION)

_POOLING_OPTIONS = Condition(
    "options with NDHWC, SAME or VALID padding, and a ksize and strides of [1, depth, height, width, 1]",
    lambda node: read_pooling_options(bytes(node.attrs.get("custom_options", b""))) is not None,
)


def _convolution(node: Node, volume: Array, filters: Array, bias: Array | None = None) -> Array:
    return convolution(volume_window(node), node, volume, np.moveaxis(filters, -1, 0), bias)


def _pool(node: Node, volume: Array) -> Array:
    return (max_pool if POOLINGS_3D[node.op] == "MAX_POOL_2D" else average_pool)(volume_window(node), node, volume)


define(
    Operator(
        "CONV_3D",
        _convolution_shape,
        _convolution,
        layer_forms("T, {weights}, {bias}? -> T", "float32"),
        _FIELDS,
        conditions=(*WINDOW_CONDITIONS, CONSTANT_WEIGHTS),
        multiply_adds=filter_multiply_adds,
    ),
    *(
        Operator(
            name,
            _pooling_shape,
            _pool,
            typed("T -> T", FLOAT, INT8),
            conditions=(_POOLING_OPTIONS,),
            quantized=BLENDING,
        )
        for name in POOLINGS_3D
    ),
)
