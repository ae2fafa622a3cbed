"""The choices that a lowering may leave open, how it asks for one, and who answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol, TypeVar

from tercel.base.tuples import NamedTuple
from tercel.graph.ir import Node

Value = TypeVar("Value", int, str)


class TunedChoice(NamedTuple):
    layers: str
    description: str
    changes_bits: bool = False  # it may change how floats round, and is therefore one for all thread counts


# Tuning files hold these names and their values, so neither may change its meaning.
CHOICES = {
    "algorithm": TunedChoice(
        "convolutions that Winograd can run",
        "Whether the layer runs `direct`, or with a Winograd tiling such as `winograd-4x4`.",
        changes_bits=True,
    ),
    "task-tiles": TunedChoice("Winograd convolutions", "How many tiles one task takes."),
    "block-kib": TunedChoice(
        "direct convolutions and matrix products",
        "How many KiB of weights a band of rows is multiplied by at once.",
        changes_bits=True,
    ),
    "tasks": TunedChoice("direct convolutions and matrix products", "How many tasks the threads share."),
    "band-rows": TunedChoice(
        "direct and depthwise convolutions, matrix products, and chains of layers",
        "How many rows of the output one band has.",
    ),
    "order": TunedChoice("3x3 depthwise convolutions", "Whether the window moves along `rows` or down `strips`."),
    "fold": TunedChoice(
        "convolutions and matrix products with few filters, on x86",
        "2 uses the optimization `folded-depth`, and 1 does not.",
        changes_bits=True,
    ),
    "skip-zeros": TunedChoice(
        "float 1x1 and fully connected layers whose weights are mostly zeros, on x86",
        "1 uses the optimization `sparse-weights`, and 0 does not.",
        changes_bits=True,
    ),
}


class Question(NamedTuple):
    node: Node
    target: str  # which build of the kernels runs the layer, such as an instruction set
    threads: int | None  # None if the answer must be the same for any number
    name: str  # one of CHOICES
    device: str = ""  # its name, unless it is the CPU


class Chooser(Protocol):
    def choose(self, question: Question, default: Value, alternatives: Callable[[], Iterable[Value]]) -> Value:
        """The default, or one of the alternatives."""


imposed_chooser: ContextVar[Chooser | None] = ContextVar("imposed_chooser", default=None)


@contextmanager
def answered_by(chooser: Chooser) -> Iterator[None]:
    """A delegate that is loaded within the block asks this chooser, and no tuning file."""
    token = imposed_chooser.set(chooser)
    try:
        yield
    finally:
        imposed_chooser.reset(token)
