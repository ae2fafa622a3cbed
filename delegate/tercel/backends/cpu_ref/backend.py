"""CpuRef's LayerSupport table and lowering."""

from __future__ import annotations

from functools import partial

from tercel.backends.base import Backend
from tercel.backends.cpu_ref.definitions import evaluate
from tercel.backends.forms import forms
from tercel.backends.support import LayerSupport
from tercel.graph.ir import Node
from tercel.plan.builder import PlanBuilder


class CpuRef(Backend):
    name = "CpuRef"
    summary = "numpy definitions, for checking; runs only when named"
    support = LayerSupport(forms())

    def lower(self, node: Node, plan: PlanBuilder) -> None:
        plan.add_callback(node, partial(evaluate, node))
