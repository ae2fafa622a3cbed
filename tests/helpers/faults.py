"""Faults to plant in CpuAcc, for the commands to find."""

from tercel.backends.cpu_acc import CpuAcc
from tercel.graph.ir import Node

_lower = CpuAcc.lower


def plant_fault(monkeypatch, spoil, when):
    """Spoils the first output of the compiled nodes for whose sources `when` holds."""

    def faulty(self, node, plan):
        _lower(self, node, plan)
        if when(sorted(node.sources)):
            step = Node("FAULT", [node.output], [node.output], sources=node.sources, backend=node.backend)
            plan.add_callback(step, lambda inputs: [spoil(inputs[0])])

    monkeypatch.setattr(CpuAcc, "lower", faulty)
