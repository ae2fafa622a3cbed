"""The table of one of tercel's own backends, in which no operator is claimed without saying what becomes of it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from tercel.backends.support import LayerSupport, narrowed
from tercel.base.errors import BackendError
from tercel.base.tuples import NamedTuple
from tercel.graph.ir import Node
from tercel.ops.forms import Condition, Row
from tercel.ops.operator import OPERATORS


class Lowering(NamedTuple):
    """One of the two is set."""

    add_steps: Callable[[Any], None] | None = None  # takes the backend's kind of work
    rewrite: Callable[..., None] | None = None  # the pass that puts other nodes in its place


def _rows(
    ops: str | Collection[str], lowering: Lowering, conditions: Sequence[Condition], types: Collection[str] | None
) -> list[Row]:
    names = ops.split() if isinstance(ops, str) else ops
    rows = (row for name in names for row in narrowed(OPERATORS[name].rows, conditions, types))
    return [Row(row.op, row.signature, row.types, row.conditions, row.scheme, lowering) for row in rows]


def lowered(
    ops: str | Collection[str],
    add_steps: Callable[[Any], None],
    *conditions: Condition,
    types: Collection[str] | None = None,
) -> list[Row]:
    """All forms of these operators, with T narrowed to `types` and with the backend's own conditions."""
    return _rows(ops, Lowering(add_steps=add_steps), conditions, types)


def rewritten(
    ops: str | Collection[str],
    rewrite: Callable[..., None],
    *conditions: Condition,
    types: Collection[str] | None = None,
) -> list[Row]:
    return _rows(ops, Lowering(rewrite=rewrite), conditions, types)


class LoweringTable(LayerSupport):
    def __init__(self, *groups: Iterable[Row], made_by_passes: Mapping[str, Callable[[Any], None]]) -> None:
        """`made_by_passes` has the lowerings of nodes that no model has."""
        super().__init__(row for group in groups for row in group)
        if bare := [op for op, rows in self.rows.items() if any(row.lowering is None for row in rows)]:
            raise ValueError(f"{', '.join(bare)} would be claimed with no lowering")
        steps = {row.op: row.lowering.add_steps for rows in self.rows.values() for row in rows}
        self._add_steps = {**steps, **made_by_passes}

    def add_steps(self, node: Node, work: object) -> None:
        add_steps = self._add_steps[node.op]
        if add_steps is None:
            raise BackendError(f"no pass has replaced {node.op}")
        add_steps(work)
