"""Writes a block into a tensor, as a language model does with its cache."""

from __future__ import annotations

import numpy as np

from tercel.base.errors import ShapeError
from tercel.graph.constant import Array
from tercel.graph.ir import Node, Shape
from tercel.ops.families.layout import moving
from tercel.ops.operator import ON_STORED_VALUES, Trait, define

UPDATE = "DYNAMIC_UPDATE_SLICE"


def _updated_shape(node: Node) -> list[Shape]:
    whole, block, starts = (tensor.shape for tensor in node.reads())
    if len(block) != len(whole) or any(part > length for part, length in zip(block, whole, strict=True)):
        raise ShapeError(f"the update {list(block)} does not fit into {list(whole)}")
    if starts != (len(whole),):
        raise ShapeError(f"the start must be a vector of {len(whole)} indices, not {list(starts)}")
    return [whole]


def _update(node: Node, whole: Array, block: Array, starts: Array) -> Array:
    """A block that would reach outside is moved in."""
    corner, result = np.clip(starts, 0, np.subtract(whole.shape, block.shape)), whole.copy()
    result[tuple(map(slice, corner, corner + block.shape))] = block
    return result


define(moving(UPDATE, _updated_shape, _update, "T, T, int32|int64 -> T", 6, Trait.JOINS, quantized=ON_STORED_VALUES))
