"""What is gathered of the two sides before they are judged, for fixed shapes and for a stream alike."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tercel.base.errors import TercelError
from tercel.commands.compare.detectors import cut_before_choice
from tercel.graph.constant import Array
from tercel.harness.contract import Contract
from tercel.harness.job import QUIET, Job
from tercel.harness.probe import Probe
from tercel.harness.session import BUILTIN, REFERENCE, Feed, RunError, Session
from tercel.numerics.agreement import OutputDifference, judge
from tercel.ops.arithmetic import is_dynamic_range

Results = list[list[Array]]  # for each call that is checked, each output
_ONLY_ROUNDING = "it differs by rounding, which is small in each layer, and adds up"
_SAME_SELECTION = "it differs on a near tie: what it is chosen from agrees, and it is chosen rightly"


class Calls(NamedTuple):
    first: Feed
    replay: Callable[[Session], Results]  # makes them all on a further interpreter


@dataclass
class Side:
    """Its interpreter is new and sees every call in order, so a stateful model goes through the same states in each."""

    session: Session
    load_seconds: float
    results: Results
    rounds: list[list[float]] = field(default_factory=list)  # the seconds of each warm call


def differences(job: Job, stock: Side, ours: Side, calls: Calls) -> list[OutputDifference]:
    found = _against_tflite(job, stock, ours.results, calls)
    if all(difference.agrees for difference in found):
        return found
    with contextlib.suppress(TercelError):  # the verdict stands if the halves cannot be run
        for position in _rightly_chosen(job, ours, calls):
            if not found[position].agrees:
                found[position] = replace(found[position], agrees=True, problem="", note=_SAME_SELECTION)
    return found


def _rightly_chosen(job: Job, ours: Side, calls: Calls) -> list[int]:
    """The outputs that are what CpuRef makes of tercel's own scores, if those agree with TFLite's."""
    halves = cut_before_choice(job.model, ours.session.subgraph)
    if halves is None:
        return []
    network = replace(job, model=halves.network, signature=None)
    stock, between = network.stock(), calls.replay(network.delegated(QUIET))
    if not all(each.agrees for each in _against_tflite(network, Side(stock, 0, calls.replay(stock)), between, calls)):
        return []
    exact = Job(halves.selection).delegated(QUIET | {"backends": "CpuRef"}).run_each(between)
    steps = _steps(job, ours.session)
    return [
        position
        for position, expected in zip(halves.outputs, zip(*exact, strict=True), strict=True)
        if judge("", [outputs[position] for outputs in ours.results], [expected], steps[position]).agrees
    ]


def _steps(job: Job, session: Session) -> list[float]:
    """For each output, the distance between its values if it is quantized, and else 0."""
    dequantized = job.model.dequantized_steps(session.subgraph)
    return [1.0 if p.scale and p.dtype.kind in "iu" else dequantized.get(p.index, 0.0) for p in session.outputs]


def _against_tflite(job: Job, stock: Side, ours: Results, calls: Calls) -> list[OutputDifference]:
    steps = _steps(job, stock.session)
    witnesses = [stock.results]
    # The reference kernels are slow, so they are heard only before a verdict against tercel.
    for kernels in (BUILTIN, REFERENCE):
        with contextlib.suppress(RunError):  # some models run on XNNPACK alone
            witnesses.append(calls.replay(replace(job, threads=1).stock(kernels)))
        found = []
        for position, port in enumerate(stock.session.outputs):
            mine, *theirs = ([outputs[position] for outputs in results] for results in (ours, *witnesses))
            found.append(judge(port.alias, mine, theirs, steps[position]))
        if all(difference.agrees for difference in found):
            return found
    rounds_inputs = any(map(is_dynamic_range, job.model.graph(stock.session.subgraph).nodes))
    doubtful = [n for n, each in enumerate(found) if not each.agrees and (steps[n] or rounds_inputs)]
    with contextlib.suppress(TercelError):
        if doubtful and _each_layer_agrees(job, stock.session, calls.first):
            exact = calls.replay(job.delegated(QUIET | {"backends": "CpuRef"}))
            for position in doubtful:
                mine, *theirs = ([outputs[position] for outputs in each] for each in (ours, *witnesses, exact))
                is_exact = all(map(np.array_equal, mine, theirs[-1]))
                if is_exact or (rounds_inputs and judge("", mine, theirs, steps[position]).agrees):
                    found[position] = replace(found[position], agrees=True, problem="", note=_ONLY_ROUNDING)
    return found


def _each_layer_agrees(job: Job, stock: Session, feed: Feed) -> bool:
    """Where all of TFLite's kernels round alike, their gap says nothing."""
    probe = Probe(job.model, job.signature)
    given = {port.index: value for port, value in zip(stock.inputs, feed, strict=True)}
    layers = Contract(probe, given, {**job.options, **QUIET}).layers(range(len(probe.graph.nodes)))
    return not any(verdict.problem for verdict in layers.values())
