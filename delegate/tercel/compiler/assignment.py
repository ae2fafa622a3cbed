"""Gives each node of a subgraph a backend, or a reason why it has none."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from tercel.backends.base import Backend
from tercel.backends.cpu_acc import CpuAcc
from tercel.backends.registry import BACKENDS, make_backend
from tercel.base.errors import BackendError
from tercel.base.tuples import NamedTuple
from tercel.compiler.analysis import shape_values, unpacking
from tercel.compiler.analysis.calls import CALLS, COMPOSITE, UNSEEN, open_callees
from tercel.compiler.analysis.resources import SHARED, STATE_OPS
from tercel.graph.ir import Node, Tensor
from tercel.graph.subgraph import Subgraph
from tercel.ops.forms import Refusal
from tercel.options.values import Options
from tercel.plan.program import Note, Program
from tercel.plan.slabs import Slabs
from tercel.plan.target import Target

_NEEDS_CPU = Refusal("only the backends of the CPU take it", "backend", "add CpuAcc to the option backends")
_KEEPS_TENSORS = Refusal(
    "the script asks to read tensors of its subgraphs", "subgraph", "leave those out of the option keep-tensors"
)
_STATE = "pass the state in as an input, and out as an output"
_HAS_STATE = Refusal("its subgraphs have variable tensors", "subgraph", _STATE)


class Inlined(NamedTuple):
    nodes: list[Node]  # those that run in a composite's place, each with its backend
    subgraphs: set[int]  # the numbers of its decomposition, and of those within that


def _declined_within(node: Node, subgraph: Subgraph) -> Refusal:
    cause, which = Refusal.of(node.reason), f"operator {node.index} {node.op}" if node.index >= 0 else "a copy"
    return Refusal(f"{which} of subgraph {subgraph.number} is declined: {cause}", "subgraph", cause.remedy)


class Assignment:
    def __init__(self, subgraph: Subgraph, options: Options, target: Target, caller: Assignment | None = None) -> None:
        self.subgraph = subgraph
        self.options = options
        self._target = target
        self._callers: tuple[int, ...] = (*caller._callers, subgraph.number) if caller else ()
        self.inlined: dict[Node, Inlined] = {}  # for each composite that is taken
        self.is_called = caller is not None
        self._backends: dict[str, Backend] = caller._backends if caller else {}
        self._faulty: set[str] = caller._faulty if caller else set()  # the backends that failed to say what they take
        self.slabs: Slabs = caller.slabs if caller else Slabs()
        nodes = [node for node in subgraph.nodes.values() if node.op != "DELEGATE"]
        self.program: Program = Program(nodes, sorted(subgraph.outputs), [], caller.program.notes if caller else [])
        self.callees: dict[Node, tuple[Assignment, Assignment]] = {}  # for each WHILE and IF that is taken whole
        # The runtime runs loops and keeps variables for this one.
        self.cpu_backend = next((name for name in options.backends if name in BACKENDS), "")
        unpacking.unpack_constants(subgraph)

    def with_callees(self) -> Iterator[Assignment]:
        yield self
        for pair in self.callees.values():
            for callee in pair:
                yield from callee.with_callees()

    def inline(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes with each composite that is taken replaced by its own, which bear its index."""
        return [each for node in nodes for each in (self.inlined[node].nodes if node in self.inlined else [node])]

    def give_back(self, node: Node, reason: str) -> None:
        for each in self.inline([node]):
            self.callees.pop(each, None)
        self.inlined.pop(node, None)
        node.backend, node.reason = "", reason

    def mark_outputs(self, node: Node) -> None:
        for each in self.inline([node]):
            shape_values.mark_outputs(each)

    def refusal(self, name: str, node: Node) -> str | None:
        if name not in self._backends:
            self._backends[name] = make_backend(name, self.options, self._target)
        try:
            # For any other backend, each new value of a size would mean compiling.
            return self._backends[name].refusal(shape_values.as_awaited(node) if name in BACKENDS else node)
        except BackendError as error:
            if name not in self._faulty:
                self._faulty.add(name)
                self.program.notes.append(Note(str(error)))
            return str(error)

    def assign(self, refusals: Mapping[Node, str], for_the_runtime: Collection[Node] = ()) -> list[Node]:
        """Returns the nodes that it has looked at, which are all but those that only unpack a constant."""
        nodes = [node for node in self.subgraph.nodes.values() if not node.only_unpacks]
        for node in nodes:
            self._assign(node, refusals.get(node, ""), node in for_the_runtime)
        return nodes

    def _assign(self, node: Node, refusal: str, is_for_the_runtime: bool = False) -> None:
        if refusal:
            node.reason = refusal
        elif is_for_the_runtime or node.op in CALLS:
            node.reason = _NEEDS_CPU if not self.cpu_backend else self._take_whole(node) if node.op in CALLS else ""
            node.backend = "" if node.reason else self.cpu_backend
        else:
            node.reason = self._ask_backends(node)
            if node.reason and node.op == COMPOSITE:  # a plug-in may know it by its name
                node.reason = self._take_decomposition(node)
        self.mark_outputs(node)

    def assign_unpacking(self, named: Collection[Tensor] = (), kept: Collection[Tensor] = ()) -> None:
        unpacking.decline_where_needed(self.subgraph, named, kept)
        for node in self.subgraph.nodes.values():
            if node.only_unpacks and not node.reason:
                node.backend = self.options.backends[0]

    def _ask_backends(self, node: Node) -> str:
        """Gives the node to the first backend that supports it, or says why none does."""
        refusals = {}
        for name in self.options.backends:
            refusal = self.refusal(name, node)
            if refusal is None:
                node.backend = name
                return ""
            refusals[name] = Refusal.of(refusal)
        first = refusals[self.options.backends[0]]
        if len(set(refusals.values())) == 1:
            return first
        # The CPU's table is the widest, so its remedy asks least.
        nearest = refusals.get(CpuAcc.name, first)
        return Refusal("; ".join(f"{name}: {text}" for name, text in refusals.items()), nearest.rule, nearest.remedy)

    def _why_not_entered(self, node: Node, subgraphs: Sequence[Subgraph]) -> str:
        tensors = [tensor for subgraph in subgraphs for tensor in subgraph.tensors.values()]
        if self.subgraph.preserves_all_tensors or any(each.name in self.options.keep_tensors for each in tensors):
            return _KEEPS_TENSORS
        if any(tensor.is_variable for tensor in (*tensors, *node.reads())):
            return _HAS_STATE
        return UNSEEN if any(subgraph.number in self._callers for subgraph in subgraphs) else ""  # it calls itself

    def _take_whole(self, node: Node) -> str:
        subgraphs = open_callees(node, self.subgraph)
        if isinstance(subgraphs, Refusal):
            return subgraphs
        if refusal := self._why_not_entered(node, subgraphs):
            return refusal
        first, second = (Assignment(subgraph, self.options, self._target, self) for subgraph in subgraphs)
        for callee in (first, second):
            refusals = {each: SHARED for each in callee.subgraph.nodes.values() if each.op in STATE_OPS}
            if declined := next((each for each in callee.assign(refusals) if each.reason), None):
                return _declined_within(declined, callee.subgraph)
            callee.assign_unpacking(kept=callee.subgraph.tensors.values())
        self.callees[node] = first, second
        return ""

    def _take_decomposition(self, node: Node) -> str:
        from tercel.compiler.analysis import composites  # only here, since loading the delegate should be quick

        decomposition = next(map(self.subgraph.open_callee, node.attrs.get("callees", ())), None)
        if decomposition is None:
            return composites.UNSEEN
        members = self._why_not_entered(node, [decomposition]) or composites.splice(node, decomposition)
        if isinstance(members, str):
            return members
        callers, self._callers = self._callers, (*self._callers, decomposition.number)
        for member in members:
            self._assign(member, SHARED if member.op in STATE_OPS else "")
        self._callers = callers
        nodes = self.inline(members)
        within = {number for each in members if each in self.inlined for number in self.inlined.pop(each).subgraphs}
        self.inlined[node] = Inlined(nodes, {decomposition.number, *within})
        if declined := next((each for each in members if each.reason), None):
            self.give_back(node, _declined_within(declined, decomposition))
            return node.reason
        for each in nodes:
            each.sources = [node.index]
        backends = [each.backend for each in nodes] or self.options.backends
        node.backend = max(backends, key=backends.count)
        return ""
