"""Lowers the nodes that passes/fuse/layer_norm.py makes."""

from __future__ import annotations

import numpy as np

from tercel.backends.cpu_acc.epilogue import stage_args
from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up
from tercel.base.symbols import hint, larger, smaller
from tercel.graph.ir import Tensor
from tercel.passes.fuse.elementwise import stage_names
from tercel.plan.builder import Word
from tercel.plan.kernels import real
from tercel.plan.memory import Ref

_BLOCK_VALUES = 2048  # are read again from L1
_LEAST_TASK_CHANNELS = 32  # so that threads seldom write to the same line


def _per_column(work: CpuWork, values: Tensor | None, factor: float) -> Ref:
    """With a vector of padding. No values stand for ones, of which one vector serves every column."""
    lanes = work.isa.lanes
    if values is None or values.constant is None:
        return work.plan.array(np.full(lanes, factor, np.float32))
    padded = values.constant.derive(
        ("per column", factor, lanes), lambda given: np.pad(given.ravel() * np.float32(factor), (0, lanes))
    )
    return work.plan.weights(padded)


def _common_args(work: CpuWork) -> dict[str, Word]:
    node = work.node
    args: dict[str, Word] = {
        "in": work.plan.ref(node.input()),
        "out": work.plan.ref(node.output),
        "channels": node.output.channels,
        "epsilon": real(node.attrs["epsilon"]),
        "least_root": real(node.attrs["least_root"]),
        **stage_args(work, node.epilogue),
    }
    for name, values, factor in zip(("gain", "offset"), node.inputs[1:], node.attrs["factors"], strict=True):
        args[name], args[f"{name}_stride"] = _per_column(work, values, factor), int(values is not None)
    return args


def lower_layer_norm(work: CpuWork) -> None:
    node, output, columns = work.node, work.node.output, work.node.attrs["columns"]
    rows = output.size // columns
    task_rows = divide_up(rows, work.tasks_for(output.size * 4 / work.isa.lanes))
    args = _common_args(work) | {
        "rows": rows,
        "columns": columns,
        "task_rows": task_rows,
        "block_rows": smaller(divide_up(_BLOCK_VALUES, columns), work.isa.kernels["layer_norm_float32"].tile_rows),
        "centers": int(node.attrs["centers"]),
    }
    remark = " ".join(["layer" if node.attrs["centers"] else "rms", *stage_names(node.epilogue)])
    work.step("layer_norm_float32", divide_up(rows, task_rows), args, remark)


def lower_group_norm(work: CpuWork) -> None:
    node, output, lanes = work.node, work.node.output, work.isa.lanes
    pixels, groups = node.attrs["pixels"], node.attrs["groups"]
    batch, width = output.size // (pixels * output.channels), output.channels // groups
    parts = divide_up(smaller(work.tasks_for(output.size * 4 / lanes), work.target.threads), batch)
    task_channels = width * smaller(larger(divide_up(groups, parts), divide_up(_LEAST_TASK_CHANNELS, width)), groups)
    image_tasks = divide_up(output.channels, task_channels)
    args = _common_args(work) | {
        "pixels": pixels,
        "width": width,
        "task_channels": task_channels,
        "image_tasks": image_tasks,
        "block_pixels": divide_up(_BLOCK_VALUES, task_channels),
    }
    remark = " ".join([f"{hint(groups)} x {hint(width)} channels", *stage_names(node.epilogue)])
    work.step("group_norm_float32", batch * image_tasks, args, remark, 2 * 4 * (task_channels + lanes))
