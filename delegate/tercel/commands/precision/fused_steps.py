"""Checks the plan that really runs. Reading every tensor prevents fusion, so single layers do not show its faults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tercel.graph.constant import Array
from tercel.graph.types import TYPES
from tercel.harness.contract import Contract, Verdict, disagreement
from tercel.harness.probe import Probe, Run, Values, indices
from tercel.numerics.contract import largest_difference
from tercel.ops.accuracy import CALL_SUBGRAPHS


@dataclass(frozen=True)
class GroupPrecision:
    """Several operators as they are really compiled: a fused step, or all that lead to an output of the model."""

    tensor: int  # the one that they make
    name: str
    operators: list[int]
    unit: str
    error: float  # against the reference kernels
    unfused_error: float  # that of the same operators, one by one
    problem: str  # empty unless it is out of bounds


def stored_tensors(probe: Probe, plan: Run) -> set[int]:
    """Those that the plan computes and stores as such. The others are fused away, or are views."""
    operators = probe.graph.nodes
    stored = set(indices(probe.graph.outputs))
    for tensor, index in probe.producers.items():
        if steps := plan.steps.get(index):
            is_stored = index == max(steps[-1].sources)
        else:  # a concatenation needs no step where its inputs are written straight into it
            is_stored = index not in plan.backends or operators[index].op in ("CONCATENATION", *CALL_SUBGRAPHS)
        if is_stored:
            stored.add(tensor)
    for index, node in enumerate(operators):
        for tensor in filter(probe.producers.__contains__, indices(node.inputs)):
            is_apart = plan.segments.get(index) != plan.segments.get(probe.producers[tensor])
            if is_apart or node.op in CALL_SUBGRAPHS:
                stored.add(tensor)
    return stored & probe.producers.keys()


class GroupJudge:
    """A group's errors grow from one operator to the next, so it is held against the same operators run unfused."""

    def __init__(
        self, probe: Probe, plan: Run, reference: Values, contract: Contract, layers: Mapping[int, Verdict]
    ) -> None:
        self._probe, self._plan, self._reference, self._contract, self._layers = (
            probe,
            plan,
            reference,
            contract,
            layers,
        )

    def fused_steps(self, options: Mapping[str, object]) -> list[GroupPrecision]:
        """Each gets the reference's inputs. The model is cut only at stored tensors, so it is fused as before."""
        probe = self._probe
        stored = stored_tensors(probe, self._plan)
        written_in_place = {
            tensor
            for index, node in enumerate(probe.graph.nodes)
            if node.op == "CONCATENATION" and index in self._plan.backends and index not in self._plan.steps
            for tensor in indices(node.inputs)
        }
        stored -= written_in_place - set(indices(probe.graph.outputs))
        groups = {tensor: probe.ancestors(tensor, stored) for tensor in probe.producers if tensor in stored}
        groups = {t: group for t, group in groups.items() if len(group) > 1 and group[-1] in self._plan.backends}
        if not groups:
            return []
        fused = probe.run(self._reference, sorted(stored), cuts=stored, options=options).values
        unfused = probe.run(self._reference, probe.producers, cuts=stored, options=options).values
        return [self._judge(t, group, group, fused[t], unfused[t], dict) for t, group in groups.items()]

    def outputs(self, unfused: Values, stock: Callable[[], Values]) -> list[GroupPrecision]:
        """Of the uncut model, which also shows faults in the sharing of memory between steps."""
        probe = self._probe
        groups = {t: probe.ancestors(t, ()) for t in indices(probe.graph.outputs) if t in probe.producers}
        return [
            self._judge(t, group, group[-1:], self._plan.values[t], unfused[t], stock) for t, group in groups.items()
        ]

    def _judge(
        self,
        tensor: int,
        group: list[int],
        lenders: list[int],
        fused: Array,
        unfused: Array,
        stock: Callable[[], Values],
    ) -> GroupPrecision:
        """Float results may always differ by as much as the bounds of the `lenders` allow."""
        contract, expected = self._contract, self._reference[tensor]
        gap = largest_difference(fused, unfused)
        if gap <= (self._slack(lenders) if contract.unit(tensor) == "relative" else 0):
            problem = ""
        elif fused.shape == unfused.shape and all(map(self._is_integer, group)):
            problem = f"it is off by up to {gap:g} from its unfused operators, whose bits it must have"
        else:
            witnesses = [expected, unfused, stock().get(tensor, expected)]
            problem = disagreement(fused, witnesses, self._step(tensor))
        errors = contract.error(tensor, fused), contract.error(tensor, unfused)
        name = self._probe.graph.tensors[tensor].name
        return GroupPrecision(tensor, name, group, contract.unit(tensor), *errors, problem)

    def _slack(self, operators: list[int]) -> float:
        made = (tensor.index for index in operators for tensor in self._probe.graph.nodes[index].outputs)
        floats = (tensor for tensor in made if tensor in self._layers and self._contract.unit(tensor) == "relative")
        return sum((self._layers[tensor].bound or 0) * self._contract.scale(tensor) for tensor in floats)

    def _is_integer(self, index: int) -> bool:
        """Whether tercel runs the operator, with no float rounding for fusion to change."""
        node = self._probe.graph.nodes[index]
        kinds = (TYPES[tensor.dtype].kind for tensor in node.outputs)
        return index in self._plan.backends and (node.op == "DEQUANTIZE" or {"float", "complex"}.isdisjoint(kinds))

    def _step(self, tensor: int) -> float:
        node = self._probe.graph.nodes[self._probe.producers[tensor]]
        return (
            self._probe.step(node.input().index) if node.op == "DEQUANTIZE" else float(bool(self._probe.step(tensor)))
        )
