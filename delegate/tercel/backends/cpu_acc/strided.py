"""Simplifies a copy between two strided views and lowers it to native/kernels/copy.cc."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tercel.backends.cpu_acc.workload import Workload, divide_up
from tercel.graph.constant import Array
from tercel.graph.ir import Shape, Tensor
from tercel.plan.builder import Word
from tercel.plan.memory import NULL, Ref

_BYTES_PER_CYCLE = 16


class Stride(NamedTuple):
    """One axis of a copy. Strides count elements."""

    size: int
    source: int
    target: int
    indices: Array | None = None  # the source index for each target index, if they are not the same


def dense_strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _merged(axes: Sequence[Stride]) -> list[Stride]:
    merged: list[Stride] = []
    for axis in axes:
        if axis.size == 1 and axis.indices is None:
            continue
        outer = merged[-1] if merged else None
        if (
            outer
            and outer.indices is None
            and axis.indices is None
            and (outer.source, outer.target) == (axis.size * axis.source, axis.size * axis.target)
        ):
            merged[-1] = Stride(outer.size * axis.size, axis.source, axis.target)
        else:
            merged.append(axis)
    return merged


def _arrange_transposition(axes: list[Stride]) -> bool:
    """Moves the axis that is dense in the source next to the last, if that is dense in the target."""
    if axes[-1].target != 1 or axes[-1].indices is not None:
        return False
    for position, axis in enumerate(axes[:-1]):
        if axis.source == 1 and axis.indices is None:
            axes.insert(len(axes) - 2, axes.pop(position))
            return True
    return False


def _axis_row(work: Workload, axis: Stride, item_bytes: int) -> dict[str, Word]:
    indices = NULL if axis.indices is None else work.plan.array(axis.indices.astype(np.int32))
    strides = {"in_stride": axis.source * item_bytes, "out_stride": axis.target * item_bytes}
    return {"size": axis.size, **strides, "indices": indices}


def add_copy(
    work: Workload, source: Ref, target: Ref, axes: Sequence[Stride], item_bytes: int, remark: str = ""
) -> None:
    total = math.prod(axis.size for axis in axes)
    if total == 0:
        return
    loops = _merged(axes)
    has_run = loops and loops[-1].source == loops[-1].target == 1 and loops[-1].indices is None
    run_bytes = item_bytes * (loops.pop().size if has_run else 1)
    loops = loops or [Stride(1, 0, 0)]
    transposes = run_bytes == item_bytes == 4 and _arrange_transposition(loops)
    task_size = divide_up(loops[0].size, work.tasks_for(total * item_bytes / min(run_bytes, _BYTES_PER_CYCLE)))
    args: dict[str, Word] = {
        "in": source,
        "out": target,
        "axes": work.table("copy_axis", [_axis_row(work, axis, item_bytes) for axis in loops]),
        "axis_count": len(loops),
        "run_bytes": run_bytes,
        "task_size": task_size,
        "transposes": int(transposes),
    }
    work.step("strided_copy", divide_up(loops[0].size, task_size), args, remark)


def is_dense(axes: Sequence[Stride]) -> bool:
    """Whether the copy is of one run."""
    return all(axis.source == axis.target == 1 and axis.indices is None for axis in _merged(axes))


def add_fill(work: Workload, target: Ref, outer: Sequence[Stride], length: int, value: np.generic | Tensor) -> None:
    """Writes `length` copies of the value, a number or a tensor that holds one, for each index of the outer axes."""
    if length:
        source = work.plan.ref(value) if isinstance(value, Tensor) else work.plan.array(np.array(value))
        add_copy(work, source, target, [*outer, Stride(length, 0, 1)], np.dtype(value.dtype).itemsize, "fills")
