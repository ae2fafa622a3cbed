"""The filter transforms, the cost model and the blocking for native/kernels/layers/winograd.cc."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from tercel.backends.cpu_acc.epilogue import epilogue_table
from tercel.backends.cpu_acc.geometry import Axis, Geometry
from tercel.backends.cpu_acc.layers.winograd_filters import transformed_filters
from tercel.backends.cpu_acc.products.kernel_choice import bias_less_offset, dot_product_of, uses_half_precision
from tercel.backends.cpu_acc.products.panels import Panels
from tercel.backends.cpu_acc.products.patches import share_of_taps
from tercel.backends.cpu_acc.work import CpuWork, even_size, is_shared_by_rows, sizes_near
from tercel.base.rounding import divide_up, round_up
from tercel.base.symbols import larger, smaller
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array, Constant
from tercel.graph.ir import Tensor
from tercel.numerics.matrix_product import multiply
from tercel.numerics.winograd import FILTER_TRANSFORMS
from tercel.ops.arithmetic import arithmetic_of
from tercel.ops.layers.weights import as_filter_sets, bias_values, largest_filter_sum, largest_magnitude, weight_values
from tercel.ops.operator import multiply_adds_of
from tercel.passes.fuse.elementwise import describe
from tercel.plan.builder import Word
from tercel.plan.kernels import InstructionSet
from tercel.plan.memory import ALIGNMENT

# Fitted to ResNets of three sizes on a Skylake server core, with each algorithm forced in turn.
_TRANSFORM_COST = 7  # in multiply-adds, for one vector at one position of a tile, on the way in or out
_SPLITTING_COST = 2  # more for int16. Without it, 16 channels took 1.5 times as long on an EPYC with AVX-512.
_MEMORY_BYTES_PER_CYCLE = 5.0
_CACHE_BYTES_PER_CYCLE = 14.0
_SMALL_WEIGHT_BYTES = 1 << 20  # a model with such layers usually stays in the last cache

_UNTIMED_MARGIN = 1.3  # Winograd has not been timed with VNNI, so it must promise this much there

_TILES_SHARE_OF_L2 = 0.3
_MIN_TASK_TILES, _MAX_TASK_TILES = 12, 64


class Tiling(NamedTuple):
    """The outputs of one tile."""

    height: int
    width: int
    size: int = 3  # of the filter, along each axis that has several outputs
    stride: int = 1

    @property
    def axes(self) -> list[tuple[int, int, int]]:
        return [(outputs, self.size, self.stride) if outputs > 1 else (1, 1, 1) for outputs in self[:2]]

    @property
    def positions(self) -> int:
        """How many products a tile needs."""
        return math.prod((outputs - 1) * stride + size for outputs, size, stride in self.axes)

    @property
    def matrices(self) -> int:
        """Of transformed weights. With a stride, some serve several positions."""
        return math.prod(len(FILTER_TRANSFORMS[axis][0]) for axis in self.axes)

    @property
    def uses(self) -> list[tuple[int, int]]:
        """Pairs of how many positions a matrix serves, and how many matrices do so."""
        along = []
        for outputs, size, stride in self.axes:
            single = len(FILTER_TRANSFORMS[outputs, size, stride][0]) - 1
            along.append([(1, single), (outputs, 1)] if stride > 1 else [(1, single + 1)])
        return [(a * b, m * n) for a, m in along[0] for b, n in along[1]]

    def kernel(self, dtype: str) -> str:
        variety = f"s{self.stride}" if self.stride > 1 else f"k{self.size}" if self.size > 3 else ""
        return f"winograd_{self.height}x{self.width}{variety}_{dtype}"

    @property
    def name(self) -> str:
        return f"winograd-{self.height}x{self.width}"

    def counts(self, geometry: Geometry) -> tuple[int, int]:
        return _tiles_along(geometry.y, self.height), _tiles_along(geometry.x, self.width)


def _dilation(axis: Axis) -> int:
    return axis.dilation if axis.size > 1 else 1


def _tiles_along(axis: Axis, outputs: int) -> int:
    groups, rest = divmod(axis.output, outputs * _dilation(axis))
    return groups * _dilation(axis) + smaller(rest, _dilation(axis))


@functools.cache
def _filter_transform(tiling: Tiling) -> tuple[Array, int, int]:
    """[matrices, taps] in whole numbers, how many times too large those are, and the most that it magnifies."""
    (vertical, divisor_y), (horizontal, divisor_x) = (FILTER_TRANSFORMS[axis] for axis in tiling.axes)
    matrix = np.kron(vertical, horizontal)
    return matrix.astype(np.float32), divisor_y * divisor_x, int(np.abs(matrix).sum(1).max())


def _task_tiles(tiles: int, tiling: Tiling, depth: int, panels: Panels, l2_bytes: int) -> int:
    """As many as keep their transformed inputs and one panel's sums in L2."""
    budget = l2_bytes * _TILES_SHARE_OF_L2
    fitting = int(budget // (tiling.positions * 4 * (depth + panels.columns)))
    weight_bytes = tiling.matrices * 4 * depth * panels.padded_filters
    # Weights that come from memory for each task cost more than inputs that spill from L2.
    least = _MAX_TASK_TILES if weight_bytes > 4 * l2_bytes else _MIN_TASK_TILES
    least = max(least, 2 * _MIN_TASK_TILES + 1) if weight_bytes > l2_bytes else least
    return even_size(tiles, min(max(fitting, least), _MAX_TASK_TILES))


def _relative_cost(isa: InstructionSet, dtype: str) -> float:
    """Of a product of 16-bit values, beside one of floats.

    On x86 a pair takes two instructions, or one with VNNI. A core runs three of the former for two of floats.
    """
    return 1 if dtype == "float32" or isa.is_neon else 1 / 2 if isa.has_vnni else 2 / 3


def _product_cycles(work: CpuWork, groups: list[tuple[float, int]], panels: Panels) -> float:
    """For each group of taps, its rows and how many taps it has.

    Weights are prefetched, so the slower of arithmetic and memory decides, and the other adds a little.
    """
    source, vectors = work.node.input(), panels.padded_filters // work.isa.lanes
    multiply_cycles = work.target.core.multiply_cycles * _relative_cost(work.isa, source.dtype)
    tap_bytes = source.channels * panels.padded_filters * (4 if source.dtype == "float32" else 2)
    is_small = tap_bytes * sum(taps for _, taps in groups) <= _SMALL_WEIGHT_BYTES
    memory, total = tap_bytes / (_CACHE_BYTES_PER_CYCLE if is_small else _MEMORY_BYTES_PER_CYCLE), 0.0
    for rows, taps in groups:
        arithmetic = larger(rows * vectors * multiply_cycles, 4 * panels.count) * source.channels
        total += taps * (larger(arithmetic, memory) + 0.1 * smaller(arithmetic, memory))
    return total


def _depth(source: Tensor) -> int:
    """The 4-byte items in a transformed pixel."""
    return source.channels if source.dtype == "float32" else divide_up(source.channels, 2)


def _parts(source: Tensor) -> int:
    """int16 values are multiplied a byte at a time, so each tile has two rows in the product."""
    return 2 if source.dtype == "int16" else 1


def _winograd_cycles(work: CpuWork, tiling: Tiling, geometry: Geometry, panels: Panels) -> float:
    parts = _parts(work.node.input())
    tiles = parts * geometry.batch * math.prod(tiling.counts(geometry))
    vectors = divide_up(_depth(work.node.input()), work.isa.lanes) + panels.padded_filters // work.isa.lanes
    each = (_TRANSFORM_COST + _SPLITTING_COST * (parts > 1)) * work.target.core.multiply_cycles
    transforms = tiles * tiling.positions * vectors * each
    return transforms + _product_cycles(work, [(tiles * uses, count) for uses, count in tiling.uses], panels)


def _is_exact(weights: Tensor, tiling: Tiling) -> bool:
    """Whether integer weights fit 16 bits once transformed, and the sums the bits that unscaling leaves."""
    transform, divisor, gain = _filter_transform(tiling)
    most_sum = (2**31 // (divisor & -divisor) - 1) // 128
    if weights.size // weights.shape[0] * 255 > most_sum and largest_filter_sum(weights, 0) > most_sum:
        return False
    if gain * (128 + abs(weights.affine.zero_point)) < 2**15:
        return True

    def transformed(values: Array) -> Array:
        taps = values.reshape(len(values), transform.shape[1], -1).swapaxes(0, 1)
        return multiply(transform, taps.reshape(len(taps), -1), "float32")

    return largest_magnitude(weight_values(weights).derive(("transformed", tiling), transformed)) < 2**15


def _direct_advantage(work: CpuWork) -> float:
    """How many times faster a direct convolution multiplies than Winograd, which needs floats or 16-bit integers.

    Winograd saves at most three quarters, so beside a dot product of bytes it pays only if there is one of pairs too.
    """
    if arithmetic_of(work.node) == "int8" and dot_product_of(work.isa):
        return 2 * _UNTIMED_MARGIN if work.isa.has_vnni else 4
    return 2 if uses_half_precision(work) else 1


def _tilings_of(geometry: Geometry) -> list[Tiling]:
    """Those that would suit the window, the larger first."""
    y, x = geometry.y, geometry.x
    size = max(y.size, x.size)
    if y.stride != x.stride or any(
        axis.size not in (1, size) or min(axis.stride, _dilation(axis)) > 1 for axis in (y, x)
    ):
        return []
    counts = (count for count in (4, 2) if (count, size, y.stride) in FILTER_TRANSFORMS)
    return [Tiling(count if y.size > 1 else 1, count if x.size > 1 else 1, size, y.stride) for count in counts]


def choose_tiling(work: CpuWork, geometry: Geometry, panels: Panels) -> Tiling | None:
    """The fastest by the cost model, or None for a direct convolution. The thread count plays no part."""
    arithmetic = arithmetic_of(work.node)
    tilings = [tiling for tiling in _tilings_of(geometry) if tiling.kernel(arithmetic) in work.isa.kernels]
    if not tilings or work.options.winograd == "off" or not work.options.allows("winograd"):
        return None

    def usable(tilings: list[Tiling]) -> Iterator[Tiling]:
        return (each for each in tilings if arithmetic == "float32" or _is_exact(work.node.input(1), each))

    if work.options.winograd != "auto":
        return next(usable(tilings[-1:] if work.options.winograd == "f2" else tilings), None)
    geometry = geometry.hinted()
    cycles = {tiling: _winograd_cycles(work, tiling, geometry, panels) for tiling in tilings}
    rows = geometry.pixels * share_of_taps(geometry)
    direct = _product_cycles(work, [(rows, geometry.taps)], panels) / _direct_advantage(work)
    faster = sorted((tiling for tiling in tilings if cycles[tiling] < 0.97 * direct), key=cycles.__getitem__)
    default = next((tiling.name for tiling in usable(faster)), "direct")
    chosen = work.choose("algorithm", default, lambda: ["direct", *(tiling.name for tiling in usable(tilings))])
    return next((tiling for tiling in tilings if tiling.name == chosen), None)


def _odd_lines(size_bytes: int) -> int:
    """A stride of an odd number of cache lines visits every set of the cache."""
    return (divide_up(size_bytes, ALIGNMENT) // 2 * 2 + 1) * ALIGNMENT


def add_winograd(work: CpuWork, geometry: Geometry, tiling: Tiling, panels: Panels) -> None:
    node, plan = work.node, work.plan
    source, filters = node.input(), weight_values(node.input(1))
    bias = Constant.of(np.zeros(panels.filters, np.int32)) if source.dtype == "int16" else bias_values(node)
    if source.dtype == "int8":  # its kernel multiplies stored values
        rows = as_filter_sets(filters, (1, panels.filters, node.input(1).size // panels.filters))
        bias = bias_less_offset(node, rows, source.affine.zero_point)
    channels, depth, positions, parts = source.channels, _depth(source), tiling.positions, _parts(source)
    padding = np.full(channels, source.affine.zero_point if source.dtype == "int8" else 0, source.dtype)
    tiles_y, tiles_x = tiling.counts(geometry)
    tiles = geometry.batch * tiles_y * tiles_x
    task_tiles = divide_up(_task_tiles(tiles * parts, tiling, depth, panels, work.target.l2_bytes), parts)
    wanted = work.tasks_for(_winograd_cycles(work, tiling, geometry, panels))
    if panels.count == 1 or is_shared_by_rows(node, tiling.matrices * depth * 4 * panels.padded_filters):
        task_tiles = smaller(task_tiles, larger(divide_up(tiles, wanted), _MIN_TASK_TILES // 2))
    task_tiles = work.choose("task-tiles", task_tiles, lambda: sizes_near(task_tiles, tiles))
    tile_tasks = divide_up(tiles, task_tiles)
    # Each task of a split by columns transforms the same input again, so there is only one for each thread.
    task_panels = divide_up(panels.count, divide_up(smaller(wanted, work.target.threads), tile_tasks))
    column_tasks = divide_up(panels.count, task_panels)

    values_offset = round_up(task_tiles * parts * 8, ALIGNMENT)
    tile_stride = _odd_lines(depth * 4)
    values_stride = _odd_lines(task_tiles * parts * tile_stride)
    sums_offset = values_offset + positions * values_stride
    sums_stride = _odd_lines(task_tiles * parts * panels.columns * 4)
    args: dict[str, Word] = geometry.image_args() | {
        "in": plan.ref(source),
        "weights": plan.weights(transformed_filters(filters, *_filter_transform(tiling)[:2], panels)),
        "bias": plan.weights(panels.pack_bias(bias)),
        "padding": plan.weights(Constant.of(padding)),
        "epilogue": epilogue_table(work, arithmetic_of(node)),
        "channels": channels,
        "in_stride": source.pixel_stride,
        "depth": depth,
        "dilation_y": _dilation(geometry.y),
        "dilation_x": _dilation(geometry.x),
        "tiles_y": tiles_y,
        "tiles_x": tiles_x,
        "tiles": tiles,
        "task_tiles": task_tiles,
        "filters": panels.filters,
        "panel_columns": panels.columns,
        "task_columns": task_panels * panels.columns,
        "column_tasks": column_tasks,
        "has_vnni": int(work.isa.has_vnni),
        "values_offset": values_offset,
        "values_tile_stride": tile_stride,
        "values_position_stride": values_stride,
        "sums_offset": sums_offset,
        "sums_position_stride": sums_stride,
    }
    kernel = tiling.kernel(source.dtype)
    remark = f"{geometry.describe()} {describe(node)}".strip()
    work.step(
        kernel, tile_tasks * column_tasks, args, remark, sums_offset + positions * sums_stride, multiply_adds_of(node)
    )
