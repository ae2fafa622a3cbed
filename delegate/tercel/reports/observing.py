"""What the delegate decided, for tools that run it in their own process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from tercel.plan.program import Program

if TYPE_CHECKING:
    from tercel.reports.profile.recording import Recording


class SubgraphReport:
    """A Program, and its timers. Its tensors have their shapes from before any resize, and names that need escaping."""

    def __init__(self, program: Program, is_nested: bool = False) -> None:
        self.nodes = program.nodes
        self.outputs = program.outputs
        self.partitions = program.partitions
        self.is_nested = is_nested  # the partition that calls the subgraph runs it
        self.plans_compiled = 0
        self.recording: Recording | None = None  # with the option enable-internal-profiling

    def withdraw(self) -> None:
        """The subgraph has turned out never to run."""
        self.nodes.clear()  # the last word on the model holds this list too
        self.outputs, self.partitions, self.is_nested = [], [], True


_observers: ContextVar[tuple[list[SubgraphReport], ...]] = ContextVar("observers", default=())
_model_name: ContextVar[str] = ContextVar("model_name", default="")


@contextmanager
def observe(model_name: str = "") -> Iterator[list[SubgraphReport]]:
    """Yields a list that gains a report for each subgraph of each interpreter that this thread constructs.

    The partitions get their plans when the interpreter allocates its tensors.
    """
    reports: list[SubgraphReport] = []
    token = _observers.set((*_observers.get(), reports))
    named = _model_name.set(model_name)
    try:
        yield reports
    finally:
        _observers.reset(token)
        _model_name.reset(named)


def is_observed() -> bool:
    return bool(_observers.get())


def observed_name() -> str:
    """A tool loads its model from bytes, but knows the file."""
    return _model_name.get()


def publish(report: SubgraphReport) -> None:
    for reports in _observers.get():
        reports.append(report)
