"""Lowers SCATTER_ND and ONE_HOT to native/kernels/movement/scatter.cc."""

from __future__ import annotations

import math

from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up
from tercel.ops.families.scatters import one_hot_axis
from tercel.plan.builder import Word


def lower_scatter(work: CpuWork) -> None:
    indices, output = work.node.input(), work.node.output
    rank = indices.channels
    args: dict[str, Word] = {
        "indices": work.plan.ref(indices),
        "updates": work.plan.ref(work.node.input(1)),
        "out": work.plan.ref(output),
        "sizes": work.plan.table(output.shape[:rank]),
        "count": math.prod(indices.shape[:-1]),
        "rank": rank,
        "slice_size": math.prod(output.shape[rank:]),
        "out_size": output.size,
    }
    work.step(f"scatter_{output.dtype.removeprefix('u')}", 1, args)  # sums wrap alike with a sign and without


def lower_one_hot(work: CpuWork) -> None:
    node, axis = work.node, one_hot_axis(work.node)
    indices, output = node.input(), node.output
    outer = math.prod(indices.shape[:axis])
    task_outer = divide_up(outer, work.tasks_for(indices.size * 2 + output.size_bytes / 16))
    args: dict[str, Word] = {
        "indices": work.plan.ref(indices),
        "on": work.plan.ref(node.input(2)),
        "off": work.plan.ref(node.input(3)),
        "out": work.plan.ref(output),
        "outer": outer,
        "depth": output.shape[axis],
        "inner": math.prod(indices.shape[axis:]),
        "index_bytes": indices.item_bytes,
        "task_outer": task_outer,
    }
    work.step(f"one_hot_{8 * output.item_bytes}", divide_up(outer, task_outer), args)
