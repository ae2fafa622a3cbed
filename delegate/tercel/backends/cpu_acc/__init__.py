"""CpuAcc: the native SIMD kernels."""

from __future__ import annotations

from tercel.backends.base import Backend
from tercel.backends.support import LayerSupport
from tercel.graph.ir import Node
from tercel.plan.builder import PlanBuilder


class CpuAcc(Backend):
    name = "CpuAcc"
    summary = "native SIMD kernels"
    support = LayerSupport([])

    def lower(self, node: Node, plan: PlanBuilder) -> None:
        raise KeyError(node.op)
