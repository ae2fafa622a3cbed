"""Packs and lowers a depthwise convolution for native/kernels/layers/depthwise.cc."""

from __future__ import annotations

import numpy as np

from tercel.backends.cpu_acc.epilogue import epilogue_table, only_saturates, per_channel
from tercel.backends.cpu_acc.geometry import Axis, Geometry
from tercel.backends.cpu_acc.movement.copies import Stride, add_copy
from tercel.backends.cpu_acc.products.input_rounding import quantize_rows
from tercel.backends.cpu_acc.work import CpuWork, even_size, sizes_near
from tercel.base.symbols import hint, smaller
from tercel.graph.constant import Array, Constant, zero_padded
from tercel.graph.ir import Node, Tensor
from tercel.ops.arithmetic import arithmetic_of
from tercel.ops.layers.weights import bias_values, largest_filter_sum, largest_magnitude, weight_values
from tercel.ops.operator import multiply_adds_of
from tercel.passes.fuse.elementwise import describe
from tercel.plan.memory import Ref

# Floats hold whole numbers up to 2**24. The sums start from the part of the bias that a float rounds away.
_MOST_FILTER_SUM = (2**24 - 2**7) // 255
_MOST_INT16_FILTER_SUM = (2**31 - 1) // 2**15
_MOST_BAND_ROWS = 16  # so that the stages find their band in cache
_LEAST_STRIP_PIXELS = 4


def sums_exactly(node: Node, filter_axis: int) -> bool:
    """Whether the kernel's sums are exact for these int8 weights."""
    weights = node.input(1)
    taps = weights.size // weights.shape[filter_axis]
    most = {"int8": _MOST_FILTER_SUM, "int16": _MOST_INT16_FILTER_SUM}.get(arithmetic_of(node))
    return most is None or taps * 255 <= most or largest_filter_sum(weights, filter_axis) <= most


def _pack(filters: Array, bias: Array, lanes: int) -> Array:
    """[vector of channels][bias, then taps][lanes]."""
    start = bias if bias.dtype == np.float32 else bias - bias.astype(np.float32).astype(np.int64)
    rows = np.concatenate([start.reshape(1, -1), filters.reshape(-1, bias.size)]).astype(np.float32)
    return zero_padded(rows, lanes).reshape(len(rows), -1, lanes).swapaxes(0, 1)


def _pack_integers(filters: Array, bias: Array, block: int) -> Array:
    """[block of channels][int32 bias, then int16 taps][channel], for a kernel that multiplies integers."""
    taps = zero_padded(filters.reshape(-1, bias.size), block)
    taps = taps.reshape(len(taps), -1, block).swapaxes(0, 1).reshape(-1, len(taps) * block)
    return np.hstack([zero_padded(bias.ravel(), block).reshape(-1, block).view(np.int16), taps])


def _pack_pairs(filters: Array, bias: Array, lanes: int) -> Array:
    """As `_pack_integers`, with a zero after each tap."""
    rows = np.concatenate([bias.reshape(1, -1), filters.reshape(-1, bias.size).astype(np.uint16)]).astype(np.int32)
    return zero_padded(rows, lanes).reshape(len(rows), -1, lanes).swapaxes(0, 1)


def _real_weights(weights: Tensor) -> Constant:
    scales = Constant.of(weights.affine.scale_array)
    return weight_values(weights).derive("scaled by channel", np.multiply, scales)


def _input_for_each_filter(work: CpuWork) -> tuple[Ref, int]:
    """The input and its pixel stride, with channels repeated if several filters read each."""
    source, filters = work.node.input(), work.node.output.channels
    start = work.plan.ref(source)
    if arithmetic_of(work.node) == "dynamic":
        start, _ = quantize_rows(work, start, source.shape[0], source.size // source.shape[0], "float32")
    multiplier = filters // source.channels
    if multiplier == 1:
        return start, source.pixel_stride
    repeated = work.plan.temporary(source.size_bytes * multiplier)
    axes = [
        Stride(source.size // source.channels, source.pixel_stride, filters),
        Stride(source.channels, 1, multiplier),
        Stride(multiplier, 0, 1),
    ]
    add_copy(work, start, repeated, axes, source.item_bytes, "repeats channels")
    return repeated, filters


def _strip_kernel(work: CpuWork, geometry: Geometry) -> str | None:
    """None if it does not suit the window, or rows are faster."""
    y, x, name = geometry.y, geometry.x, f"depthwise_strips_{work.node.input().dtype}"
    suits = (y.size, y.stride, y.dilation) == (x.size, x.stride, x.dilation) == (3, 1, x.dilation)
    suits = suits and name in work.isa.kernels
    if not suits or x.before >= x.span or x.output <= 2 or not work.options.allows("depthwise-strips"):
        return None
    # Strips do not walk memory in order, so they need the cache.
    source = work.node.input()
    is_cached = work.is_link or source.dtype == "int8" or hint(source.size_bytes) < work.target.l2_bytes
    # They save a third with AVX-512, and with AVX2 a sixth if there are bytes to convert. With a dilation they save on
    # any CPU, unless it is so wide that a strip has few pixels.
    saves = work.isa.lanes >= (8 if source.dtype == "int8" else 16)
    saves = hint(x.output) >= _LEAST_STRIP_PIXELS * x.dilation if x.dilation > 1 else saves
    default = "strips" if saves and is_cached else "rows"
    return None if work.choose("order", default, lambda: ("rows", "strips")) == "rows" else name


def _row_kernel(work: CpuWork, x: Axis) -> str:
    dtype = work.node.input().dtype
    if x.output <= 2:  # as in a streaming model, where most of a run of outputs would be idle
        return f"depthwise_single_{dtype}"
    if x.span > x.size and f"depthwise_pixels_{dtype}" in work.isa.kernels:
        return f"depthwise_pixels_{dtype}"
    kernel = f"depthwise_{x.size}s{x.stride}_{dtype}"
    return kernel if kernel in work.isa.kernels and x.dilation == 1 and x.before < x.size else f"depthwise_{dtype}"


def add_depthwise(work: CpuWork, geometry: Geometry) -> None:
    node, lanes = work.node, work.isa.lanes
    remark = f"{geometry.describe()} {describe(node)}".strip()
    if geometry.x.is_trivial:
        geometry = geometry.turned()  # the kernel works along rows
    y, x, channels = geometry.y, geometry.x, node.output.channels
    source, in_stride = _input_for_each_filter(work)
    arithmetic, bias = arithmetic_of(node), bias_values(node)
    filters = _real_weights(node.input(1)) if arithmetic == "dynamic" else weight_values(node.input(1))
    if arithmetic == "int8" and only_saturates(work) and largest_magnitude(bias) + geometry.taps * 255**2 <= 2**24:
        # Floats hold the sums exactly, even with the whole bias in them.
        epilogue, bias = epilogue_table(work, "int8"), bias.derive("float32", lambda values: values.astype(np.float32))
    elif arithmetic == "int8":
        epilogue = epilogue_table(work, "int8", {"offsets": per_channel(work, bias)})
    elif arithmetic == "int16":  # the epilogue adds the bias
        epilogue, bias = epilogue_table(work, "int16"), Constant.of(np.zeros(channels, np.int32))
    else:
        epilogue = epilogue_table(work, "float32")
    block = work.isa.kernels[f"depthwise_{node.input().dtype}"].tile_columns
    pack = _pack_integers if block > lanes else _pack_pairs if arithmetic == "int16" else _pack
    strip_kernel = _strip_kernel(work, geometry)
    band_rows = even_size(y.output, smaller(geometry.band_rows(work, channels), _MOST_BAND_ROWS * y.dilation))
    band_rows = work.choose("band-rows", band_rows, lambda: sizes_near(band_rows, y.output))
    tasks, args = geometry.piece_args(band_rows, x.output if strip_kernel else geometry.piece_width(work, channels))
    args |= {
        "in": source,
        "weights": work.plan.weights(filters.derive((pack.__name__, block), lambda w, b: pack(w, b, block), bias)),
        "epilogue": epilogue,
        "channels": channels,
        "in_stride": in_stride,
        "zero_point": node.input().affine.zero_point if arithmetic == "int8" else 0,
        "size_y": y.size,
        "size_x": x.size,
        "dilation_y": y.dilation,
        "dilation_x": x.dilation,
    }
    work.step(strip_kernel or _row_kernel(work, geometry.x), tasks, args, remark, multiply_adds=multiply_adds_of(node))
