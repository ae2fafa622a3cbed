"""The TFLite graph under construction. Transposes are put off until an operator needs its axes in some order."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tercel.commands.convert.converter.sizes import (
    Atom,
    Size,
    Unsupported,
    broadcast,
    is_dynamic,
    larger,
    smaller,
    typical,
)
from tercel.graph.constant import Array
from tercel.graph.ir import Node, Shape, Tensor
from tercel.tflite.schema import default_attributes

Order = tuple[int, ...]
NHWC: Order = (0, 2, 3, 1)
_FAR = 2**30  # a bound of a slice that stands for no bound


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor as ONNX sees it. Axis i of the stored `tensor` is ONNX's axis `order[i]`."""

    tensor: Tensor
    order: Order
    gate_of: "Value | None" = None  # x, if this times x is x's hard swish
    sizes: Array | None = None  # its contents, as objects, if they follow from dynamic sizes

    @classmethod
    def of(cls, array: Any) -> "Value":
        tensor = Tensor.of(np.asarray(array))
        return cls(tensor, plain_order(len(tensor.shape)))

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape[self.place(axis)] for axis in range(self.rank))

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    @property
    def is_constant(self) -> bool:
        return self.tensor.constant is not None

    @property
    def array(self) -> Array:
        return self.tensor.value.transpose([self.place(axis) for axis in range(self.rank)])

    def place(self, axis: int) -> int:
        """Where ONNX's axis, which may count from the end, is stored."""
        if not -self.rank <= axis < self.rank:
            raise Unsupported(f"the axis {axis} of a tensor of rank {self.rank}")
        return self.order.index(axis % self.rank)

    def transposed(self, permutation: Sequence[int]) -> "Value":
        return Value(self.tensor, tuple(permutation.index(axis) for axis in self.order))


def plain_order(rank: int) -> Order:
    return tuple(range(rank))


def permuted(items: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[axis] for axis in order)


def limit_rank(rank: int, limit: int = 5) -> None:
    if rank > limit:
        raise Unsupported(f"more than {limit} dimensions")


def leading_order(values: Sequence[Value]) -> Order:
    """The order in which to combine values of one rank: that of the largest which has left ONNX's layout."""
    plain = plain_order(values[0].rank)
    return max(values, key=lambda x: (not x.is_constant, x.order != plain, typical(x.tensor.size))).order


def _clamped(bound: Any) -> Any:
    return bound if isinstance(bound, Size) else max(min(bound, _FAR), -_FAR)


def _slice_length(cut: slice, size: Any) -> Any:
    if not is_dynamic([size, cut.start, cut.stop]):
        return len(range(*cut.indices(size)))
    step = cut.step or 1
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def position(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        if not isinstance(bound, Size) and abs(bound) >= _FAR:
            return high if bound > 0 else low
        return larger(bound + size, low) if bound < 0 else smaller(bound, high)

    first, last = (low, high) if step > 0 else (high, low)
    distance = (position(cut.stop, last) - position(cut.start, first)) * (1 if step > 0 else -1)
    return larger((distance + abs(step) - 1) // abs(step), 0)


def _without_ones(shape: Shape, order: Order) -> list[int]:
    return [axis for axis in order if shape[axis] != 1]


def _order_after_reshape(x: Value, shape: Shape) -> Order | None:
    """The order that `shape` has if x is reshaped as it is stored. None if axes merge that are not stored together."""
    old, new = _without_ones(x.shape, plain_order(x.rank)), _without_ones(shape, plain_order(len(shape)))
    stored = _without_ones(x.shape, x.order)
    groups: dict[int, list[int]] = {}
    while old or new:
        if not (old and new):  # dynamic sizes that only the run shows to be equal
            return None
        sources, targets = [old.pop(0)], [new.pop(0)]
        while (have := math.prod(permuted(x.shape, sources))) != (need := math.prod(permuted(shape, targets))):
            side, rest = (sources, old) if typical(have) < typical(need) else (targets, new)
            if not rest:
                return None
            side.append(rest.pop(0))
        first = stored.index(sources[0])
        if stored[first : first + len(sources)] != sources:
            return None
        groups[first] = targets
    needed = [axis for first in sorted(groups) for axis in groups[first]]
    plain = plain_order(len(shape))
    channels_last = (*plain[:1], *plain[2:], *plain[1:2])
    for order in (NHWC if len(shape) == 4 and x.order != plain_order(x.rank) else plain, plain, channels_last):
        if _without_ones(shape, order) == needed:
            return order
    return (*(axis for axis in plain if shape[axis] == 1), *needed)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.producers: dict[Tensor, Node] = {}
        self.label = ""  # the name of the tensors that are added next
        self._rearranged: dict[tuple[Tensor, Order], Tensor] = {}
        self.erf_inputs: dict[Tensor, Tensor] = {}  # by the result, which takes many operators
        self._measured: dict[Any, Tensor] = {}  # the scalar for each size, and the shape of each input
        self.input_axes: dict[str, tuple[Tensor, int]] = {}  # where each named size is read

    def add(self, op: str, inputs: Sequence[Any], shape: Sequence[int], dtype: str = "", **attrs: Any) -> Tensor:
        """Lists and Python's integers among the inputs become int32 tensors."""
        tensors = [x if isinstance(x, Tensor) else self.tensor_of(x) for x in inputs]
        if 0 in shape:
            raise Unsupported("an empty result")
        data = next((x for x in inputs if isinstance(x, Tensor)), tensors[0])
        sizes: Any = tuple(size if isinstance(size, Size) else int(size) for size in shape)
        output = Tensor(self.label, dtype or data.dtype, sizes)
        self.producers[output] = Node(op, list(tensors), [output], default_attributes(op) | attrs)
        self.nodes.append(self.producers[output])
        return output

    def tensor_of(self, numbers: Any) -> Tensor:
        """A constant, or what computes the dynamic sizes among the numbers."""
        if getattr(numbers, "dtype", object) != np.dtype(object):
            return Tensor.of(np.asarray(numbers))
        items = np.array(numbers, object)
        if not is_dynamic(items.flat):
            return Tensor.of(items.astype(np.int32))
        parts = [self._scalar(item) for item in items.flat]
        key = items.shape, *items.flat
        if key not in self._measured and items.ndim:
            packed = self.add("PACK", parts, [len(parts)], values_count=len(parts), axis=0)
            self._measured[key] = self.resized(packed, items.shape)
        return self._measured[key] if items.ndim else parts[0]

    def _scalar(self, size: Any) -> Tensor:
        if not isinstance(size, Size):
            return Tensor.of(np.array(_clamped(size), np.int32))

        def fold(op: str, operands: list[Tensor]) -> Tensor:
            return functools.reduce(lambda a, b: self.add(op, [a, b], ()), operands)

        def term(product: Sequence[Atom], factor: int) -> Tensor:
            return fold("MUL", [*map(self._atom, product), *[self._scalar(factor)] * (factor != 1 or not product)])

        if size not in self._measured:
            self._measured[size] = fold("ADD", [term(*each) for each in size.terms])
        return self._measured[size]

    def _atom(self, atom: Atom) -> Tensor:
        if atom.kind == "sum":
            return self._scalar(atom.operands[0])
        if atom not in self._measured and atom.kind == "input":
            source, axis = self.input_axes[atom.operands[0]]
            if source not in self._measured:
                self._measured[source] = self.add("SHAPE", [source], [len(source.shape)], "int32", out_type="INT32")
            cut = [self._measured[source], [axis], [axis + 1], [1]]
            self._measured[atom] = self.add("STRIDED_SLICE", cut, (), shrink_axis_mask=1)
        elif atom not in self._measured:
            self._measured[atom] = self.add(atom.kind, list(map(self._scalar, atom.operands)), ())
        return self._measured[atom]

    def of_sizes(self, sizes: Any, dtype: str) -> Value:
        """Numbers, of which some may be dynamic sizes."""
        items = np.array(sizes, object)
        if not is_dynamic(items.flat):
            return Value.of(items.astype(dtype))
        tensor = self.tensor_of(items)
        tensor = tensor if dtype == "int32" else self.add("CAST", [tensor], tensor.shape, dtype)
        return Value(tensor, plain_order(items.ndim), sizes=items)

    def map(self, op: str, x: Value, *operands: Any, **attrs: Any) -> Value:
        """An operator that keeps the shape, and does not mind the order."""
        return Value(self.add(op, [x.tensor, *operands], x.tensor.shape, **attrs), x.order)

    def stored(self, x: Value, order: Order | None = None) -> Tensor:
        """The value with its axes in this order, or else in ONNX's."""
        order = plain_order(x.rank) if order is None else order
        if x.is_constant:
            return Tensor.of(x.array.transpose(order))
        shape = permuted(x.shape, order)
        if _without_ones(x.shape, x.order) == _without_ones(x.shape, order):
            return self.resized(x.tensor, shape)
        limit_rank(x.rank, 6)
        key = (x.tensor, tuple(map(x.place, order)))
        if key not in self._rearranged:
            self._rearranged[key] = self.add("TRANSPOSE", key, shape)
        return self._rearranged[key]

    def resized(self, tensor: Tensor, shape: Shape) -> Tensor:
        """The same elements in another shape."""
        if tensor in self.producers and self.producers[tensor].op == "RESHAPE" and shape != tensor.shape:
            tensor = self.producers[tensor].input()
        return tensor if shape == tensor.shape else self.copied(tensor, shape)

    def copied(self, tensor: Tensor, shape: Shape) -> Tensor:
        left_open = [-1 if isinstance(size, Size) else size for size in shape]
        return self.add("RESHAPE", [tensor, shape if left_open.count(-1) > 1 else left_open], shape)

    def reshape(self, x: Value, shape: Shape) -> Value:
        if not is_dynamic([*shape, *x.shape]) and math.prod(shape) != x.tensor.size:
            raise Unsupported("a shape that does not hold the input's elements")
        if x.is_constant and not is_dynamic(shape):
            return Value.of(x.array.reshape(shape))
        if shape == x.shape:
            return x
        order = _order_after_reshape(x, shape)
        if order is None:
            return Value(self.resized(self.stored(x), shape), plain_order(len(shape)))
        return Value(self.resized(x.tensor, permuted(shape, order)), order)

    def aligned(self, values: Sequence[Value]) -> tuple[list[Tensor], Shape, Order]:
        """Tensors that broadcast as the values do, and the stored shape and the order of the result."""
        shape = broadcast(*(x.shape for x in values))
        limit_rank(len(shape))
        operands = [self.reshape(x, (1,) * (len(shape) - x.rank) + x.shape) for x in values]
        order = leading_order(operands)
        return [self.stored(x, order) for x in operands], permuted(shape, order), order

    def combine(self, op: str, a: Value, b: Value | Array | float, dtype: str = "") -> Value:
        """An elementwise operator that broadcasts."""
        tensors, shape, order = self.aligned([a, b if isinstance(b, Value) else Value.of(np.asarray(b, a.dtype))])
        for position, tensor in enumerate(tensors):
            if tensor.constant is not None and tensor.size == tensor.channels and tensors[1 - position].shape:
                tensors[position] = Tensor.of(tensor.value.reshape(-1))
        if op in ("ADD", "MUL") and a.is_constant:
            tensors.reverse()
        return Value(self.add(op, tensors, shape, dtype), order)

    def select(self, condition: Value, chosen: Value, other: Value) -> Value:
        tensors, shape, order = self.aligned([condition, chosen, other])
        return Value(self.add("SELECT_V2", tensors, shape, chosen.dtype), order)

    def cast(self, x: Value, dtype: str) -> Value:
        if x.is_constant:
            return Value.of(x.array.astype(dtype))
        return x if dtype == x.dtype else self.map("CAST", x, dtype=dtype)

    def pad(self, x: Value, amounts: Sequence[tuple[int, int]], fill: float = 0) -> Value:
        if all(size == 0 for amount in amounts for size in amount):
            return x
        limit_rank(x.rank)
        stored = permuted(amounts, x.order)
        shape = [size + sum(amount) for size, amount in zip(x.tensor.shape, stored, strict=True)]
        if fill == 0:
            return Value(self.add("PAD", [x.tensor, stored], shape), x.order)
        return Value(self.add("PADV2", [x.tensor, stored, np.array(fill, x.dtype)], shape), x.order)

    def slice(self, x: Value, cuts: dict[int, slice]) -> Value:
        """`cuts` holds a slice for some of ONNX's axes."""
        by_place = {x.place(axis): cut for axis, cut in cuts.items()}
        begins, ends, steps, shape, end_mask = [], [], [], [], 0
        for place, size in enumerate(x.tensor.shape):
            cut = by_place.get(place, slice(None))
            step = cut.step or 1
            shape.append(_slice_length(cut, size))
            is_far = isinstance(cut.stop, int) and cut.stop * step >= _FAR * abs(step)
            is_open = cut.stop is None or (step > 0 and cut.stop == size) or is_far
            end_mask |= int(is_open) << place
            start = cut.start if cut.start is not None else 0 if step > 0 else -1
            begins.append(_clamped(start) if is_dynamic([size, start]) else slice(start, None, step).indices(size)[0])
            ends.append(0 if is_open else _clamped(cut.stop))
            steps.append(_clamped(step))
        if end_mask == 2**x.rank - 1 and set(begins) <= {0} and set(steps) <= {1}:
            return x
        limit_rank(x.rank)
        return Value(self.add("STRIDED_SLICE", [x.tensor, begins, ends, steps], shape, end_mask=end_mask), x.order)

    def gather(self, x: Value, axis: int, indices: Array) -> Value:
        """`indices` is a vector, and none of them is negative."""
        place = x.place(axis)
        shape = (*x.tensor.shape[:place], len(indices), *x.tensor.shape[place + 1 :])
        return Value(self.add("GATHER", [x.tensor, indices.astype(np.int32)], shape, axis=place), x.order)

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        order = leading_order(parts)
        tensors, place = [self.stored(part, order) for part in parts], order.index(axis % len(order))
        columns = list(zip(*(tensor.shape for tensor in tensors), strict=True))
        shape = [min(sizes, key=lambda size: isinstance(size, Size)) for sizes in columns]
        shape[place] = sum(columns[place])
        return Value(self.add("CONCATENATION", tensors, shape, axis=place), order)

    def count_up(self, size: int) -> Value:
        """The int32 numbers from 0, below a size that may be dynamic."""
        if not isinstance(size, Size):
            return Value.of(np.arange(size, dtype=np.int32))
        return Value(self.add("RANGE", [0, size, 1], [size]), (0,))

    def expand(self, x: Value, sizes: Shape) -> Value:
        wanted = broadcast(x.shape, sizes)
        x = self.reshape(x, (1,) * (len(wanted) - x.rank) + x.shape)
        shape = permuted(wanted, x.order)
        return x if x.shape == wanted else Value(self.add("BROADCAST_TO", [x.tensor, shape], shape), x.order)
