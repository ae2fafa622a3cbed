"""What the compiler makes of a subgraph. It is what runs, what is saved, and what the reports read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tercel.base.tuples import NamedTuple
from tercel.graph.ir import Node, Tensor
from tercel.plan.plan import Plan


class Note(NamedTuple):
    """A warning that the compiler leaves for the host to give."""

    text: str
    failed_backend: str = ""  # if it tells how a fault of that backend was worked around


class Part:
    """A partition, or a segment of one that has loops or sizes from data. Nodes go by their indices."""

    def __init__(
        self,
        stepless: Mapping[int, str],
        nodes: Sequence[int] = (),
        inputs: Sequence[Tensor] = (),
        value_inputs: Sequence[Tensor] = (),
        outputs: Sequence[Tensor] = (),
    ) -> None:
        self.stepless = dict(stepless)  # the nodes that are in no plan, each with what becomes of it
        self.nodes = tuple(sorted({*nodes, *stepless}))
        self.inputs = inputs
        self.value_inputs = value_inputs  # sizes, whose values a plan is made for
        self.outputs = outputs
        self.partition = 0  # the number of the one that it belongs to; always 0 in a subgraph that a partition calls
        self.plan: Plan | None = None  # the one compiled last


class Program(NamedTuple):
    """TFLite cuts the partitions after the claim, and tells their shapes later still, so it grows."""

    nodes: list[Node]  # in order, each with its backend or its reason; those of other delegates are left out
    outputs: list[int]
    partitions: list[Part]
    notes: list[Note]  # those that have not been given yet


def operators_among(nodes: Iterable[Node]) -> list[Node]:
    """Those that every report counts. One that only unpacks a constant is no part of an inference."""
    return [node for node in nodes if not node.only_unpacks]
