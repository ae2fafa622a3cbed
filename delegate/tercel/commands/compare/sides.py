"""What is gathered of the two sides before they are judged, for fixed shapes and for a stream alike."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tercel.base.errors import TercelError
from tercel.commands.compare.detectors import cut_before_detection
from tercel.graph.constant import Array
from tercel.harness.job import QUIET, Job
from tercel.harness.session import BUILTIN, REFERENCE, Port, RunError, Session
from tercel.numerics.agreement import OutputDifference, judge

Results = list[list[Array]]  # for each call that is checked, each output
Replay = Callable[[Session], Results]
_SAME_SELECTION = "the detections differ, but what they are chosen from agrees, and they are chosen rightly"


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
        for position in _rightly_detected(job, ours, replay):
            if not found[position].agrees:
                found[position] = replace(found[position], agrees=True, problem="", note=_SAME_SELECTION)
    return found


def _rightly_detected(job: Job, ours: Side, replay: Replay) -> list[int]:
    """The outputs that are what CpuRef detects in tercel's own scores and boxes, if those agree with TFLite's."""
    halves = cut_before_detection(job.model, ours.session.subgraph)
    if halves is None:
        return []
    network = replace(job, model=halves.network, signature=None)
    stock, between = network.stock(), replay(network.delegated(QUIET))
    if not all(each.agrees for each in _against_tflite(network, Side(stock, 0, replay(stock)), between, replay)):
        return []
    exact = Job(halves.selection).delegated(QUIET | {"backends": "CpuRef"}).run_each(between)
    return [
        position
        for position, expected in zip(halves.outputs, zip(*exact, strict=True), strict=True)
        if judge("", [outputs[position] for outputs in ours.results], [expected], 0).agrees
    ]


def _against_tflite(job: Job, stock: Side, ours: Results, replay: Replay) -> list[OutputDifference]:
    dequantized = job.model.dequantized_steps(stock.session.subgraph)

    def step(port: Port) -> float:
        return 1.0 if port.scale and port.dtype.kind in "iu" else dequantized.get(port.index, 0.0)

    witnesses = [stock.results]
    # The reference kernels are slow, so they are heard only before a verdict against tercel.
    for kernels in (BUILTIN, REFERENCE):
        with contextlib.suppress(RunError):  # some models run on XNNPACK alone
            witnesses.append(replay(replace(job, threads=1).stock(kernels)))
        found = []
        for position, port in enumerate(stock.session.outputs):
            mine, *theirs = ([outputs[position] for outputs in results] for results in (ours, *witnesses))
            found.append(judge(port.alias, mine, theirs, step(port)))
        if all(difference.agrees for difference in found):
            break
    return found
