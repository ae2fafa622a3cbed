"""Simplifies a copy between two strided views and lowers it to native/kernels/movement/copy.cc."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up, round_up
from tercel.base.symbols import hint, is_symbol, larger, smaller, surely_same
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array
from tercel.graph.ir import Tensor
from tercel.plan.builder import Word
from tercel.plan.memory import NULL, Ref

_BYTES_PER_CYCLE = 16
_SHUFFLED_BYTES = (1, 2, 4, 8)  # the runs that the kernel transposes with vectors
_SHARE_STEP = 16  # elements; tasks do not cut a vector, or a small side of a transposition


class Stride(NamedTuple):
    """One axis of a copy. Strides count elements."""

    size: int
    source: int
    target: int
    indices: Array | None = None  # the source index for each target index, if they are not the same


_ONE_ITEM = Stride(1, 1, 1)


def _is_run(axis: Stride) -> bool:
    return surely_same((axis.source, axis.target), (1, 1)) and axis.indices is None


def merged_axes(axes: Sequence[Stride]) -> list[Stride]:
    merged: list[Stride] = []
    for axis in axes:
        size, source, target, indices = axis
        if indices is None:
            if not is_symbol(size) and size == 1:
                continue
            if merged and merged[-1].indices is None and surely_same(merged[-1][1:3], (size * source, size * target)):
                axis = Stride(merged.pop().size * size, source, target)
        merged.append(axis)
    return merged


def _arrange_transposition(axes: list[Stride], run: int) -> None:
    """Moves the axis along which runs are dense in the source next to the last, if that is dense in the target."""
    if axes and hint(axes[-1].target) == run and hint(axes[-1].source) != 0 and axes[-1].indices is None:
        for position, axis in enumerate(axes[:-1]):
            if hint(axis.source) == run and axis.indices is None:
                axes.insert(len(axes) - 2, axes.pop(position))
                return


def _share(loops: list[Stride], tasks: int) -> tuple[int, int]:
    """The axis that is cut among about so many tasks, and how many of its indices each one takes."""
    inner = [min(abs(hint(axis.source)), hint(axis.target)) < _SHARE_STEP and axis.indices is None for axis in loops]
    room = [hint(axis.size) / (_SHARE_STEP if is_inner else 1) for axis, is_inner in zip(loops, inner, strict=True)]
    position = max(range(len(loops)), key=lambda each: min(room[each], max(hint(tasks), 2)))
    size = divide_up(loops[position].size, tasks)
    return position, round_up(size, _SHARE_STEP) if inner[position] else size


def _axis_row(work: CpuWork, axis: Stride, item_bytes: int) -> dict[str, Word]:
    size, source, target, indices = axis
    table = NULL if indices is None else work.plan.array(indices.astype(np.int32))
    return {"size": size, "in_stride": source * item_bytes, "out_stride": target * item_bytes, "indices": table}


def add_copy(
    work: CpuWork, source: Ref, target: Ref, axes: Sequence[Stride], item_bytes: int, remark: str = ""
) -> None:
    total = math.prod([axis.size for axis in axes])
    if not is_symbol(total) and total == 0:
        return
    loops = merged_axes(axes)
    run = loops.pop() if loops and _is_run(loops[-1]) else _ONE_ITEM
    run_bytes = run.size * item_bytes
    if hint(run_bytes) in _SHUFFLED_BYTES:
        _arrange_transposition(loops, hint(run.size))
    loops.append(run)
    tasks = work.tasks_for(total * item_bytes / min(max(hint(run_bytes), 4), _BYTES_PER_CYCLE))
    shared_axis, task_size = _share(loops, tasks) if is_symbol(tasks) or tasks > 1 else (0, loops[0].size)
    args: dict[str, Word] = {
        "in": source,
        "out": target,
        "axes": work.table("copy_axis", [_axis_row(work, axis, item_bytes) for axis in loops]),
        "axis_count": len(loops),
        "item_bytes": item_bytes,
        "shared_axis": shared_axis,
        "task_size": task_size,
    }
    tasks = divide_up(loops[shared_axis].size, larger(task_size, 1)) * smaller(total, 1)  # some sizes leave it empty
    work.step("strided_copy", tasks, args, remark)


def is_dense(axes: Sequence[Stride]) -> bool:
    """Whether the copy is of one run."""
    return all(map(_is_run, merged_axes(axes)))


def add_fill(work: CpuWork, target: Ref, outer: Sequence[Stride], length: int, value: np.generic | Tensor) -> None:
    """Writes `length` copies of the value, a number or a tensor that holds one, for each index of the outer axes."""
    if is_symbol(length) or length:
        source = work.plan.ref(value) if isinstance(value, Tensor) else work.plan.array(np.array(value))
        add_copy(work, source, target, [*outer, Stride(length, 0, 1)], np.dtype(value.dtype).itemsize, "fills")
