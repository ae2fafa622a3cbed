"""Cuts a convolution or matrix product into the tasks and blocks of native/kernels/gemm.cc."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tercel.backends.cpu_acc.arithmetic import arithmetic_of, bias_values, quantize_rows
from tercel.backends.cpu_acc.epilogue import describe, epilogue_table
from tercel.backends.cpu_acc.kernels import l2_cache_bytes
from tercel.backends.cpu_acc.panels import Panels
from tercel.backends.cpu_acc.sweep import Sweep
from tercel.backends.cpu_acc.workload import Workload, divide_up, even_size
from tercel.graph.constant import Constant
from tercel.plan.builder import Word
from tercel.plan.memory import ALIGNMENT, NULL, Ref, round_up

_BLOCK_BYTES = 128 << 10  # of a panel, multiplied by all the rows of a band before the next is touched
_SMALL_BAND_PIXELS = 96
_LARGE_BAND_PIXELS = 512
_BAND_SHARE_OF_L2 = 0.4


class Matrix(NamedTuple):
    """One image of the batch with one set of filters."""

    in_offset: int  # in elements
    filter_set: int
    first_pixel: int
    group: int = 0  # its filters are this group of the output's channels


@dataclass(slots=True)
class Product:
    sweep: Sweep
    source: Ref
    channels: int  # that one filter reads
    in_stride: int
    filters: int  # in one set
    weights: Constant | Ref  # [filter sets, filters, depth], or already packed
    matrices: list[Matrix]
    ranges: tuple[int, int] = (0, 0)  # a dynamic-range layer quantizes its input in this many parts, of this size
    planes: tuple[int, ...] = (0,)  # the offsets of the images under a window that has depth


class _Runs(NamedTuple):
    """The input under one window. Offsets and the length count elements."""

    offsets: list[int]
    length: int


def _runs(product: Product, row_items: int, pixel_items: int) -> _Runs:
    """Taps that lie end to end make one run. That is what keeps a first layer of 3 channels efficient."""
    offsets, length = [0], product.channels
    for axis, items in ((product.sweep.x, pixel_items), (product.sweep.y, row_items)):
        step = axis.dilation * items
        if len(offsets) == 1 and step == length:
            length *= axis.size
        else:
            offsets = [tap * step + offset for tap in range(axis.size) for offset in offsets]
    return _Runs([plane + offset for plane in product.planes for offset in offsets], length)


def _segments(runs: _Runs, value_bytes: int, block_depth: int) -> tuple[list[dict[str, Word]], int]:
    """Segments no longer than a block, and how many of them make one. Lengths count 4-byte items."""
    total = divide_up(runs.length * value_bytes, 4)
    length = even_size(max(total, 1), block_depth)
    segments: list[dict[str, Word]] = [
        {"offset_bytes": offset * value_bytes + done * 4, "length": min(length, total - done)}
        for offset in runs.offsets
        for done in range(0, max(total, 1), length)
    ]
    return segments, even_size(len(segments), block_depth // length)


def _band_rows(product: Product, panels: Panels, depth: int, value_bytes: int) -> int:
    """Weights that stay in L2 allow a small band. Others are read again for each band, so it is large."""
    y, x = product.sweep.y, product.sweep.x
    budget = l2_cache_bytes() * _BAND_SHARE_OF_L2
    most = _SMALL_BAND_PIXELS if panels.padded_filters * depth * 4 <= budget else _LARGE_BAND_PIXELS
    inputs = product.channels * min(y.stride, y.size) * min(x.stride, x.size)
    pixels = int(budget // (inputs * value_bytes + panels.columns * 4))
    pixels = max(_SMALL_BAND_PIXELS // 2, min(most, pixels))
    # The rows that a tall window shares with the next band are staged twice.
    return max(pixels // x.output, 2 * (y.span - y.stride) // y.stride if y.is_padded else 0, 1)


def _split(work: Workload, product: Product, panels: Panels, depth: int, value_bytes: int) -> tuple[int, int]:
    """The rows and the panels of a task. Threads share whichever of pixels and filters there are more of."""
    y, x = product.sweep.y, product.sweep.x
    band_rows = even_size(y.output, _band_rows(product, panels, depth, value_bytes))
    pixels, matrices = y.output * x.output, len(product.matrices)
    cycles = matrices * max(pixels, 4) * depth * panels.padded_filters / (2 * work.isa.lanes)
    wanted = divide_up(work.tasks_for(cycles), matrices)
    if pixels >= panels.filters:
        band_rows = min(band_rows, divide_up(y.output, wanted))
    return band_rows, divide_up(panels.count, divide_up(wanted, divide_up(y.output, band_rows)))


def _choose_kernel(work: Workload, product: Product) -> tuple[str, int]:
    """The kernel, and the bytes of one item of its weights."""
    arithmetic, sweep = arithmetic_of(work.node), product.sweep
    if sweep.y.output * sweep.x.output == 1 and isinstance(product.weights, Constant):
        if arithmetic == "float32":
            return "gemv_float32", 4
        if work.node.input(1).affine.zero_point == 0:  # else the weights need 9 bits
            return f"gemv_{arithmetic}", 2
    return f"gemm_{arithmetic}", 4


def _bias(work: Workload, panels: Panels) -> Ref:
    """A dynamic-range layer's is added after the sums are scaled."""
    if arithmetic_of(work.node) == "dynamic":
        return work.plan.weights(panels.pack_bias(Constant.of(np.zeros(work.node.output.channels, np.int32))))
    return work.plan.weights(panels.pack_bias(bias_values(work.node)))


def add_product(work: Workload, product: Product, remark: str) -> None:
    node, sweep, source = work.node, product.sweep, product.source
    kernel, weight_bytes = _choose_kernel(work, product)
    panels = Panels.of(product.filters, work.isa, kernel)
    y, x = sweep.y, sweep.x
    arithmetic, pixel_scales = arithmetic_of(node), NULL
    if arithmetic == "dynamic":
        source, pixel_scales = quantize_rows(work, source, *product.ranges, "int16")
    value_bytes = 4 if arithmetic == "float32" else 2
    staged_width = x.reach if y.is_padded or x.is_padded or arithmetic == "int8" else 0
    pixel_items = product.channels if staged_width else product.in_stride
    runs = _runs(product, (staged_width or x.length) * pixel_items, pixel_items)
    depth = len(runs.offsets) * divide_up(runs.length * value_bytes, 4)
    block_depth = max(depth, 1) if y.output * x.output == 1 else _BLOCK_BYTES // (4 * panels.columns)
    segments, block_segments = _segments(runs, value_bytes, block_depth)
    if isinstance(product.weights, Constant):
        weights = work.plan.weights(
            panels.pack_filters(product.weights, runs.length if value_bytes == 2 else 0, weight_bytes)
        )
    else:
        weights = product.weights
    matrices: list[dict[str, Word]] = [
        {
            "in_offset": matrix.in_offset,
            "weights_offset": matrix.filter_set * panels.padded_filters * depth * weight_bytes,
            "bias_offset": matrix.group * panels.padded_filters,
            "first_pixel": matrix.first_pixel,
            "first_column": matrix.group * panels.filters,
        }
        for matrix in product.matrices
    ]

    band_rows, task_panels = _split(work, product, panels, depth, value_bytes)
    column_tasks = divide_up(panels.count, task_panels)
    sums_offset = round_up(band_rows * x.output * 8, ALIGNMENT)
    staged_offset = sums_offset + band_rows * x.output * panels.columns * 4
    staged_bytes = ((band_rows - 1) * y.stride + y.span) * staged_width * product.channels * value_bytes + ALIGNMENT
    args: dict[str, Word] = sweep.band_args(band_rows) | {
        "in": source,
        "weights": weights,
        "bias": _bias(work, panels),
        "epilogue": epilogue_table(work, arithmetic, {"pixel_scales": pixel_scales}),
        "matrices": work.table("gemm_matrix", matrices),
        "segments": work.table("segment", segments),
        "segment_count": len(segments),
        "block_segments": block_segments,
        "depth": depth,
        "channels": product.channels,
        "in_stride": product.in_stride,
        "zero_point": node.input().affine.zero_point if arithmetic == "int8" else 0,
        "span_y": y.span,
        "staged_width": staged_width,
        "filters": panels.filters,
        "panel_columns": panels.columns,
        "task_columns": task_panels * panels.columns,
        "column_tasks": column_tasks,
        "sums_offset": sums_offset,
        "staged_offset": staged_offset,
    }
    tasks = len(matrices) * divide_up(y.output, band_rows) * column_tasks
    work.step(kernel, tasks, args, f"{remark} {describe(node)}".strip(), staged_offset + staged_bytes)
