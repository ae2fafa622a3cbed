"""Tensors, nodes and graphs."""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array, Constant
from tercel.graph.types import ITEM_BYTES

Shape = tuple[int, ...]
# The attribute that holds an integer LSTM's inner tensors, which have a quantization and no contents.
INTERMEDIATES = "intermediates"


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point). Several scales mean one for each index of `axis`.

    With a `block_size`, each run of so many values along the last axis has a scale instead, and `scales` is empty.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0
    block_size: int = 0
    block_scales: Tensor | None = None  # a constant of float16 or float32, whose last axis counts a row's blocks

    def __repr__(self) -> str:
        """It shows the whole value, so that it can be part of a key."""
        if self.block_size:
            return f"Quantization(block_size={self.block_size}, block_scales={self.scale_constant.key})"
        return f"Quantization(scales={self.scales}, zero_points={self.zero_points}, axis={self.axis})"

    def __hash__(self) -> int:
        return hash((self.scales[:1], self.zero_points[:1]))  # all of them would take long

    @functools.cached_property
    def scale_constant(self) -> Constant:
        """float32: a vector, or [rows, blocks]. The scales of blocks stay in the model until they are read."""
        if self.block_scales is None:
            return Constant.of(self._scale_vector)
        stored, blocks = self.block_scales.constant, self.block_scales.channels
        assert stored is not None
        return stored.derive_unread(
            lambda: ("block scales", blocks), lambda scales: scales.astype(np.float32, copy=False).reshape(-1, blocks)
        )

    @functools.cached_property
    def _scale_vector(self) -> Array:
        return np.array(self.scales, np.float32)

    @property
    def scale_array(self) -> Array:
        return self.scale_constant.read() if self.block_size else self._scale_vector

    @property
    def largest_scale(self) -> float:
        return float(np.abs(self.scale_array).max()) if self.block_size else max(self.scales)

    @property
    def per_tensor(self) -> bool:
        return len(self.scales) == 1

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]


@dataclass(eq=False, slots=True)
class Tensor:
    """A value that nodes read or write."""

    name: str
    dtype: str  # numpy's name for the type, or TFLite's in lower case where numpy has none
    shape: Shape  # a placeholder until shapes are inferred, unless the tensor is constant
    quantization: Quantization | None = None
    constant: Constant | None = None
    index: int = -1  # in the TFLite subgraph; -1 for a tensor that a pass made
    is_variable: bool = False
    # Set when the value depends on shapes and constants only, so that it is constant once shapes are inferred.
    follows_from_shapes: bool = False
    # Set when the storage is of a kind that no backend reads, such as "sparse".
    encoding: str = ""
    # Set when the tensor is stored as some of another's channels: that tensor, and the first of them.
    within: tuple[Tensor, int] | None = None
    stored: Any = field(default=None, repr=False)  # its table, if it was read from a file

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_known(self) -> bool:
        """Whether the compiler will have its value."""
        return self.constant is not None or self.follows_from_shapes

    @property
    def is_from_data(self) -> bool:
        """Whether it holds sizes that are known only while the model runs. XNNPACK takes no reader of such."""
        return self.constant is not None and self.constant.per_shape and not self.follows_from_shapes

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def size_bytes(self) -> int:
        size = math.prod(self.shape)
        return (size + 1) // 2 if self.dtype == "int4" else size * ITEM_BYTES[self.dtype]

    @property
    def array_dtype(self) -> str:
        """The type of an array that holds its values."""
        return "int8" if self.dtype == "int4" else self.dtype

    @property
    def block_size(self) -> int:
        """0 unless it is quantized in blocks."""
        return self.quantization.block_size if self.quantization else 0

    @property
    def channels(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def pixel_stride(self) -> int:
        """The distance, in elements, between two rows of channels."""
        return self.within[0].pixel_stride if self.within else self.channels

    @property
    def value(self) -> Array:
        """The contents of a constant tensor."""
        assert self.constant is not None, f"{self.name} is not constant"
        return self.constant.read()

    @property
    def numbers(self) -> list[Any]:
        """The contents of a constant tensor, flat. Symbols stay so."""
        symbols = self.constant.symbols if self.constant else None
        return (self.value if symbols is None else symbols).ravel().tolist()

    @property
    def has_symbols(self) -> bool:
        """Whether its value is constant for each shape, but not for the plan's whole range."""
        return self.constant is not None and self.constant.symbols is not None

    @property
    def affine(self) -> Quantization:
        """The quantization of a tensor that is known to have one."""
        assert self.quantization is not None, f"{self.name} is not quantized"
        return self.quantization

    def __copy__(self) -> Tensor:
        """The default is slow enough to show when compiling for a new shape."""
        return Tensor(*_tensor_members(self))

    def like(self, shape: Shape, dtype: str | None = None) -> Tensor:
        """A new run-time tensor with this one's name and, unless the type is given, its type and quantization."""
        return Tensor(self.name, dtype or self.dtype, shape, None if dtype else self.quantization)

    @classmethod
    def of(cls, array: Array, name: str = "") -> Tensor:
        """A constant tensor."""
        return cls(name, array.dtype.name, array.shape, constant=Constant.of(array))


_tensor_members = operator.attrgetter(*(member.name for member in fields(Tensor)))


class Stage(NamedTuple):
    """A step of an epilogue, which a node applies to its result while that is in cache: "gelu", "clamp", "add"."""

    kind: str
    operand: Tensor | None = None  # the second argument of a binary function
    numbers: tuple[float, ...] = ()  # such as a clamp's bounds
    dtype: str = "float32"  # of the value so far
    table: bytes = b""  # for "look_up": the result for each stored value


@dataclass(eq=False, slots=True)
class Node:
    """One use of an operator."""

    op: str  # the schema's name, such as CONV_2D, or a custom operator's own
    inputs: list[Tensor | None]  # None for an optional input that is left out
    outputs: list[Tensor]
    attrs: dict[str, Any] = field(default_factory=dict)  # named as in the schema; enums are their names
    version: int = 1
    sources: list[int] = field(default_factory=list)  # the TFLite nodes whose work this node does
    backend: str = ""
    epilogue: list[Stage] = field(default_factory=list)  # applied to the output, in order
    plan: Any = None  # how a backend means to run a node that it made of several
    reason: str = ""  # why it has no backend, and is left to TFLite; tercel's own reasons are Refusals
    stored: Any = field(default=None, repr=False)  # its table, if it was read from a file

    @property
    def index(self) -> int:
        """In the TFLite subgraph, for a node that no pass has touched."""
        return self.sources[0]

    @property
    def only_unpacks(self) -> bool:
        """Whether it just makes one constant of another. If claimed, that happens at load and no plan mentions it."""
        return bool(self.outputs) and self.output.constant is not None

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def input(self, position: int = 0) -> Tensor:
        """An input that the operator requires."""
        tensor = self.inputs[position]
        assert tensor is not None, f"{self.op} lacks input {position}"
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def changed(self, **members: Any) -> Node:
        """A copy with some members replaced."""
        node = Node(*_node_members(self))
        for name, value in members.items():
            setattr(node, name, value)
        return node

    def reads(self) -> list[Tensor]:
        """Every tensor that the node reads, those of its epilogue included."""
        tensors = [tensor for tensor in self.inputs if tensor is not None]
        for stage in self.epilogue:
            if stage.operand is not None:
                tensors.append(stage.operand)
        return tensors


_node_members = operator.attrgetter(*(member.name for member in fields(Node)))


@dataclass(eq=False, repr=False)
class Graph:
    """A subgraph of a model, or a part of one."""

    nodes: list[Node]  # in an order in which they can run
    inputs: list[Tensor]
    outputs: list[Tensor]
    # Tensors that follow from the shapes, but count as data: each with the constant whose symbols it holds.
    tables: dict[Tensor, Tensor] = field(default_factory=dict, kw_only=True)
    # If it was read from a file: all tensors by their indices there, used or not, and its table.
    tensors: list[Tensor] = field(default_factory=list)
    stored: Any = field(default=None, repr=False)
