"""TOPK_V2."""

from __future__ import annotations

import numpy as np

from tercel.base.errors import OperandError, ShapeError
from tercel.base.symbols import larger
from tercel.graph.constant import Array
from tercel.graph.ir import Node, Shape
from tercel.ops.forms import FLOAT, QUANTIZED, SIZES, typed
from tercel.ops.operator import Operator, Trait, define
from tercel.ops.shapes import integers

_MOST_INT16 = 2**15 - 1


def _shapes(node: Node) -> list[Shape]:
    shape, counts = node.input().shape, integers(node, 1)
    if not shape or len(counts) != 1:
        raise ShapeError(f"the input must have an axis and k be one number, not {list(shape)} and {counts}")
    if counts[0] > shape[-1]:
        raise ShapeError(f"k is {counts[0]}, but a row has only {shape[-1]} values")
    result = (*shape[:-1], larger(counts[0], 0))
    if node.outputs and node.outputs[1].dtype == "int16" and shape[-1] > _MOST_INT16 and 0 not in result:
        raise OperandError(f"int16 indices cannot count a row of {shape[-1]} values")
    return [result, result]


def _top_k(node: Node, x: Array, _k: Array) -> list[Array]:
    """The first of equal values comes first, and NaN last."""
    order = np.argsort(-x if x.dtype.kind == "f" else ~x, axis=-1, kind="stable")[..., : node.output.channels]
    return [np.take_along_axis(x, order, -1), order]


define(
    Operator(
        "TOPK_V2",
        _shapes,
        _top_k,
        typed("T, int16|int32 -> T, int16|int32", (*FLOAT, *QUANTIZED, "int16", *SIZES)),
        max_version=3,
        traits=Trait.PICKS,
        shape_inputs=(1,),
    )
)
