"""What is gathered of the two sides before they are judged, for fixed shapes and for a stream alike."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from tercel.base.errors import TercelError
from tercel.commands.compare.detectors import cut_before_choice
from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.harness.job import QUIET, Job
from tercel.harness.probe import Probe, indices
from tercel.harness.session import BUILTIN, REFERENCE, RunError, Session
from tercel.numerics.agreement import OutputDifference, judge
from tercel.ops.operator import Trait, has_trait
from tercel.tflite.writer import isolate_subgraph

Results = list[list[Array]]  # for each call that is checked, each output
Replay = Callable[[Session], Results]
_MOST_LAYER_STEPS = 1
_MOST_INPUT_ROUNDING = 2**-6  # of the largest output of a dynamic-range layer: two steps of 8 bits
_ONLY_ROUNDING = "it differs by rounding, which is small in each layer, and adds up"
_SAME_SELECTION = "it differs on a near tie: what it is chosen from agrees, and it is chosen rightly"


@dataclass
class Side:
    """Its interpreter is new and sees every call in order, so a stateful model goes through the same states in each."""

    session: Session
    load_seconds: float
    results: Results
    rounds: list[list[float]] = field(default_factory=list)  # the seconds of each warm call


def differences(job: Job, stock: Side, ours: Side, replay: Replay) -> list[OutputDifference]:
    """`replay` gives a further interpreter the same calls."""
    found = _against_tflite(job, stock, ours.results, replay)
    if all(difference.agrees for difference in found):
        return found
    with contextlib.suppress(TercelError):  # the verdict stands if the halves cannot be run
        for position in _rightly_chosen(job, ours, replay):
            if not found[position].agrees:
                found[position] = replace(found[position], agrees=True, problem="", note=_SAME_SELECTION)
    return found


def _rightly_chosen(job: Job, ours: Side, replay: Replay) -> list[int]:
    """The outputs that are what CpuRef makes of tercel's own scores, if those agree with TFLite's."""
    halves = cut_before_choice(job.model, ours.session.subgraph)
    if halves is None:
        return []
    network = replace(job, model=halves.network, signature=None)
    stock, between = network.stock(), replay(network.delegated(QUIET))
    if not all(each.agrees for each in _against_tflite(network, Side(stock, 0, replay(stock)), between, replay)):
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


def _against_tflite(job: Job, stock: Side, ours: Results, replay: Replay) -> list[OutputDifference]:
    steps = _steps(job, stock.session)
    witnesses = [stock.results]
    # The reference kernels are slow, so they are heard only before a verdict against tercel.
    for kernels in (BUILTIN, REFERENCE):
        with contextlib.suppress(RunError):  # some models run on XNNPACK alone
            witnesses.append(replay(replace(job, threads=1).stock(kernels)))
        found = []
        for position, port in enumerate(stock.session.outputs):
            mine, *theirs = ([outputs[position] for outputs in results] for results in (ours, *witnesses))
            found.append(judge(port.alias, mine, theirs, steps[position]))
        if all(difference.agrees for difference in found):
            return found
    rounds_inputs = any(map(_rounds_its_input, job.model.graph(stock.session.subgraph).nodes))
    doubtful = [n for n, each in enumerate(found) if not each.agrees and (steps[n] or rounds_inputs)]
    with contextlib.suppress(TercelError):
        if doubtful and _each_layer_agrees(job, stock.session.subgraph, replay):
            exact = replay(job.delegated(QUIET | {"backends": "CpuRef"}))
            for position in doubtful:
                mine, *theirs = ([outputs[position] for outputs in each] for each in (ours, *witnesses, exact))
                is_exact = all(map(np.array_equal, mine, theirs[-1]))
                if is_exact or (rounds_inputs and judge("", mine, theirs, steps[position]).agrees):
                    found[position] = replace(found[position], agrees=True, problem="", note=_ONLY_ROUNDING)
    return found


def _rounds_its_input(node: Node) -> bool:
    """The node may have types that tercel has no form for."""
    types = [tensor.dtype for tensor in node.reads()[:2]] if has_trait(node, Trait.PRODUCT) else []
    return types in (["float32", "int8"], ["float32", "int4"])


def _each_layer_agrees(job: Job, subgraph: int, replay: Replay) -> bool:
    """On stock's values for its inputs. Where all of TFLite's kernels round alike, their gap says nothing."""
    graph = job.model.graph(subgraph)
    graph.nodes, graph.outputs = [], graph.inputs
    feed = replay(Session(isolate_subgraph(job.model, graph)))[0]
    probe = Probe(job.model, job.signature)
    theirs = probe.run(dict(zip(indices(probe.graph.inputs), feed, strict=True)), probe.producers).values
    mine = probe.run(theirs, probe.producers, cuts=probe.producers, options={**job.options, **QUIET}).values

    def agrees(tensor: int) -> bool:
        layer = judge("", [mine[tensor]], [[theirs[tensor]]], float(bool(probe.step(tensor))))
        if _rounds_its_input(probe.graph.nodes[probe.producers[tensor]]):
            return layer.largest <= _MOST_INPUT_ROUNDING * layer.magnitude
        return layer.largest <= _MOST_LAYER_STEPS if layer.unit == "steps" else layer.agrees

    return all(map(agrees, probe.producers))
