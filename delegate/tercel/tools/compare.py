"""Stock TFLite against tercel on one model: speed, load time, operators claimed and agreement."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tercel.errors import TercelError
from tercel.formats.files import FilePath
from tercel.formats.model import Model, read_model
from tercel.graph.constant import Array
from tercel.tools.agreement import OutputDifference, judge
from tercel.tools.explain import count_claimed
from tercel.tools.feeds import Shapes, choose_feeds
from tercel.tools.session import BUILTIN, REFERENCE, Feed, Port, RunError, Session, make_delegate
from tercel.tools.timing import interleave

# Told what is being done, and what share of the whole is done.
Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p95_ms: float
    load_ms: float  # from the model's bytes to the first result
    runs: int


@dataclass(frozen=True)
class Comparison:
    model: str
    threads: int
    stock: Timing
    tercel: Timing
    speedup: float  # the median over the rounds of stock's time divided by tercel's
    speedup_low: float  # the lower quartile
    speedup_high: float  # the upper quartile
    rounds: int
    operators: int
    claimed: int
    agrees: bool
    outputs: list[OutputDifference]


@dataclass(frozen=True)
class _Contender:
    session: Session
    load_seconds: float
    results: list[list[Array]]  # for each feed, each output


def compare(
    model: Model | FilePath,
    *,
    threads: int = 1,
    input_file: FilePath | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    options: Mapping[str, object] | None = None,
    seconds: float = 2.0,
    progress: Progress = lambda activity, done: None,
) -> Comparison:
    """Checks the outputs, and then times the two in turns for about `seconds`."""
    if threads < 1 or not 0 < seconds < math.inf:
        raise TercelError(f"threads and seconds must be positive, not {threads} and {seconds}")
    model = read_model(model)
    progress("running stock TFLite", 0.0)
    feeds = choose_feeds(model, input_file, shapes, signature)
    stock = _start(lambda: Session(model, threads, signature=signature), feeds)
    progress("running tercel", 0.05)
    ours = _start(lambda: Session(model, threads, delegate=make_delegate(options), signature=signature), feeds)
    progress("running TFLite's builtin kernels", 0.1)
    outputs = _differences(model, signature, feeds, stock, ours)

    contenders = [_timed(side.session, feeds) for side in (stock, ours)]
    rounds = interleave(contenders, seconds, threads > 1, lambda done: progress("timing", 0.15 + 0.85 * done))
    ratios = [np.median(theirs) / np.median(mine) for theirs, mine in zip(*rounds, strict=True)]
    low, speedup, high = np.percentile(ratios, [25, 50, 75]).tolist()
    claimed, operators = count_claimed(ours.session.reports)
    return Comparison(
        model=model.name,
        threads=threads,
        stock=_timing(rounds[0], stock.load_seconds),
        tercel=_timing(rounds[1], ours.load_seconds),
        speedup=speedup,
        speedup_low=low,
        speedup_high=high,
        rounds=len(ratios),
        operators=operators,
        claimed=claimed,
        agrees=all(output.agrees for output in outputs),
        outputs=outputs,
    )


def _start(make: Callable[[], Session], feeds: Sequence[Feed]) -> _Contender:
    """A new interpreter sees every feed once, in order, so a stateful model goes through the same states in each."""
    begin = time.perf_counter()
    session = make()
    first = session.run(feeds[0])
    load_seconds = time.perf_counter() - begin
    return _Contender(session, load_seconds, [first, *map(session.run, feeds[1:])])


def _differences(
    model: Model, signature: str | None, feeds: Sequence[Feed], stock: _Contender, ours: _Contender
) -> list[OutputDifference]:
    dequantized = model.dequantized_steps(stock.session.subgraph)

    def step(port: Port) -> float:
        return 1.0 if port.scale and port.dtype.kind in "iu" else dequantized.get(port.index, 0.0)

    witnesses = [stock.results]
    # The reference kernels are slow, so they are heard only before a verdict against tercel.
    for kernels in (BUILTIN, REFERENCE):
        with contextlib.suppress(RunError):  # some models run on XNNPACK alone
            witnesses.append(list(map(Session(model, kernels=kernels, signature=signature).run, feeds)))
        differences = []
        for position, port in enumerate(stock.session.outputs):
            mine, *theirs = ([outputs[position] for outputs in results] for results in (ours.results, *witnesses))
            differences.append(judge(port.alias, mine, theirs, step(port)))
        if all(difference.agrees for difference in differences):
            break
    return differences


def _timed(session: Session, feeds: Sequence[Feed]) -> Callable[[], float]:
    endless = itertools.cycle(feeds)
    return lambda: session.invoke(next(endless))


def _timing(blocks: list[list[float]], load_seconds: float) -> Timing:
    times = np.concatenate(blocks)
    median_ms, p95_ms = (1e3 * np.percentile(times, [50, 95])).tolist()
    return Timing(median_ms, p95_ms, 1e3 * load_seconds, times.size)
