"""Lowers a MAP, which is any elementwise operator, to native/kernels/map.cc."""

from __future__ import annotations

import math
from typing import NamedTuple

from tercel.backends.cpu_acc.epilogue import describe, stage_words
from tercel.backends.cpu_acc.strided import dense_strides
from tercel.backends.cpu_acc.workload import Workload, divide_up
from tercel.graph.ir import Node, Shape, Tensor
from tercel.passes.elementwise import is_matrix_map, operand_strides, swapped
from tercel.plan.builder import Word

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
    rows: _Axis,
    columns: int,
    out_stride: int,
    strides: list[tuple[int, int] | None],
) -> None:
    node, plan = work.node, work.plan
    source, output = node.input(), node.output
    stages = zip(node.epilogue, strides, strict=True)
    block_columns = min(columns, _BLOCK_ELEMENTS)
    block_rows = _BLOCK_ELEMENTS // block_columns
    row_blocks, column_blocks = divide_up(rows.size, block_rows), divide_up(columns, block_columns)
    blocks = math.prod(axis.size for axis in outer) * row_blocks * column_blocks
    task_blocks = divide_up(blocks, work.tasks_for(output.size * len(strides) * 4 / work.isa.lanes))
    args: dict[str, Word] = {
        "in": plan.ref(source),
        "out": plan.ref(output),
        "stages": plan.table([word for stage, each in stages for word in stage_words(work, stage, source.dtype, each)]),
        "axes": work.table("map_axis", (axis._asdict() for axis in reversed(outer))),
        "stage_count": len(strides),
        "axis_count": len(outer),
        "in_item_bytes": source.item_bytes,
        "out_item_bytes": output.item_bytes,
        "rows": rows.size,
        "columns": columns,
        "in_stride": rows.in_stride,
        "out_stride": out_stride,
        "block_rows": block_rows,
        "block_columns": block_columns,
        "row_blocks": row_blocks,
        "column_blocks": column_blocks,
        "blocks": blocks,
        "task_blocks": task_blocks,
    }
    work.step("map", divide_up(blocks, task_blocks), args, describe(node.epilogue))


def _lower_map(work: Workload) -> None:
    node, output = work.node, work.node.output
    operands = [stage.operand for stage in node.epilogue]
    if not is_matrix_map(node):
        if _broadcast_axes(node)[-1].in_stride == 0:
            node = work.node = swapped(node)  # a stage reads its input densely
        *outer, rows, columns = _broadcast_axes(node)
        first = rows.operand_stride, columns.operand_stride
        _add_map(work, outer, rows, columns.size, columns.size, [first, *[None] * (len(operands) - 1)])
    elif _is_flat(node):
        _add_map(work, [], _Axis(1, 0, 0), output.size, 0, [(0, int(t.size > 1)) if t else None for t in operands])
    else:
        rows = _Axis(output.size // output.channels, node.input().pixel_stride, 0)
        strides = [operand_strides(t, output) if t else None for t in operands]
        _add_map(work, [], rows, output.channels, output.pixel_stride, strides)


LOWERINGS = {"MAP": _lower_map}
