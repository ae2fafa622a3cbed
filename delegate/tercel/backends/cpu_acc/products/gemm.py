"""Cuts a convolution or matrix product into the tasks and blocks of native/kernels/products/gemm.cc."""

from __future__ import annotations

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from tercel.backends.cpu_acc.epilogue import epilogue_table, per_channel
from tercel.backends.cpu_acc.geometry import Geometry
from tercel.backends.cpu_acc.products.input_rounding import OUTLIERS, bytes_with_outliers, quantize_rows
from tercel.backends.cpu_acc.products.kernel_choice import (
    ProductKernel,
    choose_product_kernel,
    filter_sums,
    folded,
    pack_weights,
    starting_sums,
)
from tercel.backends.cpu_acc.products.narrow import scaled_filter_sums
from tercel.backends.cpu_acc.products.panels import Panels
from tercel.backends.cpu_acc.products.patches import Patches, has_long_rows
from tercel.backends.cpu_acc.products.sparse import SPARSE_KERNEL, skips_zeros, tile_bytes
from tercel.backends.cpu_acc.work import CpuWork, even_size, is_shared_by_rows, sizes_near
from tercel.base.rounding import divide_up, round_up
from tercel.base.symbols import hint, is_symbol, larger, smaller, surely_equal
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Constant
from tercel.ops.arithmetic import arithmetic_of
from tercel.ops.layers.dynamic_range import is_left_to_builtin
from tercel.ops.layers.weights import bias_values
from tercel.ops.operator import multiply_adds_of
from tercel.passes.fuse.elementwise import describe
from tercel.plan.builder import Word
from tercel.plan.memory import ALIGNMENT, Ref

_BLOCK_KIB = 128  # of a panel, multiplied by all the rows of a band before the next is touched
_UNPACKED_BLOCK_KIB = 32  # it is written, and then read by each tile
_SMALL_BAND_PIXELS = 96
_LARGE_BAND_PIXELS = 512
_SPARE_POINTERS = 8
_SHALLOW_BAND_BYTES = 16 << 10  # of input: a band of few channels is longer, to pay for setting it up
_BAND_SHARE_OF_L2 = 0.4


class MatrixAxis(NamedTuple):
    """A matrix is one image of the batch with one set of filters. These are the steps from one to the next."""

    size: int
    in_offset: int  # in elements
    filter_set: int
    first_pixel: int
    group: int = 0  # its filters are this group of the output's channels


@dataclass(eq=False, repr=False)
class Product:
    """What to multiply."""

    geometry: Geometry
    source: Ref
    channels: int  # that one filter reads
    in_stride: int
    filters: int  # in one set
    weights: Constant | Ref  # [filter sets, filters, depth], or already packed
    matrix_axes: list[MatrixAxis]  # the outermost first
    ranges: tuple[int, int] = (0, 0)  # a dynamic-range layer quantizes its input in this many parts, of this size
    planes: tuple[int, ...] = (0,)  # the offsets of the images under a window that has depth

    @property
    def matrices(self) -> int:
        return math.prod(axis.size for axis in self.matrix_axes)


class _Runs(NamedTuple):
    """The input under one window. Offsets and the length count elements."""

    offsets: list[int]
    length: int


def _runs(product: Product, window: Geometry, row_items: int, pixel_items: int) -> _Runs:
    """Taps that lie end to end make one run. That is what keeps a first layer of 3 channels efficient."""
    offsets, length = [0], product.channels
    for axis, items in ((window.x, pixel_items), (window.y, row_items)):
        step = axis.dilation * items
        if len(offsets) == 1 and surely_equal(step, length):
            length *= axis.size
        else:
            offsets = [tap * step + offset for tap in range(axis.size) for offset in offsets]
    return _Runs([plane + offset for plane in product.planes for offset in offsets], length)


def _segments(runs: _Runs, total: int, value_bytes: int, block_depth: int) -> tuple[list[dict[str, Word]], int]:
    """Cuts runs of `total` 4-byte items into segments no longer than a block, and says how many make one."""
    length = round_up(even_size(larger(total, 1), block_depth), 4)
    starts = [number * length for number in range(divide_up(larger(total, 1), length))]
    segments: list[dict[str, Word]] = [
        {"offset_bytes": offset * value_bytes + done * 4, "length": smaller(length, total - done)}
        for offset in runs.offsets
        for done in starts
    ]
    return segments, even_size(len(segments), block_depth // length)


def _block_depth(work: CpuWork, panels: Panels, depth: int, usual_kib: int) -> int:
    def sizes() -> list[int]:
        """Blocks that hold a whole panel are all the same."""
        return [kib for kib in (16, 32, 64, 128, 256, 512) if min(kib, usual_kib) << 10 < 4 * depth * panels.columns]

    return (work.choose("block-kib", usual_kib, sizes) << 10) // (4 * panels.columns)


def _task_pixels(product: Product, panels: Panels, depth: int, value_bytes: int, reads: int, l2_bytes: int) -> int:
    """Weights that stay in L2 allow a small task. Others are read again for each task, so it is large.

    Each output adds so many pixels to what the task `reads`.
    """
    budget = l2_bytes * _BAND_SHARE_OF_L2
    most = _SMALL_BAND_PIXELS if hint(panels.padded_filters * depth) * 4 <= budget else _LARGE_BAND_PIXELS
    inputs = hint(product.channels) * reads
    most = max(most, min(_SHALLOW_BAND_BYTES // (inputs * value_bytes + 8), _LARGE_BAND_PIXELS))
    pixels = int(budget // (inputs * value_bytes + hint(panels.columns) * 4))
    return max(_SMALL_BAND_PIXELS // 2, min(most, pixels))


def _band_rows(product: Product, panels: Panels, depth: int, value_bytes: int, l2_bytes: int) -> int:
    y, x = product.geometry.y, product.geometry.x
    reads = min(y.stride, y.size) * min(x.stride, x.size)
    pixels = _task_pixels(product, panels, depth, value_bytes, reads, l2_bytes)
    # The rows that a tall window shares with the next band are staged twice.
    return larger(pixels // x.output, max(2 * (y.span - y.stride) // y.stride if y.is_padded else 0, 1))


def _tasks_for_each_matrix(work: CpuWork, product: Product, panels: Panels, depth: int) -> tuple[int, bool]:
    """How many the threads want, and whether those had better share the pixels than the filters."""
    pixels, matrices = product.geometry.y.output * product.geometry.x.output, product.matrices
    cycles = matrices * larger(pixels, 4) * depth * panels.padded_filters / (2 * work.isa.lanes)
    threads = work.target.threads
    tasks = work.choose("tasks", work.tasks_for(cycles), lambda: [1, *(threads << n for n in range(4) if threads > 1)])
    weight_bytes = matrices * depth * 4 * panels.padded_filters
    shares_pixels = hint(panels.count) == 1 or is_shared_by_rows(work.node, weight_bytes)
    return divide_up(tasks, matrices), shares_pixels


def _split(work: CpuWork, product: Product, panels: Panels, depth: int, value_bytes: int, tile: int) -> tuple[int, int]:
    """The rows of a task, a multiple of `tile` if it can be, and its panels."""
    y = product.geometry.y
    band_rows = even_size(y.output, _band_rows(product, panels, depth, value_bytes, work.target.l2_bytes))
    wanted, shares_pixels = _tasks_for_each_matrix(work, product, panels, depth)
    if shares_pixels:
        band_rows = smaller(band_rows, divide_up(y.output, wanted))
    band_rows = smaller(round_up(band_rows, tile), y.output)
    band_rows = work.choose("band-rows", band_rows, lambda: sizes_near(band_rows, y.output))
    return band_rows, divide_up(panels.count, divide_up(wanted, divide_up(y.output, band_rows)))


def _split_into_patches(work: CpuWork, product: Product, chosen: ProductKernel) -> tuple[Patches, int]:
    """The patches, and the panels of a task."""
    geometry, panels = product.geometry, chosen.panels(product.filters, work.isa)
    depth = len(product.planes) * geometry.taps * divide_up(product.channels * chosen.value_bytes, 4)
    pixels = _task_pixels(product, panels, depth, chosen.value_bytes, geometry.x.stride, work.target.l2_bytes)
    wanted, shares_pixels = _tasks_for_each_matrix(work, product, panels, depth)
    if shares_pixels:
        pixels = smaller(pixels, divide_up(geometry.y.output * geometry.x.output, wanted))
    # The weights' zero point is multiplied by a whole window.
    may_skip = not (chosen.takes_bytes and work.node.input(1).affine.zero_point)
    patches = Patches.of(geometry, may_skip, pixels)
    # Patches are of unequal sizes, so it takes more of them to keep the threads busy.
    tasks = wanted if shares_pixels or hint(wanted) == 1 else 2 * wanted
    return patches, divide_up(panels.count, divide_up(tasks, patches.per_matrix))


def _rounded_input(
    work: CpuWork, product: Product, chosen: ProductKernel, summed: Constant | None
) -> tuple[Ref, dict[str, Word]]:
    """A dynamic-range layer's input, and what its epilogue needs to undo the rounding."""
    dtype = OUTLIERS if chosen.has_outliers else "int8" if chosen.takes_bytes else "int16"
    node, (rows, depth), offset = work.node, product.ranges, chosen.input_offset
    add_step = functools.partial(quantize_rows, work, product.source, rows, depth, dtype, offset)
    if node.op == "FULLY_CONNECTED" and not node.input().is_variable:  # such as those for Q, K and V
        source, members = work.plan.once((node.input(), hint(depth), dtype, offset, is_left_to_builtin(node)), add_step)
    else:
        source, members = add_step()
    if chosen.takes_bytes and summed:
        padding = 2 * work.isa.lanes
        sums = scaled_filter_sums(work.node.input(1), summed) if chosen.scales_blocks else filter_sums(summed)
        padded = sums.derive(("padded", padding), lambda sums: np.pad(sums, (0, padding)))
        return source, members | {"weight_sums": work.plan.weights(padded)}
    return source, members


def _needs_converting(work: CpuWork, product: Product, chosen: ProductKernel) -> bool:
    """Whether even an input without padding is staged: for its type, or because runs are read past their end."""
    if arithmetic_of(work.node) == "dynamic":
        return False  # its rounded copy is converted, and has room at the end
    if chosen.value_bytes != work.node.input().item_bytes or chosen.input_offset != 0:
        return True
    return not surely_equal(product.channels % chosen.run_multiple(work.isa), 0)


def _specialized(work: CpuWork, product: Product, chosen: ProductKernel, runs: _Runs) -> ProductKernel:
    """A kernel for sparse weights or for few filters, where one is faster."""
    weights, geometry = product.weights, product.geometry
    if not isinstance(weights, Constant):
        return chosen
    is_plain = chosen.name == "gemm_float32" and runs.offsets == [0] and geometry.taps == 1
    is_plain = is_plain and not any(axis.filter_set and axis.size > 1 for axis in product.matrix_axes)
    if is_plain and skips_zeros(work, weights, hint(geometry.pixels), runs.length, product.filters):
        return chosen._replace(name=SPARSE_KERNEL)
    return folded(work, chosen, product.filters, len(runs.offsets), runs.length)


def _matrix_table(work: CpuWork, product: Product, panels: Panels, set_bytes: int, bias_by_set: bool) -> Ref:
    rows: list[dict[str, Word]] = [
        {
            "size": axis.size,
            "in_offset": axis.in_offset,
            "weights_offset": axis.filter_set * set_bytes,
            "bias_offset": (axis.filter_set if bias_by_set else axis.group) * panels.padded_filters,
            "sums_offset": (axis.filter_set - axis.group) * panels.filters,
            "first_pixel": axis.first_pixel,
            "first_column": axis.group * panels.filters,
        }
        for axis in reversed(product.matrix_axes)
        if is_symbol(axis.size) or axis.size > 1
    ]
    return work.table("gemm_matrix", rows)


def add_product(work: CpuWork, product: Product, remark: str) -> None:
    node, geometry = work.node, product.geometry
    arithmetic, chosen = (
        arithmetic_of(node),
        choose_product_kernel(work, geometry.y.output * geometry.x.output, geometry.taps * product.channels),
    )
    value_bytes, converts = chosen.value_bytes, _needs_converting(work, product, chosen)
    is_staged = converts or geometry.y.is_padded or geometry.x.is_padded
    filters = summed = product.weights if isinstance(product.weights, Constant) else None
    patches, window = None, geometry  # as it lies over the input that is multiplied
    if (geometry.is_wide and is_staged) or has_long_rows(geometry, product.channels, work.target.l2_bytes):
        window = geometry = geometry.turned() if geometry.x.is_trivial else geometry  # patches are staged row by row
        product = dataclasses.replace(product, geometry=geometry)
        patches, task_panels = _split_into_patches(work, product, chosen)
        is_staged = converts or patches.y.reads_padding or patches.x.reads_padding
        window = Geometry(1, patches.y.staged, patches.x.staged) if is_staged else geometry
        summed = filters and patches.zone_sums(filters)
    source, rounding = (
        _rounded_input(work, product, chosen, summed) if arithmetic == "dynamic" else (product.source, {})
    )

    if chosen.has_outliers:
        product = dataclasses.replace(product, in_stride=bytes_with_outliers(product.channels))

    staged_width = window.x.reach if is_staged else 0
    pixel_items = product.channels if is_staged else product.in_stride
    runs = _runs(product, window, (staged_width or geometry.x.length) * pixel_items, pixel_items)
    run_items = round_up(runs.length, chosen.run_multiple(work.isa)) * value_bytes // 4
    chosen = chosen if patches else _specialized(work, product, chosen, runs)
    is_sparse = chosen.name == SPARSE_KERNEL
    panels = chosen.panels(product.filters, work.isa)
    depth = len(runs.offsets) * round_up(run_items, chosen.fold)
    if chosen.is_one_block or chosen.has_outliers:
        block_depth = len(runs.offsets) * round_up(run_items, 4)
    elif chosen.unpacks:
        few_rows = work.isa.kernels["few_rows"].tile_rows
        in_registers = value_bytes < 4 and hint(geometry.y.output * geometry.x.output) <= few_rows
        block_depth = _block_depth(work, panels, depth, _BLOCK_KIB if in_registers else _UNPACKED_BLOCK_KIB) // 4 * 4
    else:
        is_one_row = surely_equal(geometry.y.output * geometry.x.output, 1)
        block_depth = depth if is_one_row else _block_depth(work, panels, depth, _BLOCK_KIB)
    block_depth = smaller(block_depth, chosen.safe_items) if chosen.safe_items else block_depth
    segments, block_segments = _segments(runs, run_items, value_bytes, block_depth)
    weights: dict[str, Word]
    if isinstance(product.weights, Constant):
        weights = pack_weights(work, chosen, panels, product.weights, runs.length)
    else:
        weights = {"weights": product.weights}
    bias_by_set = chosen.takes_bytes and arithmetic == "int8"

    if patches:
        rows, columns, bands = patches.y.length, patches.x.length, patches.per_matrix
        bias_step = bias_by_set * node.output.channels // panels.filters * panels.padded_filters
        args = geometry.band_args(rows) | {"bands": bands}
        args["patch_axes"] = patches.table(work, bias_step, node.output.channels)
    else:
        tile = work.isa.kernels[SPARSE_KERNEL].tile_rows if is_sparse and hint(geometry.x.output) == 1 else 1
        rows, task_panels = _split(work, product, panels, depth, value_bytes, tile)
        args, columns, bands = geometry.band_args(rows), geometry.x.output, divide_up(geometry.y.output, rows)
    column_tasks = divide_up(panels.count, task_panels)
    sums_offset = round_up((rows * columns + _SPARE_POINTERS) * 8, ALIGNMENT)
    terms_offset = sums_offset + rows * columns * panels.columns * 4
    staged_offset = terms_offset + (rows * columns * work.isa.lanes * 4 if "zero_point_weights" in weights else 0)
    staged_offset += tile_bytes(work.isa, depth) if is_sparse else 0
    if chosen.safe_items:  # the totals, and one byte of each weight of a block
        staged_offset += rows * columns * panels.columns * 8
        staged_offset += chosen.safe_items * panels.columns * 4 if arithmetic == "int16_by_int16" else 0
    if chosen.safe_items and arithmetic == "int8":
        rounding = {"offsets": per_channel(work, bias_values(node))}
    unpacked_offset = staged_offset
    staged_offset += smaller(block_depth, depth) * panels.columns * 4 if chosen.unpacks else 0
    staged_bytes = window.y._replace(output=rows).reach * staged_width * product.channels * value_bytes + ALIGNMENT
    set_bytes = panels.padded_filters * depth * chosen.weight_bits // 8
    args |= {
        "in": source,
        **weights,
        "bias": work.plan.weights(panels.pack_bias(starting_sums(work, chosen, summed))),
        "epilogue": epilogue_table(work, arithmetic, rounding),
        "matrices": _matrix_table(work, product, panels, set_bytes, bias_by_set),
        "segments": work.table("segment", segments),
        "segment_count": len(segments),
        "block_segments": block_segments,
        "depth": depth,
        "channels": product.channels,
        "in_stride": product.in_stride,
        "zero_point": node.input().affine.zero_point if arithmetic == "int8" else 0,
        "span_y": geometry.y.span,
        "staged_width": staged_width,
        "filters": panels.filters,
        "panel_columns": panels.columns,
        "task_columns": task_panels * panels.columns,
        "column_tasks": column_tasks,
        "sums_offset": sums_offset,
        "terms_offset": terms_offset,
        "unpacked_offset": unpacked_offset,
        "staged_offset": staged_offset,
        "has_vnni": int(work.isa.has_vnni),
    }
    remark = f"{remark} {describe(node)}".strip()
    tasks = product.matrices * bands * column_tasks
    work.step(chosen.name, tasks, args, remark, staged_offset + staged_bytes, multiply_adds_of(node))
