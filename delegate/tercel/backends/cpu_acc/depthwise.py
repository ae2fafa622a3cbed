"""Packs and lowers a depthwise convolution for native/kernels/depthwise.cc."""

from __future__ import annotations

import numpy as np

from tercel.backends.cpu_acc.arithmetic import (
    arithmetic_of,
    bias_values,
    largest_filter_sum,
    quantize_rows,
    weight_values,
)
from tercel.backends.cpu_acc.epilogue import describe, epilogue_table, per_channel
from tercel.backends.cpu_acc.strided import Stride, add_copy
from tercel.backends.cpu_acc.sweep import Sweep
from tercel.backends.cpu_acc.workload import Workload, divide_up
from tercel.graph.constant import Array, Constant, zero_padded
from tercel.graph.cost import multiply_adds_of
from tercel.graph.ir import Node, Tensor
from tercel.plan.builder import Word
from tercel.plan.memory import Ref

# Floats hold whole numbers up to 2**24. The sums start from the part of the bias that a float rounds away.
_MOST_FILTER_SUM = (2**24 - 2**7) // 255


def sums_exactly(node: Node, filter_axis: int) -> bool:
    """Whether the kernel's float sums are exact for these int8 weights."""
    weights = node.input(1)
    taps = weights.size // weights.shape[filter_axis]
    if arithmetic_of(node) != "int8" or taps * 255 <= _MOST_FILTER_SUM:
        return True
    return largest_filter_sum(weights, filter_axis) <= _MOST_FILTER_SUM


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


def _real_weights(weights: Tensor) -> Constant:
    scales = Constant.of(weights.affine.scale_array)
    return weight_values(weights).derive("scaled by channel", np.multiply, scales)


def _input_for_each_filter(work: Workload) -> tuple[Ref, int]:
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


def add_depthwise(work: Workload, sweep: Sweep) -> None:
    node, lanes = work.node, work.isa.lanes
    remark = f"{sweep.describe()} {describe(node)}".strip()
    if sweep.x.is_trivial:
        sweep = sweep.turned()  # the kernel works along rows
    y, x, channels = sweep.y, sweep.x, node.output.channels
    source, in_stride = _input_for_each_filter(work)
    arithmetic, bias = arithmetic_of(node), bias_values(node)
    filters = _real_weights(node.input(1)) if arithmetic == "dynamic" else weight_values(node.input(1))
    if arithmetic == "int8":
        epilogue = epilogue_table(work, "int8", {"offsets": per_channel(work, bias)})
    else:
        epilogue = epilogue_table(work, "float32")
    block = work.isa.kernels[f"depthwise_{node.input().dtype}"].tile_columns
    pack = _pack if block == lanes else _pack_integers
    band_rows = sweep.band_rows(work, channels)
    args: dict[str, Word] = sweep.band_args(band_rows) | {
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
    kernel = f"depthwise_{x.size}s{x.stride}_{node.input().dtype}"
    if x.output <= 2:  # as in a streaming model, where most of a run of outputs would be idle
        kernel = f"depthwise_single_{node.input().dtype}"
    elif kernel not in work.isa.kernels or x.dilation > 1 or x.before >= x.size:
        kernel = f"depthwise_{node.input().dtype}"
    work.step(kernel, sweep.batch * divide_up(y.output, band_rows), args, remark, multiply_adds=multiply_adds_of(node))
