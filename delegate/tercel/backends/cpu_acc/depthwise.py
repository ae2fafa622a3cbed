"""Packs and lowers a depthwise convolution for native/kernels/depthwise.cc."""

from __future__ import annotations

import numpy as np

from tercel.backends.cpu_acc.epilogue import describe, epilogue_table
from tercel.backends.cpu_acc.strided import Stride, add_copy
from tercel.backends.cpu_acc.sweep import Sweep
from tercel.backends.cpu_acc.workload import Workload, divide_up
from tercel.graph.constant import Array, Constant
from tercel.plan.builder import Word
from tercel.plan.memory import Ref


def _pack(filters: Array, bias: Array, lanes: int) -> Array:
    """[vector of channels][bias, then taps][lanes]."""
    rows = np.vstack([bias.reshape(1, -1), filters.reshape(-1, bias.size)])
    return np.pad(rows, ((0, 0), (0, -bias.size % lanes))).reshape(len(rows), -1, lanes).swapaxes(0, 1)


def _with_a_channel_for_each_filter(work: Workload) -> tuple[Ref, int]:
    """The input and its pixel stride, with channels repeated if several filters read each."""
    source, filters = work.node.input(), work.node.output.channels
    multiplier = filters // source.channels
    if multiplier == 1:
        return work.plan.ref(source), source.pixel_stride
    repeated = work.plan.temporary(source.size_bytes * multiplier)
    axes = [
        Stride(source.size // source.channels, source.pixel_stride, filters),
        Stride(source.channels, 1, multiplier),
        Stride(multiplier, 0, 1),
    ]
    add_copy(work, work.plan.ref(source), repeated, axes, source.item_bytes, "repeats channels")
    return repeated, filters


def add_depthwise(work: Workload, sweep: Sweep) -> None:
    node, lanes = work.node, work.isa.lanes
    remark = f"{sweep.describe()} {describe(node.epilogue)}".strip()
    if sweep.x.is_trivial:
        sweep = sweep.turned()  # the kernel works along rows
    y, x, channels = sweep.y, sweep.x, node.output.channels
    source, in_stride = _with_a_channel_for_each_filter(work)
    filters, bias = node.input(1).constant, node.optional(2)
    assert filters is not None
    start = (bias and bias.constant) or Constant.of(np.zeros(channels, np.float32))
    band_rows = sweep.band_rows(work, channels)
    args: dict[str, Word] = sweep.band_args(band_rows) | {
        "in": source,
        "weights": work.plan.weights(filters.derive(("depthwise", lanes), lambda w, b: _pack(w, b, lanes), start)),
        "epilogue": epilogue_table(work),
        "channels": channels,
        "in_stride": in_stride,
        "size_y": y.size,
        "size_x": x.size,
        "dilation_y": y.dilation,
        "dilation_x": x.dilation,
    }
    kernel = f"depthwise_{x.size}s{x.stride}_float32"
    if kernel not in work.isa.kernels or x.dilation > 1 or x.before >= x.size:
        kernel = "depthwise_float32"
    work.step(kernel, sweep.batch * divide_up(y.output, band_rows), args, remark)
