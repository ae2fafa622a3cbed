"""The option save-cached-network: gathers what the compiler makes for an interpreter, and writes it to a file."""

from __future__ import annotations

import ctypes
import functools
import itertools
import mmap
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from tercel.base.errors import ModelChangedError, TercelError, explain
from tercel.base.files import check_output, open_to_read, write_atomically
from tercel.base.version import VERSION
from tercel.compiler.analysis.run_time_sizes import why_dynamic
from tercel.compiler.partition import Partition
from tercel.compiler.segment import Compiled
from tercel.graph.constant import Array
from tercel.host import messages
from tercel.host.delegation import Delegation
from tercel.host.later import later
from tercel.host.logger import WARNING, log
from tercel.host.protocol import Record, decode_path
from tercel.host.saving import outdated
from tercel.host.saving.plan_options import plan_options
from tercel.ops.builtins import name_of_operator
from tercel.ops.operator import OPERATORS
from tercel.options.table import MAX_THREADS
from tercel.plan import file
from tercel.plan.builder import HEADER_WORDS, WEIGHT_COUNT_WORD
from tercel.plan.file import (
    MAGIC,
    MAX_PLAN_BYTES,
    MAX_PLANS,
    Index,
    SavedConstant,
    SavedMessage,
    SavedPartition,
    SavedSubgraph,
    Words,
)
from tercel.plan.machine import instruction_set
from tercel.plan.records import PlanRecord, flat

# A script's file is written after each of the first few calls that compile. Then the wait grows, up to its end.
_PROMPT_WRITES, _WAIT_GROWTH = 3, 4

_held_back: ContextVar[list[Saver] | None] = ContextVar("held_back", default=None)


@contextmanager
def hold_back() -> Iterator[list[Saver]]:
    """Yields a list of the savers of the interpreters that this thread constructs. They write only when told to."""
    savers: list[Saver] = []
    token = _held_back.set(savers)
    try:
        yield savers
    finally:
        _held_back.reset(token)


def check_destination(path: str, *inputs: str | None) -> None:
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise TercelError(f"cannot write {path}: a saved plan must be a regular file")
    check_output(path, *inputs)
    if os.path.isfile(path) and os.path.getsize(path):
        with open_to_read(path) as file:
            if not MAGIC.startswith(file.read(len(MAGIC))):
                raise TercelError(f"cannot write {path}: it exists, and is not a saved plan")


def _weights_of(plan: PlanRecord) -> slice:
    return slice(HEADER_WORDS, HEADER_WORDS + (plan.words[WEIGHT_COUNT_WORD] if plan.words else 0))


def _with_weights(plan: PlanRecord, names: Sequence[int]) -> PlanRecord:
    words = list(plan.words)
    words[_weights_of(plan)] = names
    return plan._replace(words=words)


def _place_of(plan: PlanRecord) -> tuple[object, ...]:
    return plan.segment, plan.threads, flat(plan.key)


def _exceed_limits(plans: Sequence[PlanRecord]) -> bool:
    return len(plans) > MAX_PLANS or (len(plans) > 1 and sum(plan.size_bytes for plan in plans) > MAX_PLAN_BYTES)


def _renamed(partition: SavedPartition, names: dict[int, int]) -> SavedPartition:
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


class Saver:
    """Until they are written, its plans name their weights by address."""

    def __init__(self, delegation: Delegation, request: Record) -> None:
        self.path = decode_path(request["path"])
        self.subgraphs: dict[int, SavedSubgraph] = {}  # by position
        self.options = delegation.options
        self._plan_options = plan_options(request, delegation.options)
        self._reused = delegation.model.reused.setdefault(self.path, {})
        self._weights: dict[int, Array] = {}
        self._summaries: list[messages.Summary] = []
        self._has_adopted = False
        self._refusal = ""
        self._has_given_up = False
        self.is_full = False  # some segment has more plans than a file should hold
        self._changes, self._changes_written = 0, 0  # the calls that have compiled something
        self._is_written = True
        if delegation.model.preserves_all_tensors or delegation.model.main_outputs is not None:
            self._refusal = "the interpreter keeps its operators apart"
        # Even if it takes nothing: with another version, device or file of the same name, it might.
        for name, _ in delegation.options.loaded:
            self._refusal = f"the option backends names {name}, and a file holds only CpuAcc's steps"
        self.outdated: Index | None = None  # a file whose shapes and thread counts are still to be carried over
        self.lost: list[str] = []  # those that could not be
        self.sources: list[weakref.ref[SubgraphSaver]] = []
        with suppress(TercelError):
            index, is_outdated = file.read_outdated(self.path) if os.path.isfile(self.path) else (None, False)
            self.outdated = index if is_outdated else None
        savers = _held_back.get()
        self._is_held_back = savers is not None
        if savers is not None:
            savers.append(self)
        else:
            weakref.finalize(delegation.model, self._write_changes)

    def adopt(self) -> None:
        """Takes over the subgraphs that the plugin has found in the old file, so that the new one has them too."""
        while self._reused:
            descriptor = next(iter(self._reused.values()))
            index, weights = file.read(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
            addresses = {number: self._keep(memory) for number, memory in enumerate(weights)}
            positions = [position for position, each in self._reused.items() if each == descriptor]
            for subgraph in index.subgraphs:
                if subgraph.position in positions:
                    partitions = [_renamed(partition, addresses) for partition in subgraph.partitions]
                    self.subgraphs[subgraph.position] = subgraph._replace(partitions=partitions)
            for position in positions:
                del self._reused[position]
            self._has_adopted = True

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
        if not claim.nodes:  # else a plan will follow
            self.write_soon()

    def add_plan(self, partition: SavedPartition, plan: PlanRecord, compiled: Compiled, tables: dict[int, int]) -> None:
        """`tables` has the tensor at each address in the model."""
        if made := compiled.plan:
            if self._refusal:
                self.write_soon()
                return
            if made.callbacks:
                step = next(step for step in made.steps if step.kernel == "numpy")
                self._refusal = f"operator {min(step.sources, default=0)} runs on {step.backend}, which is Python code"
            blocks = {each.address: each.memory for each in (*made.weights, *made.own_constants)}
            addresses = plan.words[_weights_of(plan)]
            plan = _with_weights(plan, [~tables[at] if at in tables else self._keep(blocks[at]) for at in addresses])
        place = _place_of(plan)
        partition.plans[:] = [*(each for each in partition.plans if _place_of(each) != place), plan]
        siblings = [each for each in partition.plans if each.segment == plan.segment]
        self.is_full |= _exceed_limits(siblings)
        # A script's oldest plans go. Whoever holds the file back was promised them all, and stops adding.
        while _exceed_limits(siblings) and not self._is_held_back:
            partition.plans.remove(siblings.pop(0))
        self.write_soon()

    def carry_over(self) -> bool:
        """Compiles for the outdated file's shapes, if it is of this model. The interpreter must be alive."""
        old, self.outdated = self.outdated, None
        if old is None:
            return False
        sources = {source.position: source for each in self.sources if (source := each())}
        if not all(each.position in sources and sources[each.position].is_like(each) for each in old.subgraphs):
            return False
        for subgraph in old.subgraphs:
            self.lost += sources[subgraph.position].compile_like(subgraph)
        if self.lost and not self._is_held_back:
            log(self.options, WARNING, f"save-cached-network: {self.describe_lost()}")
        return True

    def describe_lost(self) -> str:
        return f"the old plans for {'; '.join(self.lost)} could not be carried over"

    def _keep(self, memory: Array) -> int:
        # An empty block may have the address of the next.
        name = memory.ctypes.data if memory.size else 0
        self._weights[name] = memory
        return name

    def _index(self) -> tuple[Index, list[Array]]:
        subgraphs = [self.subgraphs[position] for position in sorted(self.subgraphs)]
        plans = (plan for subgraph in subgraphs for partition in subgraph.partitions for plan in partition.plans)
        used = itertools.chain.from_iterable(plan.words[_weights_of(plan)] for plan in plans)
        self._weights = {name: self._weights[name] for name in used if name >= 0}
        # The old file's weights and the compiler's are often the same.
        blocks, numbers = file.without_repeats(self._weights)
        subgraphs = [each._replace(partitions=[_renamed(p, numbers) for p in each.partitions]) for each in subgraphs]
        if not self._has_adopted:
            warnings = [SavedMessage(*message) for message in messages.warnings(self._summaries)]
            subgraphs[0] = subgraphs[0]._replace(messages=[*subgraphs[0].messages, *warnings])
        isa = instruction_set(self.options.isa)
        is_automatic = self.options.isa == "auto"
        index = Index(VERSION, isa.name, len(isa.kernels), is_automatic, self._plan_options, [], subgraphs)
        return index, blocks

    def write(self) -> None:
        """Raises TercelError."""
        if self._refusal:
            raise TercelError(f"{self._refusal}, so the plan cannot be saved")
        check_destination(self.path)
        write_atomically(self.path, file.write(*self._index()))

    def _count_change(self) -> None:
        self._changes += 1
        if self._changes_written < _PROMPT_WRITES or self._changes >= _WAIT_GROWTH * self._changes_written:
            self._write_changes()

    def _write_changes(self) -> None:
        # The old file stays until its shapes are in the new one, unless it has none.
        is_early = self.outdated and any(each.partitions for each in self.subgraphs.values())
        if self._has_given_up or is_early or self._is_written:
            return
        self._changes_written, self._is_written = self._changes, True
        try:
            self.write()
        except Exception as error:  # the script can do without the file
            self._has_given_up = True
            log(self.options, WARNING, f"save-cached-network: {explain(error)}")

    def write_soon(self) -> None:
        """When the interpreter's method returns, and so once for all partitions."""
        self._is_written = False
        if not self._is_held_back:
            later(self._count_change)


class SubgraphSaver:
    """Passes what is compiled for one claim on to its interpreter's saver."""

    def __init__(self, delegation: Delegation, request: Record, position: int) -> None:
        self._saver = delegation.model.shared((Saver, request["path"]), lambda: Saver(delegation, request))
        self._saver.sources.append(weakref.ref(self))
        self._saver.adopt()
        self.position = position
        self._delegation = delegation
        self._subgraph = delegation.subgraph
        self._live: list[weakref.ref[Partition]] = []
        if "is_late" not in request or position not in self._saver.subgraphs:
            self._saver.add_subgraph(delegation, request, position)
        self._partitions = self._saver.subgraphs[position].partitions
        for partition in self._partitions if "digests" not in request else ():
            partition.plans.clear()  # they are for other weights, or other partitions
        self._note_constants()
        self._tables = {each.address: each.index for each in delegation.constants.by_index.values() if each.size_bytes}

    def _note_constants(self) -> None:
        digests = self._delegation.constants.digests()
        constants = [SavedConstant(index, decides, Words(*digest)) for index, decides, digest in digests]
        subgraphs = self._saver.subgraphs
        subgraphs[self.position] = subgraphs[self.position]._replace(constants=constants)

    def _find(self, partition: Partition) -> SavedPartition | None:
        return next((each for each in self._partitions if tuple(each.nodes) == partition.nodes), None)

    def add_partition(self, partition: Partition, leaving: Sequence[int]) -> None:
        self._live.append(weakref.ref(partition))
        known = self._find(partition)
        if known and list(known.leaving) == leaving:
            return
        # Another runtime, which cut the model elsewhere, may have saved the old file.
        self._partitions[:] = [each for each in self._partitions if set(each.nodes).isdisjoint(partition.nodes)]
        self._partitions.append(
            SavedPartition(partition.nodes, leaving, *partition.tensor_lists(), [], partition.schedule)
        )

    def add_plan(
        self, partition: Partition, segment: int, threads: int, compiled: Compiled, inputs: Sequence[Sequence[int]]
    ) -> None:
        """`threads` are those asked for, and `inputs` the shapes of the subgraph's."""
        if saved := self._find(partition):
            self._saver.adopt()
            self._note_constants()
            plan = compiled.record._replace(threads=threads, segment=segment, subgraph_shapes=inputs)
            self._saver.add_plan(saved, plan, compiled, self._tables)

    def carry_over(self) -> None:
        self._saver.carry_over()

    def is_like(self, old: SavedSubgraph) -> bool:
        return outdated.is_same_graph(old, self._subgraph)

    def compile_like(self, old: SavedSubgraph) -> list[str]:
        """Returns the shapes for which that failed."""
        groups = [outdated.cases_of(old, partition) for partition in old.partitions]
        lost = []
        for partition in (partition for each in self._live if (partition := each()) and partition.segments):
            if self._delegation.is_taken:
                continue
            if twin := outdated.twin_of(partition, old):
                lost += [
                    outdated.describe(plan.key, plan.threads)
                    for plan in twin.plans
                    if not self._compile_like(partition, plan)
                ]
                continue
            cases = outdated.cases_for([*partition.inputs, *partition.value_inputs], groups, self._subgraph)
            inputs, variables = self._saver.subgraphs[self.position].inputs, self._delegation.claim.variables
            foreseen = [outdated.Foresight(partition, case, inputs, variables) for case in cases]
            lost += [
                outdated.describe([case.shapes[index] for index in partition.inputs], case.threads)
                for case, ahead in zip(cases, foreseen, strict=True)
                if not ahead.run(functools.partial(self._compile_like, partition))
            ]
            groups.append([each.case for each in foreseen])  # a later partition may be new, and read what this makes
        return lost

    def _compile_like(self, partition: Partition, plan: PlanRecord) -> PlanRecord | None:
        segment, threads = partition.segments[plan.segment], min(max(plan.threads, 1), MAX_THREADS)
        try:
            compiled = self._delegation.compile(segment, plan.key, plan.tape.free, threads)
        except ModelChangedError:
            raise
        except Exception:  # the script has not asked for these shapes
            return None
        self.add_plan(partition, plan.segment, plan.threads, compiled, plan.subgraph_shapes)
        return compiled.record
