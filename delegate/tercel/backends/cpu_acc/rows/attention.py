"""Lowers the nodes that passes/fuse/attention.py makes."""

from __future__ import annotations

import itertools
import math

import numpy as np

from tercel.backends.cpu_acc.epilogue import stage_words
from tercel.backends.cpu_acc.movement.copies import Stride, merged_axes
from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up, round_up
from tercel.base.symbols import hint, larger, smaller, surely_equal
from tercel.graph.ir import Stage, Tensor
from tercel.passes.fuse.attention_views import View, Walk
from tercel.passes.fuse.elementwise import stage_names
from tercel.plan.builder import Word
from tercel.plan.kernels import real
from tercel.plan.memory import ALIGNMENT, NULL, Ref

# Queries whose scores are held at once: whole tiles on every instruction set.
_BLOCK_ROWS = 24
# Above this, K and V do not stay in L2 beside the scores, and a taller block reads them less often.
_SMALL_HEAD_VALUES = 1 << 16
# Each task packs its K and V, which takes about as long as 16 queries.
_LEAST_TASK_ROWS = 128
_MOST_UNPACKED_ROWS = 8
_SCRATCH_PARTS = ("k", "v", "scores", "sums", "runs", "flags")  # after Q
_RUN_BYTES = 24  # of the kernel's struct Run
_MOST_UNSKIPPED_KEYS = 64  # with no more, reading the mask first costs what it saves
# A mask that adds this to the softmax's input hides its key: it is far beyond what scores differ by.
_HIDING = -1e7


def _merged(axes: Walk) -> list[Stride]:
    """The innermost first."""
    return merged_axes([Stride(size, stride, stride) for size, stride in axes])[::-1]


def _walk(axes: Walk) -> list[int]:
    """The number of axes, and then the size and the stride of each. Each costs a division."""
    merged = _merged(axes)
    return [len(merged), *(word for axis in merged for word in (axis.size, axis.source))]


def _sharers(view: View) -> int:
    """How many heads in a row have the same matrix."""
    numbers, places = _merged(view.numbers), _merged(view.places)
    if numbers and surely_equal(numbers[0].source, 0):
        return numbers[0].size
    return places[0].size if len(numbers) == 1 and places and surely_equal(places[0].source, 0) else 1


def _hiding_value(stage: Stage, score: float) -> float | None:
    """What the stage's operand holds to take a score down to this one, if it can."""
    assert stage.operand is not None
    if stage.kind == "mask":
        unwanted, fill = np.frombuffer(stage.table, np.int32)[0], np.frombuffer(stage.table, np.float32)[1]
        return float(unwanted) if fill <= score else None
    if stage.kind != "add":
        return None
    is_fixed = stage.operand.constant and not stage.operand.has_symbols
    return None if is_fixed and not (stage.operand.value <= score).any() else score


def _add_visible_keys(work: CpuWork, mask: Tensor, blocks: int, hiding: float) -> Ref:
    rows = math.prod(mask.shape[:-1])
    flags = work.plan.temporary(rows * blocks)
    task_rows = divide_up(rows, work.tasks_for(mask.size / work.isa.lanes))
    args: dict[str, Word] = {"mask": work.plan.ref(mask), "out": flags, "rows": rows, "keys": mask.channels}
    args |= {"task_rows": task_rows, "hiding": real(hiding)}
    work.step(f"visible_keys_{mask.dtype}", divide_up(rows, task_rows), args)
    return flags


def _visible_keys(work: CpuWork, keys: int, blocks: int, score: float) -> tuple[Ref, View]:
    """The flags of the mask in the last stage, which all layers with that mask share."""
    stages, mask, none = work.node.attrs["stages"], work.node.inputs[-1], (NULL, View.of((1, 0)))
    may_skip = hint(keys) > _MOST_UNSKIPPED_KEYS and work.options.allows("skipped-keys")
    if not (may_skip and stages and mask and surely_equal(mask.channels, keys)):
        return none
    stage, view = stages[-1]
    if (hiding := _hiding_value(stage._replace(operand=mask), score)) is None:
        return none
    flags = work.plan.once((mask, hiding), lambda: _add_visible_keys(work, mask, blocks, hiding))
    own = View.of((*view.stack, view.rows, blocks))
    return flags, own._replace(numbers=view.numbers, row_stride=0 if surely_equal(view.rows, 1) else blocks)


def _task_rows(work: CpuWork, groups: int, rows: int, cycles: float) -> int:
    tasks = work.tasks_for(cycles)
    for_threads = divide_up(smaller(tasks, work.target.threads), groups)
    return divide_up(rows, larger(for_threads, smaller(divide_up(tasks, groups), rows // _LEAST_TASK_ROWS)))


def _block_rows(work: CpuWork, keys: int, values: int) -> int:
    if keys * values <= _SMALL_HEAD_VALUES:
        return _BLOCK_ROWS
    fitting = work.target.l2_bytes // (3 * 4 * keys) // _BLOCK_ROWS  # the scores leave most of L2 to K and V
    return min(max(fitting, 2) * _BLOCK_ROWS, work.isa.kernels["attention_float32"].tile_rows)


def lower_attention(work: CpuWork) -> None:
    node, lanes, kernel = work.node, work.isa.lanes, work.isa.kernels["attention_float32"]
    (q, k, v, out), stages = node.attrs["views"], node.attrs["stages"]
    heads, queries, depth, keys, width = math.prod(out.stack), q.rows, q.columns, k.columns, v.columns
    sharers = _sharers(k) if surely_equal(_sharers(k), _sharers(v)) else 1
    groups, rows, blocks = heads // sharers, sharers * queries, divide_up(keys, kernel.tile_columns)
    multiply_adds = heads * queries * keys * (depth + width)
    is_dense = all(surely_equal(view.row_stride, 1) or surely_equal(view.column_stride, 1) for view in (k, v))
    # Without packing, a dot product of one vector is mostly the adding up of its lanes.
    packs = hint(rows) > _MOST_UNPACKED_ROWS // (2 if hint(depth) <= lanes else 1) or not is_dense
    cycles = (multiply_adds / 2 + heads * queries * keys * 8) / lanes
    task_rows = _task_rows(work, groups, rows, cycles) if packs else rows
    block_rows = smaller(task_rows, _block_rows(work, hint(keys), hint(depth + width)))
    score_stride = round_up(keys, 2 * lanes) + 3 * lanes  # two vectors of padding, and an odd number in all
    floats = (
        block_rows * depth,
        depth * round_up(keys, lanes) * packs,
        keys * round_up(width, lanes) * packs,
        block_rows * score_stride,
        block_rows * round_up(width, lanes),
    )
    parts = (*(4 * count for count in floats), blocks * _RUN_BYTES, 2 * blocks)
    *offsets, scratch_bytes = itertools.accumulate(round_up(size, ALIGNMENT) for size in parts)
    hiding_score = _HIDING / min(node.attrs["factor"], 1)
    visible, flags = _visible_keys(work, keys, blocks, hiding_score)
    words = [
        word
        for (stage, view), operand in zip(stages, node.inputs[3:], strict=True)
        for word in stage_words(work, stage._replace(operand=operand), (view.row_stride, view.column_stride))
    ]
    views = (q, k, v, out, flags, *(view for _, view in stages))
    args: dict[str, Word] = {
        "out": work.plan.ref(node.output),
        "visible": visible,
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
        "visible_stride": flags.row_stride,
        "sharers": sharers,
        "task_rows": task_rows,
        "group_tasks": divide_up(rows, task_rows),
        "block_rows": block_rows,
        "score_stride": score_stride,
        "packs": int(packs),
        **{f"{name}_offset": offset for name, offset in zip(_SCRATCH_PARTS, offsets, strict=True)},
        "q_factor": real(node.attrs["q_factor"]),
        "factor": real(node.attrs["factor"]),
        "hiding_score": real(hiding_score),
    }
    for name, tensor, view in zip("qkv", node.inputs, views, strict=False):
        args[name] = work.plan.ref(tensor)
        args[f"{name}_row_stride"], args[f"{name}_column_stride"] = view.row_stride, view.column_stride
    sharing = [f"in {hint(groups)} groups"] * (hint(sharers) > 1)
    remark = " ".join([f"{hint(heads)} heads", *sharing, *stage_names(stage for stage, _ in stages)])
    work.step("attention_float32", groups * divide_up(rows, task_rows), args, remark, scratch_bytes, multiply_adds)
