"""Lowers reductions and softmax."""

from __future__ import annotations

import itertools
import math

import numpy as np

from tercel.backends.cpu_acc.elementwise import add_stage
from tercel.backends.cpu_acc.kernels import real
from tercel.backends.cpu_acc.quantized_stages import requantizer
from tercel.backends.cpu_acc.workload import Workload, divide_up
from tercel.backends.quantization import scale_ratio
from tercel.graph.epilogue import Stage
from tercel.graph.ir import Shape
from tercel.graph.ops.reductions import reduced_axes, searched_axis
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


def _add_sum(work: Workload, target: Ref, divisor: int) -> None:
    """Sums of int8 values are int32."""
    node = work.node
    *earlier, last = _rounds(node.input().shape, reduced_axes(node))
    source, dtype = work.plan.ref(node.input()), node.input().dtype
    for outer, length, inner in earlier:
        sums = work.plan.temporary(outer * inner * 4)
        _add_round(work, f"reduce_sum_{dtype}", source, sums, (outer, length, inner), 1)
        source, dtype = sums, "int32" if dtype == "int8" else dtype
    _add_round(work, f"reduce_sum_{dtype}", source, target, last, divisor)


def _lower_mean(work: Workload) -> None:
    node, source, output = work.node, work.node.input(), work.node.output
    count = source.size // output.size
    if source.dtype == "float32":
        return _add_sum(work, work.plan.ref(output), count)
    sums = work.plan.temporary(output.size * 4)
    _add_sum(work, sums, 1)
    factor = scale_ratio(source, output) / np.float32(max(count, 1))
    numbers = (*requantizer(node, factor), -source.affine.zero_point * count)
    add_stage(work, Stage("requantize", None, numbers, "int32"), sums, work.plan.ref(output), output.size, "int8")


def _lower_search(work: Workload) -> None:
    node, source, output = work.node, work.node.input(), work.node.output
    (sizes,) = _rounds(source.shape, (searched_axis(node),))
    positions = work.plan.ref(output) if output.dtype == "int32" else work.plan.temporary(output.size * 4)
    kernel = f"{node.op.lower()}_{'uint8' if source.dtype == 'bool' else source.dtype}"
    _add_round(work, kernel, work.plan.ref(source), positions, sizes, 1)
    if output.dtype == "int64":
        add_stage(work, Stage("cast_to_int64", dtype="int32"), positions, work.plan.ref(output), output.size, "int64")


def _lower_softmax(work: Workload) -> None:
    node, source, output = work.node, work.node.input(), work.node.output
    rows, beta = output.size // output.channels, node.attrs["beta"]
    task_rows = divide_up(rows, work.tasks_for(output.size / work.isa.lanes * _EXP_CYCLES))
    args: dict[str, Word] = {
        "in": work.plan.ref(source),
        "out": work.plan.ref(output),
        "rows": rows,
        "columns": output.channels,
        "task_rows": task_rows,
        "beta": real(beta),
    }
    if source.dtype == "int8":
        powers = np.rint(np.exp(np.arange(256) * -(beta * source.affine.scale)) * 2**30).astype(np.int32)
        affine = output.affine
        args |= {"powers": work.plan.array(powers), "zero_point": affine.zero_point, "scale": real(affine.scale)}
    scratch_bytes = output.channels * 4 if source.dtype == "int8" else 0
    work.step(f"softmax_{source.dtype}", divide_up(rows, task_rows), args, scratch_bytes=scratch_bytes)


LOWERINGS = {"ARG_MAX": _lower_search, "MEAN": _lower_mean, "SOFTMAX": _lower_softmax}
