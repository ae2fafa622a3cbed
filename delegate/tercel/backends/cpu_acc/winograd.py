"""Winograd convolution: the filter transforms, the cost model, and the blocking for native/kernels/winograd.cc."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tercel.backends.cpu_acc.epilogue import describe, epilogue_table
from tercel.backends.cpu_acc.kernels import l2_cache_bytes
from tercel.backends.cpu_acc.panels import Panels
from tercel.backends.cpu_acc.sweep import Sweep
from tercel.backends.cpu_acc.workload import Workload, divide_up, even_size
from tercel.graph.constant import Array, Constant
from tercel.plan.builder import Word
from tercel.plan.memory import ALIGNMENT, round_up

# For each number of outputs along an axis: the filter transform in integers, and what to divide it by.
_FILTER_TRANSFORMS = {
    1: ([[1]], 1),
    2: ([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], 2),
    4: ([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]], 24),
}

_TRANSFORM_CYCLES = 3.0  # for one vector at one position of a tile, on the way in or out
_MEMORY_BYTES_PER_CYCLE = 4.0
_TILES_SHARE_OF_L2 = 0.6
_MIN_TASK_TILES = 12


class Tiling(NamedTuple):
    """The outputs of one tile."""

    height: int
    width: int

    @property
    def positions(self) -> int:
        return len(_FILTER_TRANSFORMS[self.height][0]) * len(_FILTER_TRANSFORMS[self.width][0])

    def counts(self, sweep: Sweep) -> tuple[int, int]:
        return divide_up(sweep.y.output, self.height), divide_up(sweep.x.output, self.width)


def _task_tiles(tiles: int, positions: int, channels: int, panels: Panels) -> int:
    """As many as keep their transformed inputs and one panel's sums in L2."""
    budget = l2_cache_bytes() * _TILES_SHARE_OF_L2
    fitting = int(budget // (positions * 4 * (channels + panels.columns)))
    weight_bytes = positions * 4 * channels * panels.padded_filters
    # Weights that come from memory for each task cost more than inputs that spill from L2.
    least = 64 if weight_bytes > 4 * l2_cache_bytes() else _MIN_TASK_TILES
    return even_size(tiles, min(max(fitting, least), 64))


def _product_cycles(rows: int, depth: int, panels: Panels, lanes: int) -> float:
    """Weights are prefetched, so the slower of arithmetic and memory decides, and the other adds a little."""
    vectors = panels.padded_filters // lanes
    arithmetic = max(rows * vectors / 2, 4 * panels.count) * depth
    weight_bytes = depth * panels.padded_filters * 4
    memory = weight_bytes / _MEMORY_BYTES_PER_CYCLE if weight_bytes > 16 << 10 else 0
    return max(arithmetic, memory) + 0.2 * min(arithmetic, memory)


def _winograd_cycles(tiling: Tiling, sweep: Sweep, channels: int, panels: Panels, lanes: int) -> float:
    tiles_y, tiles_x = tiling.counts(sweep)
    tiles = sweep.batch * tiles_y * tiles_x
    vectors = divide_up(channels, lanes) + panels.padded_filters // lanes
    transforms = tiles * tiling.positions * vectors * _TRANSFORM_CYCLES
    return transforms + _product_cycles(tiles, tiling.positions * channels, panels, lanes)


def choose_tiling(work: Workload, sweep: Sweep, channels: int, panels: Panels) -> Tiling | None:
    """The fastest by the cost model, or None for a direct convolution. The thread count plays no part."""
    axes = sweep.y, sweep.x
    if sweep.taps == 1 or any(axis.size not in (1, 3) or axis.stride != 1 or axis.span != axis.size for axis in axes):
        return None
    tilings = {f"f{outputs}": Tiling(*(outputs if axis.size == 3 else 1 for axis in axes)) for outputs in (2, 4)}
    if work.options.winograd != "auto":
        return tilings.get(work.options.winograd)
    cycles = {tiling: _winograd_cycles(tiling, sweep, channels, panels, work.isa.lanes) for tiling in tilings.values()}
    best = min(cycles, key=cycles.__getitem__)
    direct = _product_cycles(sweep.pixels, sweep.taps * channels, panels, work.isa.lanes)
    return best if cycles[best] < 0.95 * direct else None


def _pack(filters: Array, tiling: Tiling, panels: Panels) -> Array:
    """From [filters, height, width, channels] to [panel][position][channels][columns]."""
    (vertical, divisor_y), (horizontal, divisor_x) = (_FILTER_TRANSFORMS[outputs] for outputs in tiling)
    transform = (np.kron(vertical, horizontal) / (divisor_y * divisor_x)).astype(np.float32)
    positions, taps = transform.shape
    channels = filters.shape[-1]
    direct = panels.pack(filters.reshape(1, panels.filters, -1))[0]
    packed = np.empty(panels.padded_filters * channels * positions, np.float32)
    for first in range(0, panels.filters, panels.columns):
        begin, end = first * channels, (first + panels.columns) * channels
        target = packed[begin * positions : end * positions].reshape(positions, -1)
        np.matmul(transform, direct[begin * taps : end * taps].reshape(taps, -1), out=target)
    return packed


def _odd_lines(size_bytes: int) -> int:
    """A stride of an odd number of cache lines visits every set of the cache."""
    return round_up(size_bytes, ALIGNMENT) | ALIGNMENT


def add_winograd(work: Workload, sweep: Sweep, tiling: Tiling, panels: Panels) -> None:
    node, plan = work.node, work.plan
    source, filters = node.input(), node.input(1).constant
    assert filters is not None
    channels, positions = source.channels, tiling.positions
    tiles_y, tiles_x = tiling.counts(sweep)
    tiles = sweep.batch * tiles_y * tiles_x
    task_tiles = _task_tiles(tiles, positions, channels, panels)
    wanted = work.tasks_for(_winograd_cycles(tiling, sweep, channels, panels, work.isa.lanes))
    if tiles >= panels.filters:
        task_tiles = min(task_tiles, max(divide_up(tiles, wanted), _MIN_TASK_TILES // 2))
    tile_tasks = divide_up(tiles, task_tiles)
    # Each task of a split by columns transforms the same input again, so there is only one for each thread.
    task_panels = divide_up(panels.count, divide_up(min(wanted, work.options.number_of_threads or 1), tile_tasks))
    column_tasks = divide_up(panels.count, task_panels)

    values_offset = round_up(task_tiles * 8, ALIGNMENT)
    tile_stride = _odd_lines(channels * 4)
    values_stride = _odd_lines(task_tiles * tile_stride)
    sums_offset = values_offset + positions * values_stride
    sums_stride = _odd_lines(task_tiles * panels.columns * 4)
    args: dict[str, Word] = sweep.image_args() | {
        "in": plan.ref(source),
        "weights": plan.weights(filters.derive(("winograd", tiling, panels), lambda w: _pack(w, tiling, panels))),
        "bias": plan.weights(panels.pack_bias(node.optional(2))),
        "padding": plan.weights(Constant.of(np.zeros(channels, np.float32))),
        "epilogue": epilogue_table(work),
        "channels": channels,
        "in_stride": source.pixel_stride,
        "depth": channels,
        "tiles_y": tiles_y,
        "tiles_x": tiles_x,
        "tiles": tiles,
        "task_tiles": task_tiles,
        "filters": panels.filters,
        "panel_columns": panels.columns,
        "task_columns": task_panels * panels.columns,
        "column_tasks": column_tasks,
        "values_offset": values_offset,
        "values_tile_stride": tile_stride,
        "values_position_stride": values_stride,
        "sums_offset": sums_offset,
        "sums_position_stride": sums_stride,
    }
    kernel = f"winograd_{tiling.height}x{tiling.width}_float32"
    remark = f"{sweep.describe()} {describe(node.epilogue)}".strip()
    work.step(kernel, tile_tasks * column_tasks, args, remark, sums_offset + positions * sums_stride)
