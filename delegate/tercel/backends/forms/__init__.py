"""Every form of every operator that tercel defines. CpuRef takes them all, and another backend those that it names."""

from __future__ import annotations

from collections.abc import Collection

from tercel.backends.forms import elementwise, layers, layout, recurrent
from tercel.backends.support import Condition, Row

_ROWS = [row for family in (elementwise, layers, layout, recurrent) for row in family.ROWS]


def forms(
    ops: Collection[str] | None = None, *conditions: Condition, types: Collection[str] | None = None
) -> list[Row]:
    """The rows of these operators, or of all, with T narrowed to these types and with a backend's conditions added."""
    if ops is None and types is None and not conditions:
        return list(_ROWS)
    rows = []
    for form in (form for form in _ROWS if ops is None or form.op in ops):
        kept = tuple(dtype for dtype in form.types if types is None or dtype in types)
        if kept:
            rows.append(Row(form.op, form.signature, kept, (*form.conditions, *conditions)))
    return rows
