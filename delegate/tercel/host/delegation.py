"""Runs the compiler on one subgraph of a live interpreter, and does around it what the compiler may not."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from tercel.base.tuples import NamedTuple
from tercel.compiler.claim import Claim
from tercel.compiler.segment import Compiled, Segment
from tercel.host.decompositions import Decompositions
from tercel.host.description import read_subgraph
from tercel.host.logger import INFO, WARNING, log
from tercel.host.model import Model
from tercel.host.protocol import Record
from tercel.host.stored import StoredConstants
from tercel.options.values import Options
from tercel.plan.machine import instruction_set, this_machine
from tercel.plan.program import Program
from tercel.plan.records import Lists, flat
from tercel.plan.tape import with_guards_of
from tercel.plan.target import Board
from tercel.reports.observing import SubgraphReport

# The interpreters that are constructed while it is set compile each plan twice: for that board, and to run here.
chosen_board: ContextVar[Board | None] = ContextVar("chosen_board", default=None)


class Plans(NamedTuple):
    to_run: Compiled
    for_file: Compiled


class Delegation:
    def __init__(self, description: Record, options: Options, model: Model) -> None:
        begin = time.perf_counter()
        self.options = options
        self.model = model
        self.constants = StoredConstants(model.shared(StoredConstants, dict))
        self.subgraph = read_subgraph(description, model, self.constants)
        self.board = chosen_board.get()
        self.target = self.board.target(options) if self.board else this_machine(options)
        if "isa" in description:  # a saved plan's, whose claim this must repeat
            self.target = self.target._replace(isa=instruction_set(description["isa"]))
        self.claim = Claim(self.subgraph, options, self.target)
        self.constants.end_claim(self.claim.packed)
        # TFLite offers a subgraph even if the partition that calls it will run it. That one's account is the true one.
        taken = model.shared(SubgraphReport, dict[int, SubgraphReport])
        self.is_taken = description["context"] in taken
        self._reports = {number: SubgraphReport(program, True) for number, program in self.claim.taken.items()}
        for callee in (each for each in description["callees"] if each["number"] in self._reports):
            self._reports[callee["number"]] = taken.setdefault(callee["context"], self._reports[callee["number"]])
        self._reports[self.subgraph.number] = SubgraphReport(self.claim.program)
        self.report = taken.get(description["context"], self._reports[self.subgraph.number])
        self._settle_decompositions(description)
        self.claiming_seconds = time.perf_counter() - begin
        self.after_compiling: list[Callable[[], None]] = []

    def _settle_decompositions(self, description: Record) -> None:
        """TFLite offers every decomposition, even one that it will never run. Nothing is told of those."""
        decompositions = self.model.shared(Decompositions, Decompositions)
        if decompositions.is_unused(description["context"]):
            self.is_taken, self.report = True, SubgraphReport(Program([], [], [], []), True)
        elif not self.is_taken:
            contexts = {each["number"]: each["context"] for each in description["callees"]}
            decompositions.note(self.claim, contexts)
            decompositions.told[description["context"]] = self.report

    def report_of(self, segment: Segment) -> SubgraphReport:
        return self._reports[segment.owner.subgraph.number]

    def compile(self, segment: Segment, key: Lists, free: Sequence[int], threads: int) -> Plans:
        """Raises ModelChangedError unless the model is still the one that was claimed."""
        self.constants.begin_compiling()
        try:
            compiled = for_file = segment.compile(key, free, this_machine(self.options, threads))
            if self.board:
                for_file = segment.compile(key, free, self.board.target(self.options, threads))
                # A shape that the board's plan does not fit must come here too.
                tape = with_guards_of(compiled.record.tape, for_file.record.tape, len(flat(key)))
                compiled = compiled._replace(record=compiled.record._replace(tape=tape))
        finally:
            self.give_notes()
            self.constants.end_compiling()  # other constants are the true cause of any error that they lead to
        self.report_of(segment).plans_compiled += 1
        for work in self.after_compiling:
            work()
        return Plans(compiled, for_file)

    def give_notes(self) -> None:
        """Only the first fault of a backend in a model is a warning."""
        notes, failed = self.claim.program.notes, self.model.failed_backends
        while notes:
            text, backend = notes.pop(0)
            log(self.options, INFO if backend in failed else WARNING, text, once="" if backend else text)
            failed.update([backend] if backend else [])
