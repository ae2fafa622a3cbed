"""Lowers the nodes that passes/fuse/rotary.py makes."""

from __future__ import annotations

import math

from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up
from tercel.base.symbols import surely_equal
from tercel.ops.shapes import dense_strides
from tercel.plan.builder import Word


def lower_rotary(work: CpuWork) -> None:
    node, (source, cosines, sines) = work.node, work.node.reads()
    *sizes, width = node.output.shape
    table = (*[1] * len(sizes), *cosines.shape)[-len(sizes) - 1 :]
    steps = [0 if surely_equal(size, 1) else stride for size, stride in zip(table, dense_strides(table), strict=True)]
    axes: list[dict[str, Word]] = [
        {"size": size, "in_stride": stride, "table_stride": step}
        for size, stride, step in zip(sizes, node.attrs["strides"], steps, strict=False)
        if not surely_equal(size, 1)
    ]
    rows = math.prod(sizes)
    task_rows = divide_up(rows, work.tasks_for(2 * node.output.size / work.isa.lanes))
    args: dict[str, Word] = {
        "in": work.plan.ref(source),
        "cosines": work.plan.ref(cosines),
        "sines": work.plan.ref(sines),
        "out": work.plan.ref(node.output),
        "axes": work.table("rotary_axis", axes[::-1] or [{"size": 1}]),
        "rows": rows,
        "half": width // 2,
        "table_step": cosines.channels - width // 2,
        "task_rows": task_rows,
    }
    work.step("rotary_float32", divide_up(rows, task_rows), args)
