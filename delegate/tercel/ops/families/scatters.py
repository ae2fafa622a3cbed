"""Operators that write to the places which a tensor names."""

from __future__ import annotations

import numpy as np

from tercel.base.errors import OperandError, ShapeError
from tercel.graph.constant import Array
from tercel.graph.ir import Node, Shape
from tercel.ops.forms import CASTABLE, typed
from tercel.ops.operator import Field, Operator, Trait, define
from tercel.ops.shapes import any_negative, integers


def _scatter_shape(node: Node) -> list[Shape]:
    indices, updates, shape = node.input(0).shape, node.input(1).shape, tuple(integers(node, 2))
    if not indices or not updates or len(node.input(2).shape) != 1:
        raise ShapeError("the indices and the updates must have at least one dimension, and the shape be a vector")
    if any_negative(shape):
        raise ShapeError(f"the sizes {list(shape)} must not be negative")
    if indices[-1] > len(shape) or updates != indices[:-1] + shape[indices[-1] :]:
        raise ShapeError(f"indices {list(indices)} and updates {list(updates)} do not fit the shape {list(shape)}")
    return [shape]


def _scatter(node: Node, indices: Array, updates: Array, _shape: Array) -> Array:
    shape, rank = node.output.shape, indices.shape[-1]
    if ((indices < 0) | (indices >= shape[:rank])).any():
        raise OperandError(f"an index of SCATTER_ND is out of range for the output {list(shape)}")
    # The extra axis gives each update an index even where the model's have no coordinates.
    result = np.zeros((1, *shape), updates.dtype)
    np.add.at(result, (np.zeros(indices.shape[:-1], np.intp), *np.moveaxis(indices, -1, 0)), updates)
    return result


def one_hot_axis(node: Node) -> int:
    """The new axis, counted from the front."""
    axis, rank = node.attrs["axis"], len(node.input().shape)
    if not -1 <= axis <= rank:
        raise ShapeError(f"the axis must be between -1 and {rank}, not {axis}")
    return rank if axis == -1 else axis


def _one_hot_shape(node: Node) -> list[Shape]:
    if any(node.input(position).size != 1 for position in (1, 2, 3)):
        raise ShapeError("the depth and the values for on and off must be scalars")
    indices, axis, (depth,) = node.input().shape, one_hot_axis(node), integers(node, 1)
    if depth < 0:
        raise ShapeError(f"the depth {depth} must not be negative")
    return [(*indices[:axis], depth, *indices[axis:])]


def _one_hot(node: Node, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    is_on = indices.astype(np.int32)[..., None] == np.arange(depth.item())  # TFLite drops an int64's upper half
    return np.where(np.moveaxis(is_on, -1, one_hot_axis(node)), on.reshape(()), off.reshape(()))


define(
    Operator(
        "SCATTER_ND",
        _scatter_shape,
        _scatter,
        typed("int32, T, int32 -> T", CASTABLE),
        traits=Trait.MAY_FAIL | Trait.ON_STORED,
        shape_inputs=(2,),
    ),
    Operator(
        "ONE_HOT",
        _one_hot_shape,
        _one_hot,
        typed("int32|int64, int32, T, T -> T", CASTABLE),
        (Field("axis", "i"),),
        traits=Trait.ON_STORED,
        shape_inputs=(1,),
    ),
)
