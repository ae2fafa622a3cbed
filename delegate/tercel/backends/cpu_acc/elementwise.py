"""Lowers a MAP, which is any elementwise operator, to native/kernels/elementwise/map.cc."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tercel.backends.cpu_acc.epilogue import stage_words
from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up
from tercel.base.symbols import hint, hints, smaller, surely_equal, surely_same
from tercel.base.tuples import NamedTuple
from tercel.graph.ir import Shape, Stage, Tensor
from tercel.passes.fuse.elementwise import can_swap, describe, swapped
from tercel.plan.builder import Word
from tercel.plan.memory import NULL, Ref

# Each stage passes over a whole block before the next begins, so a block must stay in L1.
_BLOCK_ELEMENTS = 2048
# Rows of fewer vectors than this are joined, if there are at least so many of them.
_SHORT_ROW_VECTORS, _JOINED_ROWS = 4, 16
_SPREAD_SLACK_BYTES = 64
# A block costs as much as this many elements, so a longer axis gives the rows instead.
_TINY_MATRIX = 128


class _View(NamedTuple):
    """A tensor, with a stride in elements for each axis of the output."""

    data: Ref
    item_bytes: int
    strides: Sequence[int]


def _view(work: CpuWork, tensor: Tensor | None, shape: Shape) -> _View:
    strides = [0] * len(shape)
    if tensor is None:
        return _View(NULL, 0, strides)
    # In a MAP that was moved ahead of a RESHAPE, an operand has its pixels in another shape than the output's.
    has_every_pixel = surely_equal(tensor.size, math.prod(shape[:-1]) * tensor.channels)
    own, stride = ((*shape[:-1], tensor.channels) if has_every_pixel else tensor.shape), 1
    own = own[len(own) - min(len(own), len(shape)) :]
    for axis in range(-1, -len(own) - 1, -1):
        strides[axis] = 0 if surely_equal(own[axis], 1) else stride
        stride *= tensor.pixel_stride if axis == -1 and tensor.within else own[axis]
    return _View(work.plan.ref(tensor), tensor.item_bytes, strides)


def _merged(shape: Shape, views: list[_View]) -> tuple[Shape, list[_View]]:
    """The same walk with the fewest axes, but two at least, of which the last is dense or repeats."""
    sizes: list[int] = []
    axes: list[tuple[int, ...]] = []
    for size, strides in zip(shape, zip(*(view.strides for view in views), strict=True), strict=True):
        if surely_equal(size, 1):
            continue
        if axes and surely_same(axes[-1], [size * stride for stride in strides]):
            sizes[-1], axes[-1] = sizes[-1] * size, strides
        else:
            sizes.append(size)
            axes.append(strides)
    if not axes or any(stride > 1 for stride in axes[-1]):
        sizes, axes = [*sizes, 1], [*axes, (1,) * len(views)]
    if len(axes) == 1:
        sizes, axes = [1, *sizes], [(0,) * len(views), *axes]
    present = hints(sizes)
    longest = present.index(max(present[:-1]))
    if present[-2] < _JOINED_ROWS <= present[longest] and present[-2] * present[-1] <= _TINY_MATRIX:
        sizes[longest], sizes[-2], axes[longest], axes[-2] = sizes[-2], sizes[longest], axes[-2], axes[longest]
    each_view = zip(views, zip(*axes, strict=True), strict=True)
    return tuple(sizes), [_View(view.data, view.item_bytes, strides) for view, strides in each_view]


def _view_rows(work: CpuWork, views: list[_View], joins_rows: bool) -> tuple[list[dict[str, Word]], int]:
    """The MapViews, and the scratch bytes that they need."""
    rows, scratch_bytes = [], 0
    for position, (data, item_bytes, (*outer, row_stride, column_stride)) in enumerate(views):
        row: dict[str, Word] = {
            "data": data,
            "item_bytes": item_bytes,
            "row_stride": row_stride,
            "column_stride": column_stride,
        }
        if outer:
            row["axis_strides"] = work.plan.table(outer[::-1])
        # A stage reads its input densely, but takes one value for a whole row of its operand.
        if (position == 1 and column_stride == 0) or (joins_rows and bool(row_stride) != bool(column_stride)):
            row |= {"spreads": 1, "spreads_once": int(not row_stride and not any(outer))}
            row["scratch_offset"] = scratch_bytes
            scratch_bytes += _BLOCK_ELEMENTS * item_bytes + _SPREAD_SLACK_BYTES
        rows.append(row)
    return rows, scratch_bytes


def _add_map(work: CpuWork, shape: Shape, views: list[_View], stages: Sequence[Stage], remark: str) -> None:
    """`views` are the output's, the input's and one for each stage, with merged axes."""
    *outer, rows, columns = shape
    short = _SHORT_ROW_VECTORS * work.isa.lanes
    joins_rows = hint(rows) >= _JOINED_ROWS and hint(columns) < short and surely_equal(views[0].strides[-2], columns)
    joins_rows = joins_rows and columns < short  # the kernel relies on it
    block_columns = smaller(columns, _BLOCK_ELEMENTS)
    block_rows = _BLOCK_ELEMENTS // block_columns
    block_rows = smaller(rows, block_rows - block_rows % _JOINED_ROWS if joins_rows else block_rows)
    row_blocks, column_blocks = divide_up(rows, block_rows), divide_up(columns, block_columns)
    blocks = math.prod(outer) * row_blocks * column_blocks
    task_blocks = divide_up(blocks, work.tasks_for(math.prod(shape) * len(stages) * 4 / work.isa.lanes))
    view_rows, scratch_bytes = _view_rows(work, views, joins_rows)
    words = [word for stage in stages for word in stage_words(work, stage._replace(operand=None))]
    args: dict[str, Word] = {
        "views": work.table("map_view", view_rows),
        "stages": work.plan.table(words),
        "axis_sizes": work.plan.table(outer[::-1]),
        "stage_count": len(stages),
        "rows": rows,
        "columns": columns,
        "block_rows": block_rows,
        "block_columns": block_columns,
        "row_blocks": row_blocks,
        "column_blocks": column_blocks,
        "blocks": blocks,
        "task_blocks": task_blocks,
    }
    work.step("map", divide_up(blocks, task_blocks), args, remark, scratch_bytes)


def add_stage(work: CpuWork, stage: Stage, source: Ref, target: Ref, size: int, out_dtype: str) -> None:
    """A step of one stage, as part of another operator's lowering. An operand must be a single value."""
    if size:
        views = [
            _View(target, np.dtype(out_dtype).itemsize, (0, 1)),
            _View(source, np.dtype(stage.dtype).itemsize, (0, 1)),
            _View(work.plan.ref(stage.operand), stage.operand.item_bytes if stage.operand else 0, (0, 0)),
        ]
        _add_map(work, (1, size), views, [stage], stage.kind)


def lower_map(work: CpuWork) -> None:
    node, shape = work.node, work.node.output.shape
    tensors = (node.output, node.input(), *(stage.operand for stage in node.epilogue))
    shape, views = _merged(shape, [_view(work, tensor, shape) for tensor in tensors])
    if can_swap(node) and views[1].strides[-1] < views[2].strides[-1]:
        node, views[1], views[2] = swapped(node), views[2], views[1]  # which saves spreading the input
    _add_map(work, shape, views, node.epilogue, describe(node))
