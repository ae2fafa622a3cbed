"""How a lowering asks for a choice, and who answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, TypeVar

from tercel.graph.ir import Node

Value = TypeVar("Value", int, str)


class Question(NamedTuple):
    node: Node
    target: str  # what runs the layer, such as an instruction set
    threads: int | None  # None if the answer must be the same for any number
    name: str


class Chooser(Protocol):
    def choose(self, question: Question, default: Value, alternatives: Callable[[], Iterable[Value]]) -> Value:
        """The default, or one of the alternatives."""
