"""What becomes of the operators that a backend fails to compile."""

from __future__ import annotations

from collections.abc import Sequence

from tercel.backends.cpu_acc import CpuAcc
from tercel.backends.cpu_ref import CpuRef
from tercel.base.errors import BackendError, explain, is_out_of_memory
from tercel.compiler.assignment import Assignment
from tercel.compiler.planning import CompileFailure, Fault, backend_of, group_name
from tercel.graph.ir import Node
from tercel.plan.program import Note

# Each attempt compiles the whole partition, so a pass that fails on everything must not take one for each operator.
_MOST_ATTEMPTS = 40


class LastResorts:
    """For one partition and one set of shapes.

    CpuAcc fuses operators, so a fault of its may lie with any of several. Those are halved, and each half is compiled
    as a group of its own, until the fault is gone or one operator is left to bear it.
    """

    def __init__(self, claim: Assignment, nodes: Sequence[Node]) -> None:
        self._claim = claim
        self._nodes = nodes
        self.moved: dict[Node, str] = {}  # to a backend, or to a group of one
        self._attempts = 0
        self._unfused: Fault | None = None  # the latest that was met by halving
        self._packed: object = None  # keeps the weights that the next attempt would have to pack again

    def recover(self, error: Exception) -> bool:
        """Prepares another attempt. False if none could do better."""
        if isinstance(error, CompileFailure):
            self._attempts += 1
            self._packed = error.plan or self._packed
            for fault in error.faults:
                if fault.backend == CpuAcc.name and len(fault.sources) > 1 and self._attempts <= _MOST_ATTEMPTS:
                    self._halve(fault)
                else:
                    self._move(fault)
            return True
        suspects = [node.sources[0] for node in self._nodes if self._backend(node) == CpuAcc.name]
        if isinstance(error, BackendError) or is_out_of_memory(error) or not suspects:
            return False
        self._move(Fault(CpuAcc.name, suspects, f"compiling a partition failed ({explain(error)})"))
        return True

    def finish(self) -> None:
        """Tells of a fault that went away without a move, once an attempt has succeeded."""
        fault = self._unfused
        if fault and all(self._backend(node) == fault.backend for node in self._nodes_of(fault.sources)):
            self._tell(fault, f"it does not fuse operators {min(fault.sources)} to {max(fault.sources)}")

    def _nodes_of(self, sources: Sequence[int]) -> list[Node]:
        """A composite has several."""
        indices = set(sources)
        return [node for node in self._nodes if node.index in indices]

    def _suspects(self, fault: Fault, sources: Sequence[int]) -> list[Node]:
        return [node for node in self._nodes_of(sources) if self._backend(node) == fault.backend]

    def _backend(self, node: Node) -> str:
        return backend_of(self.moved.get(node, node.backend))

    def _halve(self, fault: Fault) -> None:
        self._unfused = fault
        sources = sorted(fault.sources)
        for half in (sources[: len(sources) // 2], sources[len(sources) // 2 :]):
            group = group_name(fault.backend, f"{half[0]} in attempt {self._attempts}")
            self.moved.update(dict.fromkeys(self._suspects(fault, half), group))

    def _move(self, fault: Fault) -> None:
        """Gives each operator to the next backend that takes it. The CPU's come last, named or not."""
        claim = self._claim
        order = list(dict.fromkeys([*claim.options.backends, CpuAcc.name, CpuRef.name]))
        later = [*order[order.index(fault.backend) + 1 :], CpuRef.name]
        for node in self._suspects(fault, fault.sources):
            heir = next((name for name in later if claim.refusal(name, node) is None), None)
            if heir is None:
                raise BackendError(f"{fault.cause}, and no other backend takes the operator")
            self.moved[node] = heir
            self._tell(fault, f"{heir} runs operator {node.index} {node.op}{', slowly' if heir == CpuRef.name else ''}")

    def _tell(self, fault: Fault, outcome: str) -> None:
        self._claim.program.notes.append(Note(f"{fault.cause}, so {outcome}", fault.backend))
