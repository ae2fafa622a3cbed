"""Operators that move values without changing them."""

from __future__ import annotations

import math

from tercel.errors import ShapeError
from tercel.graph.ir import Node, Shape, Tensor
from tercel.graph.operator import Field, Operator
from tercel.graph.ops.activations import FUSED_ACTIVATION
from tercel.graph.ops.shapes import integers, resolve_axis

_RESHAPE_MAX_RANK = 8


def permutation_of(node: Node) -> tuple[int, ...]:
    """For each output axis of a TRANSPOSE, the input axis that it comes from."""
    rank = len(node.input().shape)
    given = integers(node, 1)
    permutation = tuple(axis + rank if axis < 0 else axis for axis in given)
    if sorted(permutation) != list(range(rank)):
        raise ShapeError(f"{given} is not a permutation of {rank} dimensions")
    return permutation


def paddings_of(node: Node) -> tuple[tuple[int, int], ...]:
    """What a PAD adds before and after each axis."""
    rank = len(node.input().shape)
    amounts = integers(node, 1)
    if len(amounts) != 2 * rank:
        raise ShapeError(f"the paddings must have the shape [{rank}, 2], not {list(node.input(1).shape)}")
    if min(amounts, default=0) < 0:
        raise ShapeError(f"the paddings {amounts} must not be negative")
    return tuple(zip(amounts[::2], amounts[1::2], strict=True))


def _is_shape_vector(tensor: Tensor) -> bool:
    return len(tensor.shape) == 1 and tensor.dtype == "int32"


def _requested_shape(node: Node) -> Shape:
    shape = node.optional(1)
    if shape is not None and _is_shape_vector(shape):
        return tuple(integers(node, 1))
    requested = tuple(node.attrs["new_shape"][: node.attrs.get("num_dimensions")])
    return () if requested == (0,) else requested  # old converters wrote [0] for a scalar


def _reshape(node: Node) -> list[Shape]:
    source = node.input()
    shape = requested = _requested_shape(node)
    if -1 in requested:
        axis = requested.index(-1)
        before, after = requested[:axis], requested[axis + 1 :]
        if 0 in requested:
            # The element counts say nothing when both are zero, so TFLite compares the other dimensions.
            length = math.prod(filter(None, source.shape)) // math.prod(filter(None, before + after))
        else:
            length = source.size // math.prod(before + after)
        shape = (*before, length, *after)
    if min(shape, default=0) < 0 or math.prod(shape) != source.size:
        raise ShapeError(f"cannot reshape {list(source.shape)} to {list(requested)}")
    return [shape]


def _transpose(node: Node) -> list[Shape]:
    shape = node.input().shape
    return [tuple(shape[axis] for axis in permutation_of(node))]


def _pad(node: Node) -> list[Shape]:
    padded = zip(node.input().shape, paddings_of(node), strict=True)
    return [tuple(before + length + after for length, (before, after) in padded)]


def _concatenation(node: Node) -> list[Shape]:
    first, *others = (node.input(position).shape for position in range(len(node.inputs)))
    if not first and not any(others) and node.attrs["axis"] == 0:
        return [(len(node.inputs),)]  # scalars join into a vector
    axis = resolve_axis(node.attrs["axis"], len(first))
    before, length, after = first[:axis], first[axis], first[axis + 1 :]
    for shape in others:
        if len(shape) != len(first) or shape[:axis] != before or shape[axis + 1 :] != after:
            raise ShapeError(f"cannot join {list(first)} and {list(shape)} along axis {axis}")
        length += shape[axis]
    return [(*before, length, *after)]


def stacking_axis(node: Node) -> int:
    """The axis, counted from the front, that a PACK adds to its output or an UNPACK takes from its input."""
    return resolve_axis(node.attrs["axis"], len(node.input().shape) + (node.op == "PACK"))


def _pack(node: Node) -> list[Shape]:
    first, *others = (node.input(position).shape for position in range(len(node.inputs)))
    for shape in others:
        if shape != first:
            raise ShapeError(f"cannot stack {list(first)} and {list(shape)}")
    axis = stacking_axis(node)
    return [(*first[:axis], len(node.inputs), *first[axis:])]


def _unpack(node: Node) -> list[Shape]:
    shape, axis, count = node.input().shape, stacking_axis(node), node.attrs["num"]
    if shape[axis] != count:
        raise ShapeError(f"axis {axis} of {list(shape)} does not have {count} entries to unpack")
    return [shape[:axis] + shape[axis + 1 :]] * count


def _gather_nd(node: Node) -> list[Shape]:
    source, indices = node.input(0).shape, node.input(1).shape
    if not source or not indices:
        raise ShapeError("the input and the indices must have at least one dimension")
    if indices[-1] > len(source):
        raise ShapeError(f"an index of {indices[-1]} coordinates is too long for the input {list(source)}")
    if 0 in source and 0 not in indices:
        raise ShapeError(f"cannot gather from the empty input {list(source)}")
    return [indices[:-1] + source[indices[-1] :]]


OPERATORS = (
    Operator("CONCATENATION", _concatenation, (Field("axis", "i"), FUSED_ACTIVATION), max_version=5),
    Operator("GATHER_ND", _gather_nd, max_version=5),
    Operator("PACK", _pack, (Field("values_count", "i"), Field("axis", "i")), max_version=4),
    Operator("PAD", _pad, max_version=5, shape_inputs=(1,)),
    Operator(
        "RESHAPE",
        _reshape,
        # TFLite holds the attribute as an array of fixed length and a count.
        (Field("new_shape", f"{_RESHAPE_MAX_RANK}i", ()), Field("num_dimensions", "i", _RESHAPE_MAX_RANK)),
        shape_inputs=(1,),
    ),
    Operator("TRANSPOSE", _transpose, max_version=7, shape_inputs=(1,)),
    Operator("UNPACK", _unpack, (Field("num", "i"), Field("axis", "i")), max_version=4),
)
