"""The forms of an operator: which types it takes, on which conditions, and what is said when a node has none."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tercel.base.tuples import NamedTuple
from tercel.graph.ir import Node

if TYPE_CHECKING:
    from tercel.numerics.schemes import Scheme

# The groups of types that forms are written in.
FLOAT = ("float32",)
INT8 = ("int8",)
QUANTIZED = ("int8", "uint8")
INT16 = ("int16",)  # a form that computes in it has it alone as T, which is how a backend tells those forms apart
COMPLEX = ("complex64",)
SIZES = ("int32", "int64")
CASTABLE = (*FLOAT, *QUANTIZED, *SIZES, "bool")
FIXED_SIZE = (*CASTABLE, "float16", "float64", "int16", "uint16", "uint32", "uint64", *COMPLEX)


class Refusal(str):
    """Why a node is not taken. It is its own text, which is all that a plug-in need give."""

    rule: str  # what kind of reason it is, such as "types" or "condition"
    remedy: str  # what the user can do to get the node claimed

    def __new__(cls, text: str, rule: str = "backend", remedy: str = "") -> Refusal:
        refusal = super().__new__(cls, text)
        refusal.rule = rule
        refusal.remedy = remedy or "express it with the operators that tercel supports (docs/operators.md)"
        return refusal

    @classmethod
    def of(cls, text: str) -> Refusal:
        return text if isinstance(text, Refusal) else cls(text or "the backend gives no reason")


@dataclass(frozen=True)
class Condition:
    """Shapes are placeholders when support is decided: look only at types, attributes and constants."""

    text: str  # completes "needs ...", as in "constant weights"
    holds: Callable[[Node], bool]
    before_types: bool = False  # it holds or fails for any inputs, and so explains types that no row accepts
    only_for: tuple[str, ...] = ()  # it holds for a node that has none of these types, so other rows leave it out

    def refusal(self) -> Refusal:
        return Refusal(f"needs {self.text}", "condition", f"convert the model so that it has {self.text}")


_PUNCTUATION = str.maketrans(",|?.->", "      ")


@dataclass(frozen=True)
class Row:
    """One accepted form of an operator.

    `signature` reads "T, int32|int64, T? -> T". T is one of `types`, the same throughout. A question mark
    marks an optional tensor, "T..." stands for one or more, and "any" for a tensor of any type.
    """

    op: str
    signature: str
    types: tuple[str, ...] = ("float32",)
    conditions: tuple[Condition, ...] = ()
    scheme: Scheme | None = None  # of an operator with weights
    lowering: Any = None  # in the table of one of tercel's own backends: what it does with such a node

    @property
    def dtypes(self) -> set[str]:
        """All that its tensors may have."""
        return {*self.types, *self.signature.translate(_PUNCTUATION).split()} - {"T"}


_Types = tuple[str | None, ...]  # None for a tensor that is left out


def _matches(patterns: list[str], types: _Types) -> bool:
    if patterns and patterns[-1].endswith("..."):
        patterns = patterns[:-1] + [patterns[-1][:-3]] * max(1, len(types) - len(patterns) + 1)
    if len(types) > len(patterns):
        return False
    padded = [*types, *[None] * (len(patterns) - len(types))]
    return all(
        pattern.endswith("?") if dtype is None else pattern == "any" or dtype in pattern.rstrip("?").split("|")
        for pattern, dtype in zip(patterns, padded, strict=True)
    )


@functools.lru_cache(maxsize=1024)
def accepts_types(signature: str, choices: tuple[str, ...], input_types: _Types, output_types: _Types) -> bool:
    for dtype in choices:
        inputs, outputs = (side.split(", ") for side in signature.replace("T", dtype).split(" -> "))
        if _matches(inputs, input_types) and _matches(outputs, output_types):
            return True
    return False


class Form(NamedTuple):
    """A row, before its operator has added its name and conditions."""

    signature: str
    types: tuple[str, ...]
    conditions: tuple[Condition, ...] = ()
    scheme: Scheme | None = None


def typed(signature: str, *groups: tuple[str, ...]) -> tuple[Form, ...]:
    """Each group of types has a form, so that the conditions of quantized ones stand beside those only."""
    return tuple(Form(signature, types) for types in groups)
