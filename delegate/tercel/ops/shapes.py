"""The pieces that shape rules are made of."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tercel.base.errors import ShapeError
from tercel.base.symbols import is_symbol, surely_equal, surely_same
from tercel.base.tuples import NamedTuple
from tercel.graph.ir import Node, Shape

Margins = tuple[tuple[int, int], ...]  # for each axis, an amount before it and one after


class Indices(NamedTuple):
    """Evenly spaced. Unlike a range, it may hold symbols."""

    start: int
    length: int
    step: int = 1

    @classmethod
    def all(cls, length: int) -> Indices:
        return cls(0, length)

    def as_slice(self) -> slice:
        stop = self.start + self.length * self.step  # if negative, it is before the first index, not from the back
        return slice(self.start, stop if stop >= 0 else None, self.step) if self.length else slice(0)


def any_negative(numbers: Iterable[int]) -> bool:
    return any(number < 0 for number in numbers)


def same_shape(node: Node) -> list[Shape]:
    return [node.input().shape]


def shape_of_rank(node: Node, position: int, rank: int, role: str) -> Shape:
    """The shape of an input that must have this rank."""
    shape = node.input(position).shape
    if len(shape) != rank:
        raise ShapeError(f"the {role} must have {rank} dimensions, but its shape is {list(shape)}")
    return shape


def check_bias(node: Node, channels: int) -> None:
    bias = node.optional(2)
    if bias is not None and bias.size != channels:
        raise ShapeError(f"the bias has {bias.size} values for {channels} output channels")


def broadcast(first: Shape, second: Shape) -> Shape:
    if surely_same(first, second):
        return first
    extra = len(first) - len(second)
    result = []
    for left, right in zip((1,) * -extra + first, (1,) * extra + second, strict=True):
        if not is_symbol(left) and left == 1:
            result.append(right)
        elif (not is_symbol(right) and right == 1) or surely_equal(left, right) or surely_equal(right, 1):
            result.append(left)
        elif left == 1:
            result.append(right)
        else:
            raise ShapeError(f"the shapes {list(first)} and {list(second)} cannot be broadcast together")
    return tuple(result)


def resolve_axis(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def integers(node: Node, position: int) -> list[int]:
    """The values of a constant input, flattened."""
    return node.input(position).numbers


def axis_input(node: Node, position: int, rank: int) -> int:
    """The axis, counted from the front, that a constant input names."""
    axes = integers(node, position)
    if len(axes) != 1:
        raise ShapeError(f"the axis must be one number, not {axes}")
    return resolve_axis(axes[0], rank)


def margins(node: Node, position: int, rank: int, role: str) -> Margins:
    """The amounts in a constant input of shape [rank, 2]."""
    amounts = integers(node, position)
    if len(amounts) != 2 * rank:
        raise ShapeError(f"the {role} must have the shape [{rank}, 2], not {list(node.input(position).shape)}")
    if any_negative(amounts):
        raise ShapeError(f"the {role} {amounts} must not be negative")
    return tuple(zip(amounts[::2], amounts[1::2], strict=True))


def dense_strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def reduced_axes(node: Node) -> tuple[int, ...]:
    """Sorted, unique and counted from the front. A scalar has none, whatever the model asks for."""
    rank = len(node.input().shape)
    return tuple(sorted({resolve_axis(axis, rank) for axis in integers(node, 1)})) if rank else ()


def reduced_count(node: Node) -> int:
    """How many values go into each of a result that is not empty."""
    return node.input().size // node.output.size
