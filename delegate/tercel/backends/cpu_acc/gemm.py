"""Cuts a convolution or matrix product into the tasks and blocks of native/kernels/gemm.cc."""

from __future__ import annotations

from dataclasses import dataclass

from tercel.backends.cpu_acc.epilogue import describe, epilogue_table
from tercel.backends.cpu_acc.kernels import l2_cache_bytes
from tercel.backends.cpu_acc.panels import Panels
from tercel.backends.cpu_acc.sweep import Sweep
from tercel.backends.cpu_acc.workload import Workload, divide_up, even_size
from tercel.plan.builder import Word
from tercel.plan.memory import ALIGNMENT, Ref, round_up

_BLOCK_BYTES = 64 << 10  # of a panel, multiplied by all the rows of a band before the next is touched
_SMALL_BAND_PIXELS = 96
_LARGE_BAND_PIXELS = 512
_BAND_SHARE_OF_L2 = 0.4


@dataclass(slots=True)
class Product:
    """Each of `matrices` is swept with its own weights: see GemmMatrix."""

    sweep: Sweep
    source: Ref
    channels: int  # that one filter reads
    in_stride: int
    panels: Panels
    weights: Ref
    bias: Ref
    matrices: list[dict[str, Word]]


def _segments(product: Product, row_items: int, pixel_items: int) -> list[tuple[int, int]]:
    """The runs of input under one window, as offsets and lengths in elements."""
    y, x = product.sweep.y, product.sweep.x
    runs: list[tuple[int, int]] = []
    for tap_y in range(y.size):
        for tap_x in range(x.size):
            offset = tap_y * y.dilation * row_items + tap_x * x.dilation * pixel_items
            if runs and sum(runs[-1]) == offset:
                runs[-1] = runs[-1][0], runs[-1][1] + product.channels
            else:
                runs.append((offset, product.channels))
    return runs or [(0, 0)]


def _cut_into_blocks(runs: list[tuple[int, int]], block_depth: int) -> tuple[list[tuple[int, int]], int]:
    """Segments no longer than a block, and how many of them make one."""
    length = even_size(max(runs[0][1], 1), block_depth)
    segments = [(at + done, min(length, total - done)) for at, total in runs for done in range(0, total or 1, length)]
    return segments, even_size(len(segments), block_depth // length)


def _band_rows(product: Product, depth: int) -> int:
    """Weights that stay in L2 allow a small band. Others are read again for each band, so it is large."""
    y, x = product.sweep.y, product.sweep.x
    budget = l2_cache_bytes() * _BAND_SHARE_OF_L2
    most = _SMALL_BAND_PIXELS if product.panels.padded_filters * depth * 4 <= budget else _LARGE_BAND_PIXELS
    pixel_bytes = 4 * (product.channels * min(y.stride, y.size) * min(x.stride, x.size) + product.panels.columns)
    pixels = max(_SMALL_BAND_PIXELS // 2, min(most, int(budget // pixel_bytes)))
    # The rows that a tall window shares with the next band are staged twice.
    return max(pixels // x.output, 2 * (y.span - y.stride) // y.stride if y.is_padded else 0, 1)


def add_product(work: Workload, product: Product, remark: str) -> None:
    sweep, panels = product.sweep, product.panels
    y, x = sweep.y, sweep.x
    depth = sweep.taps * product.channels
    staged_width = x.reach if y.is_padded or x.is_padded else 0
    pixel_items = product.channels if staged_width else product.in_stride
    runs = _segments(product, (staged_width or x.length) * pixel_items, pixel_items)
    segments, block_segments = _cut_into_blocks(runs, _BLOCK_BYTES // (4 * panels.columns))

    band_rows = even_size(y.output, _band_rows(product, depth))
    pixels = y.output * x.output
    matrices = len(product.matrices)
    wanted = divide_up(
        work.tasks_for(matrices * pixels * depth * panels.padded_filters / (2 * work.isa.lanes)), matrices
    )
    if pixels >= panels.filters:
        band_rows = min(band_rows, divide_up(y.output, wanted))
    bands = divide_up(y.output, band_rows)
    task_panels = divide_up(panels.count, divide_up(wanted, bands))
    column_tasks = divide_up(panels.count, task_panels)

    sums_offset = round_up(band_rows * x.output * 8, ALIGNMENT)
    staged_offset = sums_offset + (band_rows * x.output * panels.columns * 4 if len(segments) > block_segments else 0)
    staged_bytes = ((band_rows - 1) * y.stride + y.span) * staged_width * product.channels * 4
    args: dict[str, Word] = sweep.band_args(band_rows) | {
        "in": product.source,
        "weights": product.weights,
        "bias": product.bias,
        "epilogue": epilogue_table(work),
        "matrices": work.table("gemm_matrix", product.matrices),
        "segments": work.table("segment", ({"offset_bytes": at * 4, "length": length} for at, length in segments)),
        "segment_count": len(segments),
        "block_segments": block_segments,
        "depth": depth,
        "channels": product.channels,
        "in_stride": product.in_stride,
        "span_y": y.span,
        "staged_width": staged_width,
        "filters": panels.filters,
        "panel_columns": panels.columns,
        "task_columns": task_panels * panels.columns,
        "column_tasks": column_tasks,
        "sums_offset": sums_offset,
        "staged_offset": staged_offset,
    }
    remark = f"{remark} {describe(work.node.epilogue)}".strip()
    work.step("gemm_float32", matrices * bands * column_tasks, args, remark, staged_offset + staged_bytes)
