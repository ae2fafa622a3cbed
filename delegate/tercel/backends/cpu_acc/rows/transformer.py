"""Lowers the nodes that passes/fuse/attention.py makes."""

from __future__ import annotations

import itertools
import math

from tercel.backends.cpu_acc.epilogue import stage_words
from tercel.backends.cpu_acc.movement.copies import Stride, merged_axes
from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up, round_up
from tercel.base.symbols import hint, larger, smaller
from tercel.passes.fuse.attention import Walk
from tercel.passes.fuse.elementwise import stage_names
from tercel.plan.builder import Word
from tercel.plan.kernels import real
from tercel.plan.memory import ALIGNMENT

# Queries whose scores are held at once: whole tiles on every instruction set.
_BLOCK_ROWS = 24
# Above this, K and V do not stay in L2 beside the scores, and a taller block reads them less often.
_SMALL_HEAD_VALUES = 1 << 16
# Each task packs its head's K and V, which takes about as long as 16 queries.
_LEAST_TASK_ROWS = 128


def _walk(axes: Walk) -> list[int]:
    """The number of axes, and then the size and the stride of each, the innermost first. Each costs a division."""
    merged = merged_axes([Stride(size, stride, stride) for size, stride in axes])
    return [len(merged), *(word for axis in reversed(merged) for word in (axis.size, axis.source))]


def lower_attention(work: CpuWork) -> None:
    node, lanes = work.node, work.isa.lanes
    (q, k, v, out), stages = node.attrs["views"], node.attrs["stages"]
    heads, queries, depth, keys, width = math.prod(out.stack), q.rows, q.columns, k.columns, v.columns
    multiply_adds = heads * queries * keys * (depth + width)
    tasks = work.tasks_for((multiply_adds / 2 + heads * queries * keys * 8) / lanes)
    for_threads = divide_up(smaller(tasks, work.target.threads), heads)
    task_rows = divide_up(queries, larger(for_threads, smaller(divide_up(tasks, heads), queries // _LEAST_TASK_ROWS)))
    is_small = hint(keys * (depth + width)) <= _SMALL_HEAD_VALUES
    block_rows = smaller(task_rows, _BLOCK_ROWS if is_small else work.isa.kernels["attention_float32"].tile_rows)
    score_stride = round_up(keys, 2 * lanes) + 3 * lanes  # two vectors of padding, and an odd number in all
    parts = (
        block_rows * depth,
        depth * round_up(keys, lanes),
        keys * round_up(width, lanes),
        block_rows * score_stride,
        block_rows * width,
    )
    *offsets, scratch_bytes = itertools.accumulate(round_up(4 * values, ALIGNMENT) for values in parts)
    words = [
        word
        for (stage, view), operand in zip(stages, node.inputs[3:], strict=True)
        for word in stage_words(work, stage._replace(operand=operand), (view.row_stride, view.column_stride))
    ]
    views = (q, k, v, out, *(view for _, view in stages))
    args: dict[str, Word] = {
        "out": work.plan.ref(node.output),
        "walks": work.plan.table(
            [word for view in views for each in (view.numbers, view.places) for word in _walk(each)]
        ),
        "stages": work.plan.table(words),
        "stage_count": len(stages),
        "queries": queries,
        "depth": depth,
        "keys": keys,
        "width": width,
        "out_stride": out.row_stride,
        "task_rows": task_rows,
        "head_tasks": divide_up(queries, task_rows),
        "block_rows": block_rows,
        "score_stride": score_stride,
        **dict(zip(("k_offset", "v_offset", "scores_offset", "sums_offset"), offsets, strict=True)),
        "factor": real(node.attrs["factor"]),
    }
    for name, tensor, view in zip("qkv", node.inputs, views, strict=False):
        args[name] = work.plan.ref(tensor)
        args[f"{name}_row_stride"], args[f"{name}_column_stride"] = view.row_stride, view.column_stride
    remark = " ".join([f"{hint(heads)} heads", *stage_names(stage for stage, _ in stages)])
    work.step("attention_float32", heads * divide_up(queries, task_rows), args, remark, scratch_bytes, multiply_adds)
