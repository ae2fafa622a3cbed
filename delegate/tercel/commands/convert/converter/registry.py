"""The table of ONNX operators, and what the function that converts one is given."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tercel.commands.convert.converter.builder import Builder, Value
from tercel.commands.convert.converter.sizes import Unsupported
from tercel.graph.constant import Array

FLOAT = ("float32",)
NUMBERS = (*FLOAT, "int32", "int64")
ANY = (*NUMBERS, "int8", "uint8", "bool")


@dataclass(frozen=True)
class Call:
    """One node of the ONNX graph."""

    op: str
    opset: int
    inputs: list[Value | None]
    attrs: dict[str, Any]
    dtypes: list[str]  # of the outputs, as onnx infers them

    @property
    def x(self) -> Value:
        return self.input(0)

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int) -> Value:
        value = self.optional(position)
        if value is None:
            raise Unsupported(f"no input {position}")
        return value

    def array(self, position: int, name: str) -> Array:
        if not self.input(position).is_constant:
            raise Unsupported(f"{name} computed at run time")
        return self.input(position).array

    def setting(self, position: int, name: str, default: Any = None) -> Any:
        """An attribute, or the constant input that it became in a later opset, as Python's numbers or dynamic sizes."""
        if (value := self.optional(position)) is None:
            return self.attrs.get(name, default)
        return (self.array(position, name) if value.sizes is None else value.sizes).tolist()


Function = Callable[[Builder, Call], Value | Sequence[Value]]


@dataclass(frozen=True)
class Rule:
    convert: Function
    types: Collection[str]  # of the inputs that are neither constant nor sizes
    choices: dict[str, Collection[Any]]  # the values that these attributes may have


RULES: dict[str, Rule] = {}


def converts(*ops: str, types: Collection[str] = FLOAT, **choices: Collection[Any]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(ops, Rule(function, types, choices)))
        return function

    return register
