"""The option save-cached-network: gathers what the compiler makes for an interpreter, and writes it to a file."""

from __future__ import annotations

import ctypes
import itertools
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import tercel
from tercel.backends.cpu_acc.kernels import instruction_set
from tercel.errors import TercelError, explain
from tercel.files import check_output, write_atomically
from tercel.graph.constant import Array
from tercel.graph.ir import Shape
from tercel.graph.ops import OPERATORS
from tercel.host import log, saved_format
from tercel.host.claim import Claim
from tercel.host.dynamic import why_dynamic
from tercel.host.logger import WARNING
from tercel.host.model import gather
from tercel.host.partition import Compiled, Partition
from tercel.host.protocol import Record, decode_path
from tercel.host.saved_format import Index, SavedMessage, SavedPartition, SavedPlan, SavedSubgraph
from tercel.host.saved_options import describe_options
from tercel.plan.builder import HEADER_WORDS, WEIGHT_COUNT_WORD

MAX_PLANS = 64  # for each partition; the oldest go first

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


def _weights_of(plan: SavedPlan) -> slice:
    return slice(HEADER_WORDS, HEADER_WORDS + (plan.words[WEIGHT_COUNT_WORD] if plan.words else 0))


def _with_weights(plan: SavedPlan, names: Sequence[int]) -> SavedPlan:
    words = list(plan.words)
    words[_weights_of(plan)] = names
    return plan._replace(words=words)


def _renamed(partition: SavedPartition, names: dict[int, int]) -> SavedPartition:
    """The model's own constants have negative names, and keep them."""
    plans = [
        _with_weights(plan, [name if name < 0 else names[name] for name in plan.words[_weights_of(plan)]])
        for plan in partition.plans
    ]
    return partition._replace(plans=plans)


def _parameters(claim: Claim, request: Record) -> Iterator[bytes]:
    for record in request["nodes"]:
        operator = OPERATORS.get(claim.subgraph.nodes[record["index"]].op)
        address = record.get("params")
        yield ctypes.string_at(address, operator.params_size_bytes(record["version"])) if operator and address else b""


class Saver:
    """Until they are written, its plans name their weights by address."""

    def __init__(self, claim: Claim, request: Record) -> None:
        self.path = decode_path(request["path"])
        self.subgraphs: dict[int, SavedSubgraph] = {}  # by position
        self.options = claim.options
        self._described_options = describe_options(request)
        self._reused = claim.model.reused.setdefault(self.path, {})
        self._weights: dict[int, Array] = {}
        self._summaries: list[log.Summary] = []
        self._has_adopted = False
        self._refusal = ""
        self._has_given_up = False
        if claim.model.preserves_all_tensors or claim.model.main_outputs is not None:
            self._refusal = "the interpreter keeps its operators apart"
        # Even if it takes nothing: with another version, device or file of the same name, it might.
        for name, _ in claim.options.loaded:
            self._refusal = f"the option backends names {name}, and a file holds only CpuAcc's steps"
        savers = _held_back.get()
        self._is_held_back = savers is not None
        if savers is not None:
            savers.append(self)

    def adopt(self) -> None:
        """Takes over the subgraphs that the plugin has found in the old file, so that the new one has them too."""
        while self._reused:
            descriptor = next(iter(self._reused.values()))
            index, weights = saved_format.read(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
            addresses = {number: self._keep(memory) for number, memory in enumerate(weights)}
            positions = [position for position, each in self._reused.items() if each == descriptor]
            for subgraph in index.subgraphs:
                if subgraph.position in positions:
                    partitions = [_renamed(partition, addresses) for partition in subgraph.partitions]
                    self.subgraphs[subgraph.position] = subgraph._replace(partitions=partitions)
            for position in positions:
                del self._reused[position]
            self._has_adopted = True

    def add_subgraph(self, claim: Claim, request: Record, position: int) -> None:
        graph, weights, stored = request["fingerprint"]
        parameters = list(_parameters(claim, request))
        self._summaries.append(log.summarize(claim))
        self.subgraphs[position] = SavedSubgraph(
            position,
            saved_format.with_sizes(graph, parameters),
            weights,
            stored,
            parameters,
            why_dynamic(claim.subgraph),
            claim.nodes,
            *claim.kept_by_tflite(),
            messages=[SavedMessage(*message) for message in log.details(claim)],
            partitions=[],
        )
        if not claim.nodes:  # else a plan will follow
            self.write_soon()

    def add_plan(self, partition: SavedPartition, plan: SavedPlan, compiled: Compiled, tables: dict[int, int]) -> None:
        """`tables` has the tensor at each address in the model."""
        if made := compiled.plan:
            if self._refusal:
                self.write_soon()
                return
            if made.callbacks:
                step = next(step for step in made.steps if step.kernel == "numpy")
                self._refusal = f"operator {min(step.sources, default=0)} runs on {step.backend}, which is Python code"
            blocks = {each.address: each.memory for each in (*made.weights, *made.own_constants)}
            plan = plan._replace(
                words=made.words.tolist(),
                table_refs=made.table_refs,
                output_shapes=made.output_shapes,
                output_values=[list(value) for value in compiled.values],
            )
            addresses = plan.words[_weights_of(plan)]
            plan = _with_weights(plan, [~tables[at] if at in tables else self._keep(blocks[at]) for at in addresses])
        others = [each for each in partition.plans if each[:2] != plan[:2]]
        partition.plans[:] = [*others, plan][-MAX_PLANS:]
        self.write_soon()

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
        blocks, numbers = saved_format.without_repeats(self._weights)
        subgraphs = [each._replace(partitions=[_renamed(p, numbers) for p in each.partitions]) for each in subgraphs]
        if not self._has_adopted:
            warnings = [SavedMessage(*message) for message in log.warnings(self._summaries)]
            subgraphs[0] = subgraphs[0]._replace(messages=[*subgraphs[0].messages, *warnings])
        isa = instruction_set(self.options.isa)
        is_automatic = self.options.isa == "auto"
        index = Index(
            tercel.__version__, isa.name, len(isa.kernels), is_automatic, self._described_options, [], subgraphs
        )
        return index, blocks

    def write(self) -> None:
        """Raises TercelError."""
        if self._refusal:
            raise TercelError(f"{self._refusal}, so the plan cannot be saved")
        check_destination(self.path)
        write_atomically(self.path, saved_format.write(*self._index()))

    def write_or_warn(self) -> None:
        if self._has_given_up:
            return
        try:
            self.write()
        except Exception as error:  # the script can do without the file
            self._has_given_up = True
            log.log(self.options, WARNING, f"save-cached-network: {explain(error)}")

    def write_soon(self) -> None:
        """When the interpreter's method returns, and so once for all partitions."""
        if not self._is_held_back:
            gather(self, _write_all)


def _write_all(savers: list[Saver]) -> None:
    for saver in dict.fromkeys(savers):
        saver.write_or_warn()


class SubgraphSaver:
    """Passes what is compiled for one claim on to its interpreter's saver."""

    def __init__(self, claim: Claim, request: Record, position: int) -> None:
        path, savers = decode_path(request["path"]), claim.model.savers
        self._saver = savers[path] = savers.get(path) or Saver(claim, request)
        self._saver.adopt()
        if "is_late" not in request or position not in self._saver.subgraphs:
            self._saver.add_subgraph(claim, request, position)
        self._partitions = self._saver.subgraphs[position].partitions
        self._tables = {each["data"][0]: each["index"] for each in request["tensors"] if each.get("data", (0, 0))[1]}

    def _find(self, partition: Partition) -> SavedPartition | None:
        return next((each for each in self._partitions if tuple(each.nodes) == partition.nodes), None)

    def add_partition(self, partition: Partition, leaving: Sequence[int]) -> None:
        known = self._find(partition)
        if known and list(known.leaving) == leaving:
            return
        # Another runtime, which cut the model elsewhere, may have saved the old file.
        self._partitions[:] = [each for each in self._partitions if set(each.nodes).isdisjoint(partition.nodes)]
        self._partitions.append(SavedPartition(partition.nodes, leaving, *partition.tensor_lists(), plans=[]))

    def add_plan(self, partition: Partition, key: Sequence[Shape], threads: int, compiled: Compiled) -> None:
        if saved := self._find(partition):
            self._saver.adopt()
            plan = SavedPlan(threads, [list(part) for part in key], compiled.refusal)
            self._saver.add_plan(saved, plan, compiled, self._tables)
