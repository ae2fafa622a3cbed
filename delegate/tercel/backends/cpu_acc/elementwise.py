"""Lowers a MAP, which is any elementwise operator, to native/kernels/map.cc."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tercel.backends.cpu_acc.epilogue import describe, stage_words
from tercel.backends.cpu_acc.strided import dense_strides
from tercel.backends.cpu_acc.workload import Workload, divide_up
from tercel.graph.epilogue import Stage
from tercel.graph.ir import Node, Shape, Tensor
from tercel.passes.elementwise import is_matrix_map, swapped
from tercel.plan.builder import Word
from tercel.plan.memory import Ref

# Each stage passes over a whole block before the next begins, so a block must stay in L1.
_BLOCK_ELEMENTS = 2048


class _Axis(NamedTuple):
    size: int
    in_stride: int
    operand_stride: int


def _broadcast_strides(tensor: Tensor, shape: Shape) -> list[int]:
    own = (1,) * (len(shape) - len(tensor.shape)) + tensor.shape
    return [0 if length == 1 else stride for length, stride in zip(own, dense_strides(own), strict=True)]


def _broadcast_axes(node: Node) -> list[_Axis]:
    """The fewest axes that describe how the input and the first operand follow the output. Two at least."""
    shape, operand = node.output.shape, node.epilogue[0].operand
    assert operand is not None
    axes: list[_Axis] = []
    for axis in map(_Axis, shape, _broadcast_strides(node.input(), shape), _broadcast_strides(operand, shape)):
        if axes and axes[-1][1:] == (axis.size * axis.in_stride, axis.size * axis.operand_stride):
            axes[-1] = axis._replace(size=axes[-1].size * axis.size)
        elif axis.size > 1:
            axes.append(axis)
    return [_Axis(1, 0, 0)] * (2 - len(axes)) + axes


def _is_flat(node: Node) -> bool:
    """Whether rows and channels need not be told apart."""
    size = node.output.size
    return node.output.within is None and all(t.within is None and t.size in (1, size) for t in node.reads())


def _add_map(
    work: Workload,
    outer: list[_Axis],
    rows: int,
    columns: int,
    stages: list[list[Word]],
    args: dict[str, Word],
    remark: str,
) -> None:
    """`args` says where the input and the output lie."""
    block_columns = min(columns, _BLOCK_ELEMENTS)
    block_rows = _BLOCK_ELEMENTS // block_columns
    row_blocks, column_blocks = divide_up(rows, block_rows), divide_up(columns, block_columns)
    matrices = math.prod(axis.size for axis in outer)
    blocks = matrices * row_blocks * column_blocks
    task_blocks = divide_up(blocks, work.tasks_for(matrices * rows * columns * len(stages) * 4 / work.isa.lanes))
    args = args | {
        "stages": work.plan.table([word for stage in stages for word in stage]),
        "axes": work.table("map_axis", (axis._asdict() for axis in reversed(outer))),
        "stage_count": len(stages),
        "axis_count": len(outer),
        "rows": rows,
        "columns": columns,
        "block_rows": block_rows,
        "block_columns": block_columns,
        "row_blocks": row_blocks,
        "column_blocks": column_blocks,
        "blocks": blocks,
        "task_blocks": task_blocks,
    }
    work.step("map", divide_up(blocks, task_blocks), args, remark)


def add_stage(work: Workload, stage: Stage, source: Ref, target: Ref, size: int, out_dtype: str) -> None:
    """A step of one stage without an operand, as part of another operator's lowering."""
    in_bytes, out_bytes = np.dtype(stage.dtype).itemsize, np.dtype(out_dtype).itemsize
    args: dict[str, Word] = {"in": source, "out": target, "in_item_bytes": in_bytes, "out_item_bytes": out_bytes}
    if size:
        _add_map(work, [], 1, size, [stage_words(work, stage)], args, stage.kind)


def _lower_map(work: Workload) -> None:
    node, output = work.node, work.node.output
    outer: list[_Axis] = []
    operands = [stage.operand for stage in node.epilogue]
    if not is_matrix_map(node):
        if _broadcast_axes(node)[-1].in_stride == 0:
            node = swapped(node)  # a stage reads its input densely
        *outer, row_axis, column_axis = _broadcast_axes(node)
        rows, columns, in_stride, out_stride = row_axis.size, column_axis.size, row_axis.in_stride, column_axis.size
        strides = [(row_axis.operand_stride, column_axis.operand_stride), *[None] * (len(operands) - 1)]
    elif _is_flat(node):
        rows, columns, in_stride, out_stride = 1, output.size, 0, 0
        strides = [(0, int(operand.size > 1)) if operand else None for operand in operands]
    else:
        rows, columns = output.size // output.channels, output.channels
        in_stride, out_stride = node.input().pixel_stride, output.pixel_stride
        strides = [None] * len(operands)
    args: dict[str, Word] = {
        "in": work.plan.ref(node.input()),
        "out": work.plan.ref(output),
        "in_item_bytes": node.input().item_bytes,
        "out_item_bytes": output.item_bytes,
        "in_stride": in_stride,
        "out_stride": out_stride,
    }
    stages = [stage_words(work, stage, each) for stage, each in zip(node.epilogue, strides, strict=True)]
    _add_map(work, outer, rows, columns, stages, args, describe(node))


LOWERINGS = {"MAP": _lower_map}
