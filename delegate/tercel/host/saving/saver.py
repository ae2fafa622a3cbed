"""The option save-cached-network: keeps a file up to date with what the compiler makes for an interpreter."""

from __future__ import annotations

import functools
import mmap
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from tercel.base.errors import ModelChangedError, TercelError, explain
from tercel.base.files import check_output, open_to_read, write_atomically
from tercel.compiler.partition import Partition
from tercel.compiler.segment import Compiled
from tercel.host.delegation import Delegation
from tercel.host.later import later
from tercel.host.logger import WARNING, log
from tercel.host.protocol import Record, decode_path
from tercel.host.saving import outdated
from tercel.host.saving.gathering import Gathering, SubgraphGathering, renamed
from tercel.options.table import MAX_THREADS
from tercel.plan import file
from tercel.plan.file import (
    MAGIC,
    MAX_PLAN_BYTES,
    MAX_PLANS,
    Index,
    SavedPartition,
    SavedSubgraph,
)
from tercel.plan.records import PlanRecord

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


def _exceed_limits(plans: Sequence[PlanRecord]) -> bool:
    return len(plans) > MAX_PLANS or (len(plans) > 1 and sum(plan.size_bytes for plan in plans) > MAX_PLAN_BYTES)


class Saver(Gathering):
    def __init__(self, delegation: Delegation, request: Record) -> None:
        super().__init__(delegation, request)
        self.path = decode_path(request["path"])
        self._reused = delegation.model.reused.setdefault(self.path, {})
        self._has_given_up = False
        self.is_full = False  # some segment has more plans than a file should hold
        self._changes, self._changes_written = 0, 0  # the calls that have compiled something
        self._is_written = True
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
            addresses = {number: self.keep(memory) for number, memory in enumerate(weights)}
            positions = [position for position, each in self._reused.items() if each == descriptor]
            for subgraph in index.subgraphs:
                if subgraph.position in positions:
                    partitions = [renamed(partition, addresses) for partition in subgraph.partitions]
                    self.subgraphs[subgraph.position] = subgraph._replace(partitions=partitions)
            for position in positions:
                del self._reused[position]
            self.has_adopted = True

    def add_plan(self, partition: SavedPartition, plan: PlanRecord, compiled: Compiled, tables: dict[int, int]) -> None:
        super().add_plan(partition, plan, compiled, tables)
        siblings = [each for each in partition.plans if each.segment == plan.segment]
        self.is_full |= _exceed_limits(siblings)
        # A script's oldest plans go. Whoever holds the file back was promised them all, and stops adding.
        while _exceed_limits(siblings) and not self._is_held_back:
            partition.plans.remove(siblings.pop(0))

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

    def write(self) -> None:
        """Raises TercelError."""
        if self.refusal:
            raise TercelError(f"{self.refusal}, so the plan cannot be saved")
        check_destination(self.path)
        write_atomically(self.path, self.snapshot().content())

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

    def note_change(self) -> None:
        """When the interpreter's method returns, and so once for all partitions."""
        self._is_written = False
        if not self._is_held_back:
            later(self._count_change)


class SubgraphSaver(SubgraphGathering):
    """Also compiles for the shapes of an outdated file."""

    def __init__(self, delegation: Delegation, request: Record, position: int) -> None:
        self._saver = delegation.model.shared((Saver, request["path"]), lambda: Saver(delegation, request))
        self._saver.sources.append(weakref.ref(self))
        self._saver.adopt()
        self._subgraph = delegation.subgraph
        self._live: list[weakref.ref[Partition]] = []
        super().__init__(self._saver, delegation, request, position)

    def add_partition(self, partition: Partition, leaving: Sequence[int]) -> None:
        self._live.append(weakref.ref(partition))
        super().add_partition(partition, leaving)

    def add_plan(
        self, partition: Partition, segment: int, threads: int, compiled: Compiled, inputs: Sequence[Sequence[int]]
    ) -> None:
        self._saver.adopt()
        super().add_plan(partition, segment, threads, compiled, inputs)

    def before_compiling(self) -> None:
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
            compiled = self._delegation.compile(segment, plan.key, plan.tape.free, threads).for_file
        except ModelChangedError:
            raise
        except Exception:  # the script has not asked for these shapes
            return None
        self.add_plan(partition, plan.segment, plan.threads, compiled, plan.subgraph_shapes)
        return compiled.record
