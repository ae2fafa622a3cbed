"""Lowers reductions and softmax."""

from __future__ import annotations

import itertools
import math

from tercel.backends.cpu_acc.kernels import real
from tercel.backends.cpu_acc.workload import Workload, divide_up
from tercel.graph.ir import Shape
from tercel.graph.ops.reductions import reduced_axes
from tercel.plan.builder import Word
from tercel.plan.memory import Ref, round_up

_EXP_CYCLES = 12  # for one vector


def _rounds(shape: Shape, axes: tuple[int, ...]) -> list[tuple[int, int, int]]:
    """[outer, length, inner] for each run of neighbouring axes that is reduced, the outermost first."""
    lengths = [(axis in axes, length) for axis, length in enumerate(shape) if length != 1]
    runs = [
        (is_reduced, math.prod(n for _, n in run)) for is_reduced, run in itertools.groupby(lengths, lambda x: x[0])
    ]
    rounds, outer = [], 1
    for position, (is_reduced, length) in enumerate(runs):
        if is_reduced:
            rounds.append((outer, length, math.prod(n for _, n in runs[position + 1 :])))
        else:
            outer *= length
    return rounds or [(1, 1, outer)]


def _add_round(
    work: Workload, kernel: str, source: Ref, target: Ref, sizes: tuple[int, int, int], divisor: int
) -> None:
    outer, length, inner = sizes
    if outer * inner == 0:
        return
    tasks = work.tasks_for(outer * length * inner / work.isa.lanes)
    task_outer = divide_up(outer, tasks)
    task_inner = round_up(divide_up(inner, divide_up(tasks, outer)), 4 * work.isa.lanes)
    inner_tasks = divide_up(inner, task_inner)
    args: dict[str, Word] = {
        "in": source,
        "out": target,
        "outer": outer,
        "length": length,
        "inner": inner,
        "task_outer": task_outer,
        "task_inner": task_inner,
        "inner_tasks": inner_tasks,
        "divisor": real(divisor),
    }
    work.step(kernel, divide_up(outer, task_outer) * inner_tasks, args)


def _lower_mean(work: Workload) -> None:
    node, plan = work.node, work.plan
    *earlier, last = _rounds(node.input().shape, reduced_axes(node))
    source = plan.ref(node.input())
    for outer, length, inner in earlier:
        sums = plan.temporary(outer * inner * 4)
        _add_round(work, "reduce_sum_float32", source, sums, (outer, length, inner), 1)
        source = sums
    count = node.input().size // node.output.size
    _add_round(work, "reduce_sum_float32", source, plan.ref(node.output), last, count)


def _lower_softmax(work: Workload) -> None:
    node, output = work.node, work.node.output
    rows = output.size // output.channels
    task_rows = divide_up(rows, work.tasks_for(output.size / work.isa.lanes * _EXP_CYCLES))
    args: dict[str, Word] = {
        "in": work.plan.ref(node.input()),
        "out": work.plan.ref(output),
        "rows": rows,
        "columns": output.channels,
        "task_rows": task_rows,
        "beta": real(node.attrs["beta"]),
    }
    work.step("softmax_float32", divide_up(rows, task_rows), args)


LOWERINGS = {"MEAN": _lower_mean, "SOFTMAX": _lower_softmax}
