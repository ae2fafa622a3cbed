"""Gathers what the compiler makes for an interpreter, in the form of a saved plan."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence

from tercel.base.tuples import NamedTuple
from tercel.base.version import VERSION
from tercel.compiler.analysis.run_time_sizes import why_dynamic
from tercel.compiler.partition import Partition
from tercel.compiler.segment import Compiled
from tercel.graph.constant import Array
from tercel.host import messages
from tercel.host.delegation import Delegation
from tercel.host.protocol import Record
from tercel.host.saving.plan_options import plan_options
from tercel.ops.builtins import name_of_operator
from tercel.ops.operator import OPERATORS
from tercel.plan import file
from tercel.plan.builder import HEADER_WORDS, WEIGHT_COUNT_WORD
from tercel.plan.file import Index, SavedConstant, SavedMessage, SavedPartition, SavedSubgraph, Words
from tercel.plan.records import PlanRecord, flat


def _weights_of(plan: PlanRecord) -> slice:
    return slice(HEADER_WORDS, HEADER_WORDS + (plan.words[WEIGHT_COUNT_WORD] if plan.words else 0))


def _with_weights(plan: PlanRecord, names: Sequence[int]) -> PlanRecord:
    words = list(plan.words)
    words[_weights_of(plan)] = names
    return plan._replace(words=words)


def _place_of(plan: PlanRecord) -> tuple[object, ...]:
    return plan.segment, plan.threads, flat(plan.key)


def renamed(partition: SavedPartition, names: dict[int, int]) -> SavedPartition:
    """The model's own constants have negative names, and keep them."""
    plans = [
        _with_weights(plan, [name if name < 0 else names[name] for name in plan.words[_weights_of(plan)]])
        for plan in partition.plans
    ]
    return partition._replace(plans=plans)


def _parameters(record: Record, is_claimed: bool) -> bytes:
    """A declined node's may hold pointers."""
    operator = OPERATORS.get(name_of_operator(record["code"], "")) if is_claimed else None
    address = record.get("params")
    return ctypes.string_at(address, operator.params_size_bytes(record["version"])) if operator and address else b""


class Snapshot(NamedTuple):
    """Nothing changes it. Its plans name their weights by address."""

    unsealed: Index
    weights: dict[int, Array]
    summaries: list[messages.Summary]
    architecture: str

    def content(self) -> bytearray:
        # An old file's weights and the compiler's are often the same.
        blocks, numbers = file.without_repeats(self.weights)
        subgraphs = [
            each._replace(partitions=[renamed(p, numbers) for p in each.partitions]) for each in self.unsealed.subgraphs
        ]
        if self.summaries:
            warnings = [SavedMessage(*message) for message in messages.warnings(self.summaries)]
            subgraphs[0] = subgraphs[0]._replace(messages=[*subgraphs[0].messages, *warnings])
        return file.write(self.unsealed._replace(subgraphs=subgraphs), blocks, self.architecture)


class Gathering:
    def __init__(self, delegation: Delegation, request: Record) -> None:
        self.subgraphs: dict[int, SavedSubgraph] = {}  # by position
        self.options = delegation.options
        self.plan_options = plan_options(request, delegation.options)
        self.isa, self._board = delegation.target.isa, delegation.board
        self.is_open = True
        self.has_adopted = False  # some subgraphs are an old file's, with its warnings
        self.refusal = ""  # why no file can hold the plans
        self._weights: dict[int, Array] = {}
        self._summaries: list[messages.Summary] = []
        if delegation.model.preserves_all_tensors or delegation.model.main_outputs is not None:
            self.refusal = "the interpreter keeps its operators apart"
        # Even if it takes nothing: with another version, device or file of the same name, it might.
        for name, _ in delegation.options.loaded:
            self.refusal = f"the option backends names {name}, and a file holds only CpuAcc's steps"

    def note_change(self) -> None:
        """Called when there is more to write."""
        raise NotImplementedError

    def close(self) -> None:
        """Takes no more, and lets go of the weights. Any thread may call it."""
        self.is_open, self._weights = False, {}

    @property
    def weight_bytes(self) -> int:
        return sum(memory.size for memory in self._weights.values())

    def add_subgraph(self, delegation: Delegation, request: Record, position: int) -> None:
        graph, stored = request["fingerprint"]
        claim = delegation.claim
        parameters = [_parameters(each, bool(claim.subgraph.nodes[each["index"]].backend)) for each in request["nodes"]]
        entered = {*claim.taken, *claim.decompositions}
        inner = [_parameters(node, each["number"] in entered) for each in request["callees"] for node in each["nodes"]]
        self._summaries.append(messages.summarize(delegation))
        self.subgraphs[position] = SavedSubgraph(
            position,
            file.with_sizes(graph, parameters + inner),
            Words(*stored),
            parameters,
            "" if delegation.is_taken else why_dynamic(delegation.subgraph),
            claim.nodes,
            *claim.kept_by_tflite(),
            messages=[SavedMessage(*message) for message in messages.details(delegation.report.nodes)],
            partitions=[],
            inputs=request["inputs"],
            inner_parameters=inner,
            variables=claim.variables,
            is_taken=delegation.is_taken,
        )

    def add_plan(self, partition: SavedPartition, plan: PlanRecord, compiled: Compiled, tables: dict[int, int]) -> None:
        """`tables` has the tensor at each address in the model."""
        if (made := compiled.plan) and not self.refusal:
            if made.callbacks:
                step = next(step for step in made.steps if step.kernel == "numpy")
                self.refusal = f"operator {min(step.sources, default=0)} runs on {step.backend}, which is Python code"
            blocks = {each.address: each.memory for each in (*made.weights, *made.own_constants)}
            addresses = plan.words[_weights_of(plan)]
            plan = _with_weights(plan, [~tables[at] if at in tables else self.keep(blocks[at]) for at in addresses])
        if not self.refusal:
            place = _place_of(plan)
            partition.plans[:] = [*(each for each in partition.plans if _place_of(each) != place), plan]
        self.note_change()

    def keep(self, memory: Array) -> int:
        # An empty block may have the address of the next.
        name = memory.ctypes.data if memory.size else 0
        self._weights[name] = memory
        return name

    def snapshot(self) -> Snapshot:
        subgraphs = [
            each._replace(partitions=[partition._replace(plans=list(partition.plans)) for partition in each.partitions])
            for _, each in sorted(self.subgraphs.items())
        ]
        plans = (plan for subgraph in subgraphs for partition in subgraph.partitions for plan in partition.plans)
        used = itertools.chain.from_iterable(plan.words[_weights_of(plan)] for plan in plans)
        known = self._weights
        self._weights = {name: known[name] for name in used if name in known}
        is_automatic = self.options.isa == "auto" and self._board is None
        index = Index(VERSION, self.isa.name, len(self.isa.kernels), is_automatic, self.plan_options, [], subgraphs)
        summaries = [] if self.has_adopted else list(self._summaries)
        return Snapshot(index, dict(self._weights), summaries, self._board.architecture if self._board else "")


class SubgraphGathering:
    """Passes what is compiled for one claim on to its interpreter's Gathering."""

    def __init__(self, whole: Gathering, delegation: Delegation, request: Record, position: int) -> None:
        self.position = position
        self._whole, self._delegation = whole, delegation
        if "is_late" not in request or position not in whole.subgraphs:
            whole.add_subgraph(delegation, request, position)
        self._partitions = whole.subgraphs[position].partitions
        for partition in self._partitions if "digests" not in request else ():
            partition.plans.clear()  # they are for other weights, or other partitions
        self._note_constants()
        self._tables = {each.address: each.index for each in delegation.constants.by_index.values() if each.size_bytes}
        if not delegation.claim.nodes:  # else a plan will follow
            whole.note_change()

    def _note_constants(self) -> None:
        digests = self._delegation.constants.digests()
        constants = [SavedConstant(index, decides, Words(*digest)) for index, decides, digest in digests]
        subgraphs = self._whole.subgraphs
        subgraphs[self.position] = subgraphs[self.position]._replace(constants=constants)

    def _find(self, partition: Partition) -> SavedPartition | None:
        return next((each for each in self._partitions if tuple(each.nodes) == partition.nodes), None)

    def add_partition(self, partition: Partition, leaving: Sequence[int]) -> None:
        known = self._find(partition)
        if known and list(known.leaving) == leaving:
            return
        # Another runtime, which cut the model elsewhere, may have saved the old file.
        self._partitions[:] = [each for each in self._partitions if set(each.nodes).isdisjoint(partition.nodes)]
        self._partitions.append(
            SavedPartition(partition.nodes, leaving, *partition.tensor_lists(), [], partition.schedule)
        )

    def before_compiling(self) -> None:
        pass

    def add_plan(
        self, partition: Partition, segment: int, threads: int, compiled: Compiled, inputs: Sequence[Sequence[int]]
    ) -> None:
        """`threads` are those asked for, and `inputs` the shapes of the subgraph's."""
        if self._whole.is_open and (saved := self._find(partition)):
            self._note_constants()
            plan = compiled.record._replace(threads=threads, segment=segment, subgraph_shapes=inputs)
            self._whole.add_plan(saved, plan, compiled, self._tables)
