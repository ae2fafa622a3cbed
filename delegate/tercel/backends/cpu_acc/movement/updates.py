"""Lowers DYNAMIC_UPDATE_SLICE."""

from __future__ import annotations

import math

from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up, round_up
from tercel.base.symbols import hint, surely_equal
from tercel.ops.shapes import dense_strides
from tercel.plan.builder import Word
from tercel.plan.memory import ALIGNMENT

_BYTES_PER_CYCLE = 16
# Outputs that together fill L2 so many times outgrow the last cache too.
_STREAMED_L2_SIZES = 16


def _streams(work: CpuWork) -> bool:
    outputs = work.plan.graph.outputs
    total_bytes = sum(hint(tensor.size_bytes) for tensor in outputs)
    return work.node.output in outputs and total_bytes > _STREAMED_L2_SIZES * work.target.l2_bytes


def lower_update(work: CpuWork) -> None:
    (whole, block, starts), output, plan = work.node.reads(), work.node.output, work.plan
    outer_axes = max(len(whole.shape) - 1, 0)
    while outer_axes and surely_equal(block.shape[outer_axes], whole.shape[outer_axes]):
        outer_axes -= 1
    axes: list[dict[str, Word]] = [
        {"size": size, "last_start": length - size, "stride_bytes": stride * whole.item_bytes}
        for size, length, stride in zip(block.shape, whole.shape, dense_strides(whole.shape), strict=True)
    ]
    tasks = work.tasks_for(output.size_bytes / _BYTES_PER_CYCLE)
    task_bytes = round_up(divide_up(output.size_bytes, tasks), ALIGNMENT)
    args: dict[str, Word] = {
        "in": plan.ref(whole),
        "block": plan.ref(block),
        "starts": plan.ref(starts),
        "out": plan.ref(output),
        "axes": work.table("update_axis", axes),
        "rank": len(axes),
        "outer_axes": outer_axes,
        "run_bytes": math.prod(block.shape[outer_axes:]) * whole.item_bytes,
        "index_bytes": starts.item_bytes,
        "size_bytes": output.size_bytes,
        "task_bytes": task_bytes,
        "streams": int(_streams(work)),
    }
    if work.options.allows("updates-in-place"):
        plan.overwrite_if_spent(whole, output, [block, starts])
    work.step("update_slice", divide_up(output.size_bytes, task_bytes), args)
