"""Reductions over axes."""

from __future__ import annotations

from tercel.graph.ir import Node, Shape
from tercel.graph.operator import Field, Operator
from tercel.graph.ops.shapes import integers, resolve_axis


def reduced_axes(node: Node) -> tuple[int, ...]:
    """Sorted, unique and counted from the front. A scalar has none, whatever the model asks for."""
    rank = len(node.input().shape)
    return tuple(sorted({resolve_axis(axis, rank) for axis in integers(node, 1)})) if rank else ()


def _reduce(node: Node) -> list[Shape]:
    axes = reduced_axes(node)
    lengths = enumerate(node.input().shape)
    if node.attrs["keep_dims"]:
        return [tuple(1 if axis in axes else length for axis, length in lengths)]
    return [tuple(length for axis, length in lengths if axis not in axes)]


OPERATORS = (Operator("MEAN", _reduce, (Field("keep_dims", "?", False),), max_version=3, shape_inputs=(1,)),)
