"""CpuRef's LayerSupport table and lowering."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tercel.backends.base import Backend
from tercel.backends.forms import forms
from tercel.backends.support import LayerSupport
from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.plan.builder import PlanBuilder


def evaluate(node: Node, inputs: Sequence[Array | None]) -> list[Array]:
    """See `definitions.evaluate`. Many models need no definition, so they are not imported until here."""
    from tercel.backends.cpu_ref import definitions

    return definitions.evaluate(node, inputs)


class CpuRef(Backend):
    name = "CpuRef"
    summary = "numpy definitions, for checking; runs only when named"
    support = LayerSupport(forms())

    def lower(self, node: Node, plan: PlanBuilder) -> None:
        plan.add_callback(node, partial(evaluate, node))
