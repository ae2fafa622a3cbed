"""The table of operators: all that is known of each, whatever backend runs it."""

from __future__ import annotations

import enum
import functools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tercel.base.tuples import NamedTuple
from tercel.graph.ir import Node, Shape, Tensor
from tercel.graph.types import STORED_RANGES
from tercel.ops.forms import Condition, Form, Row
from tercel.ops.shapes import Indices

Release = tuple[int, ...]  # LiteRT's major and minor number; empty for another runtime, or one that is not known


class Field(NamedTuple):
    """A member of the operator's parameter struct in TFLite's builtin_op_data.h.

    A kernel never sees the node's version, and so honours a member at every version. But the struct grows at the end,
    so one that TFLite 2.14 lacks may be read only where `since` or `since_litert` proves that it is there.
    """

    name: str  # as in the schema; empty for a member that only takes up room
    code: str  # for the struct module
    default: Any = 0
    names: tuple[str, ...] = ()  # of an enum's values, in the C header's order
    since: int = 1  # every runtime that accepts this version of the operator has the member
    since_litert: Release | None = None  # so has LiteRT from this release on

    def is_present(self, version: int, litert: Release) -> bool:
        return self.since <= version or (self.since_litert is not None and self.since_litert <= litert)


class Trait(enum.IntFlag):
    NONE = 0
    POINTWISE = enum.auto()  # each result depends on the inputs at its own place, whatever their shapes
    FUNCTION = enum.auto()  # it is pointwise, and one function of one value or two
    COMMUTES = enum.auto()
    SAME_SHAPES = enum.auto()  # TFLite's kernel does not broadcast its inputs
    RESCALES = enum.auto()  # a function of two quantized values that may have different scales
    MAY_FAIL = enum.auto()  # for some values, such as an integer division
    MOVES = enum.auto()  # it copies the bytes of one input, whatever they mean
    PICKS = enum.auto()  # each result is a value that it chooses from one input, or is zero
    JOINS = enum.auto()  # each result is a value from one of several inputs
    ON_STORED = enum.auto()  # it works on stored integers, whatever their zero point
    VIEW = enum.auto()  # it changes only the shape
    IDLE_AT_SAME_SHAPE = enum.auto()  # it leaves its first input as it is, if that keeps its shape and type
    READS_SHAPE = enum.auto()  # and no value of its input
    PRODUCT = enum.auto()  # of its first two inputs, in one of the schemes
    WEIGHTED = enum.auto()  # a product with filters as its second input, and a bias as its third
    CONVOLUTION = enum.auto()  # a weighted operator with a window on an image
    POOLING = enum.auto()  # the average or the maximum of a window on an image
    SLICES = enum.auto()  # its outputs are evenly spaced parts of one input
    REDUCTION = enum.auto()
    RESIZE = enum.auto()
    RECURRENT = enum.auto()  # its fused activation is that of its cell


# It takes the node and then its inputs, and gives one array, or a list to which no fused activation is applied.
Definition = Callable[..., Any]


class Quantized(NamedTuple):
    """An operator's 8-bit and 16-bit forms."""

    conditions: tuple[Condition, ...] = ()  # each takes those before it for granted
    definition: Definition | None = None  # takes the float definition first. Without one, that gets the stored values.
    fixed_output: tuple[float, int] | None = None  # the scale and the int8 zero point that TFLite requires
    int16: Definition | None = None  # takes the place of `definition` where the output is int16


ON_STORED_VALUES = Quantized()
FIXED_INT16_SCALE = 2**-15  # of the output of every operator that fixes it


class Operands(NamedTuple):
    """Positions among the inputs of a layer with weights."""

    source: int = 0
    weights: int = 1
    bias: int = 2


KNOWN_SIZES = "the inputs that decide its shape to come from constants and shapes, not from data or a declined operator"


def _known_shape_inputs(positions: tuple[int, ...]) -> Condition:
    return Condition(
        KNOWN_SIZES,
        lambda node: all(tensor is None or tensor.is_known for tensor in map(node.optional, positions)),
    )


@dataclass(eq=False, repr=False)
class Operator:
    """A row of the table."""

    name: str
    infer: Callable[[Node], list[Shape]]  # raises ShapeError where TFLite would refuse the shapes
    definition: Definition  # in numpy
    forms: Sequence[Form]
    fields: tuple[Field, ...] = ()
    max_version: int = 1  # the newest LiteRT's; a later one may stand for a member that is not listed here
    traits: Trait = Trait.NONE
    conditions: tuple[Condition, ...] = ()  # what the shape rule and the definition take for granted
    quantized: Quantized = ON_STORED_VALUES
    shape_inputs: tuple[int, ...] = ()  # the inputs whose values decide the output shapes
    table_input: int | None = None  # one of which only the rows that the indices choose are read
    blockwise_input: int | None = None  # the one that may be quantized in blocks
    filter_axis: Callable[[Node], int] | None = None  # that of the weights which has an entry for each output channel
    operands: Operands | None = None  # of a layer that would be weighted but for the order of its inputs
    multiply_adds: Callable[[Node], int] | None = None  # once the shapes are known
    parts: Callable[[Node], list[tuple[Indices, ...]]] | None = None  # what each output of a slicing takes of each axis
    # Attributes that are true on LiteRT up to a release, for what its kernel does and a later one may well not.
    quirks: tuple[tuple[str, Release], ...] = ()

    @functools.cached_property
    def rows(self) -> list[Row]:
        common = (*([_known_shape_inputs(self.shape_inputs)] if self.shape_inputs else ()), *self.conditions)
        rows = []
        for signature, types, conditions, scheme in self.forms:
            dtypes = Row("", signature, types).dtypes
            quantized = [each for each in self.quantized.conditions if dtypes & {*(each.only_for or STORED_RANGES)}]
            rows.append(Row(self.name, signature, types, (*common, *quantized, *conditions), scheme))
        return rows

    @functools.cached_property
    def _extents(self) -> list[tuple[Field, int, int]]:
        """Each named member, with its offset and its end."""
        extents, end = [], 0
        for member in self.fields:
            alignment = struct.calcsize(member.code[-1])
            offset = -(-end // alignment) * alignment
            end = offset + struct.calcsize(member.code)
            if member.name:
                extents.append((member, offset, end))
        return extents

    def params_size_bytes(self, version: int, litert: Release = ()) -> int:
        """How much of `builtin_data` may be read."""
        return max([end for member, _, end in self._extents if member.is_present(version, litert)], default=0)

    def defaults(self) -> dict[str, Any]:
        """Of the attributes that a node has on every runtime."""
        return {member.name: member.default for member, _, _ in self._extents if member.since == 1}

    def parse(self, version: int, params: bytes, litert: Release = ()) -> dict[str, Any]:
        """The attributes in `params`, which is empty for a node without `builtin_data`."""
        attrs = {member.name: member.default for member, _, _ in self._extents}
        for member, offset, _ in self._extents if params else ():
            if not member.is_present(version, litert):
                continue
            values = struct.unpack_from(member.code, params, offset)
            value = values if len(member.code) > 1 else values[0]
            if member.names:
                value = member.names[values[0]] if 0 <= values[0] < len(member.names) else f"unknown ({value})"
            attrs[member.name] = value
        return attrs | {name: True for name, last in self.quirks if litert and litert <= last}


OPERATORS: dict[str, Operator] = {}  # the families fill it as the package is imported


def define(*operators: Operator) -> None:
    OPERATORS.update({operator.name: operator for operator in operators})
    ops_with.cache_clear()


@functools.cache
def ops_with(trait: Trait) -> tuple[str, ...]:
    """The names of those that have it, or any of several."""
    return tuple(name for name, operator in OPERATORS.items() if operator.traits.value & trait.value)


def has_trait(node: Node, trait: Trait) -> bool:
    """A node that a pass has made, or an operator that the table lacks, has none."""
    return node.op in ops_with(trait)


def operands_of(op: str) -> Operands | None:
    """None unless it is a layer with weights and a bias."""
    return Operands() if op in ops_with(Trait.WEIGHTED) else OPERATORS[op].operands if op in OPERATORS else None


def filter_axis(node: Node) -> int:
    axis_of = OPERATORS[node.op].filter_axis
    assert axis_of is not None, f"{node.op} has no filters"
    return axis_of(node)


def multiply_adds_of(node: Node) -> int:
    """Of a convolution or matrix product whose shapes are known, and 0 for any other operator."""
    count = OPERATORS[node.op].multiply_adds if node.op in OPERATORS else None
    return count(node) if count else 0


def table_of(node: Node) -> Tensor | None:
    """The input of which the node reads only some rows, where the model has it or what it is dequantized from."""
    position = OPERATORS[node.op].table_input if node.op in OPERATORS else None
    table = None if position is None else node.optional(position)
    stored = table and table.constant and (table.constant.dequantizes or table).constant
    return table if stored and stored.in_model else None


def blockwise_input_of(node: Node) -> Tensor | None:
    position = OPERATORS[node.op].blockwise_input if node.op in OPERATORS else None
    return None if position is None else node.optional(position)


def fixed_output_of(op: str) -> tuple[float, int] | None:
    return OPERATORS[op].quantized.fixed_output if op in OPERATORS else None
