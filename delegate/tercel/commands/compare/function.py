"""Stock TFLite against tercel on one model: speed, load time, operators claimed and agreement."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tercel.backends.selection import read_options
from tercel.base.errors import TercelError
from tercel.base.files import FilePath
from tercel.base.machine.cores import allowed_cores
from tercel.commands.compare.flags import CALLS, FEWEST_CALLS
from tercel.commands.compare.sides import Calls, Side, differences
from tercel.commands.compare.streaming import StreamRace, StreamSummary
from tercel.graph.constant import Array
from tercel.harness.data.sizes import Shapes, has_range
from tercel.harness.job import Job
from tercel.harness.runtime import OnRuntime
from tercel.harness.session import Feed, Session
from tercel.harness.timing import Progress, check_seconds, interleave
from tercel.numerics.agreement import OutputDifference
from tercel.tflite.model import Model

CLOSE_ENOUGH = 0.05  # a count of threads is as good as the best if it takes at most this share longer


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p95_ms: float
    load_ms: float  # from the model's bytes to the first result
    runs: int


@dataclass(frozen=True)
class Comparison(OnRuntime):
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
    # With a range of sizes. The times and speed-ups above are then those of the warm calls, resizing included.
    stream: StreamSummary | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class ThreadPoint(Comparison):
    stock_scaling: float  # how many times as fast as with the fewest threads: the median over the rounds
    tercel_scaling: float


@dataclass(frozen=True)
class ThreadCurve(OnRuntime):
    model: str
    cores: int  # that this process may use
    recommended_threads: int  # for tercel
    agrees: bool
    points: list[ThreadPoint]  # from the fewest threads to the most


@dataclass(frozen=True)
class _Pair:
    stock: Side
    ours: Side
    outputs: list[OutputDifference]
    stream: StreamSummary | None = None


def compare(
    model: Model | FilePath,
    *,
    threads: int = 1,
    input_file: FilePath | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    options: Mapping[str, object] | None = None,
    seconds: float = 2.0,
    calls: int | None = None,
    progress: Progress = lambda activity, done: None,
) -> Comparison:
    """Checks the outputs, and then times the two in turns for about `seconds`.

    If `shapes` holds a range, such as (1, "8..256"), each call has new sizes, and a first pass has `calls` of them.
    """
    job = Job(model, input_file, shapes, signature, options, threads)
    return _measure(job, [threads], seconds, calls, progress)[0][0]


def compare_threads(
    model: Model | FilePath,
    threads: Iterable[int],
    *,
    input_file: FilePath | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    options: Mapping[str, object] | None = None,
    seconds: float = 2.0,
    calls: int | None = None,
    progress: Progress = lambda activity, done: None,
) -> ThreadCurve:
    """As `compare` for each count, with `seconds` for each. All take turns, so that the counts compare fairly too."""
    if read_options(options or {}).number_of_threads:
        raise TercelError("the option number-of-threads fixes tercel's count: unset it to compare several counts")
    counts = sorted(set(threads))
    job = Job(model, input_file, shapes, signature, options, min(counts, default=0))
    results, typical = _measure(job, counts, seconds, calls, progress)
    scalings = np.median(typical[0] / typical, axis=-1).tolist()
    points = [
        ThreadPoint(**vars(result), stock_scaling=stock, tercel_scaling=ours)
        for result, (stock, ours) in zip(results, scalings, strict=True)
    ]
    recommended = recommend({point.threads: point.tercel_scaling for point in points})
    return ThreadCurve(job.model.name, len(allowed_cores()), recommended, all(point.agrees for point in points), points)


def recommend(speeds: Mapping[int, float]) -> int:
    """The fewest threads that are about as fast as the best: more would only take cores from other work."""
    return min(count for count, speed in speeds.items() if speed * (1 + CLOSE_ENOUGH) >= max(speeds.values()))


def _measure(
    job: Job, counts: Sequence[int], seconds: float, calls: int | None, progress: Progress
) -> tuple[list[Comparison], Array]:
    """A comparison for each count of threads, and the seconds of a typical call by count, side and round."""
    check_seconds(seconds)
    jobs = [replace(job, threads=threads) for threads in counts]
    progress("running stock TFLite", 0.0)
    if has_range(job.shapes):
        pairs = _race_on_stream(jobs, seconds * len(jobs), CALLS if calls is None else calls, progress)
    elif calls is None:
        pairs = _race(jobs, seconds * len(jobs), progress)
    else:
        raise TercelError("calls is the length of a stream, which needs a shape with a range, such as 1,8..256")
    # In a stream the calls differ, and one that compiles must count.
    average: Callable[[list[float]], float] = statistics.fmean if pairs[0].stream else statistics.median
    typical = np.array([[list(map(average, side.rounds)) for side in (pair.stock, pair.ours)] for pair in pairs])
    results = []
    for threads, pair, both in zip(counts, pairs, typical, strict=True):
        low, speedup, high = np.percentile(both[0] / both[1], [25, 50, 75]).tolist()
        claimed, operators = pair.ours.session.count_claimed()
        results.append(
            Comparison(
                model=job.model.name,
                threads=threads,
                stock=_timing(pair.stock),
                tercel=_timing(pair.ours),
                speedup=speedup,
                speedup_low=low,
                speedup_high=high,
                rounds=len(pair.ours.rounds),
                operators=operators,
                claimed=claimed,
                agrees=all(output.agrees for output in pair.outputs),
                outputs=pair.outputs,
                stream=pair.stream,
            )
        )
    return results, typical


def _race(jobs: Sequence[Job], seconds: float, progress: Progress) -> list[_Pair]:
    feeds = jobs[0].feeds()

    def check(job: Job, done: float) -> _Pair:
        progress("running stock TFLite", done)
        stock = _start(job.stock, feeds)
        progress("running tercel", done + 0.05 / len(jobs))
        ours = _start(job.delegated, feeds)
        progress("running TFLite's builtin kernels", done + 0.1 / len(jobs))
        calls = Calls(feeds[0], lambda session: session.run_each(feeds))
        return _Pair(stock, ours, differences(job, stock, ours, calls))

    pairs = [check(job, 0.15 * position / len(jobs)) for position, job in enumerate(jobs)]
    sides = [side for pair in pairs for side in (pair.stock, pair.ours)]
    timers, threaded = [side.session.timer(feeds) for side in sides], any(job.threads > 1 for job in jobs)
    timed = interleave(timers, seconds, threaded, lambda done: progress("timing", 0.15 + 0.85 * done))
    for side, rounds in zip(sides, timed, strict=True):
        side.rounds = rounds
    return pairs


def _race_on_stream(jobs: Sequence[Job], seconds: float, calls: int, progress: Progress) -> list[_Pair]:
    if not isinstance(calls, int) or calls < FEWEST_CALLS:
        raise TercelError(f"calls must be a whole number of at least {FEWEST_CALLS}, not {calls!r}")
    race = StreamRace(jobs, calls)
    race.run_first_pass(progress)
    progress("running TFLite's builtin kernels", 0.5)
    both = list(zip(race.sides[::2], race.sides[1::2], strict=True))
    outputs = [differences(jobs[0], stock, ours, race.calls()) for stock, ours in both]
    race.run_warm(seconds, progress)
    return [_Pair(*both[job], outputs[job], race.summary(job)) for job in range(len(jobs))]


def _start(make: Callable[[], Session], feeds: Sequence[Feed]) -> Side:
    begin = time.perf_counter()
    session = make()
    first = session.run(feeds[0])
    load_seconds = time.perf_counter() - begin
    return Side(session, load_seconds, [first, *map(session.run, feeds[1:])])


def _timing(side: Side) -> Timing:
    times = np.concatenate(side.rounds)
    median_ms, p95_ms = (1e3 * np.percentile(times, [50, 95])).tolist()
    return Timing(median_ms, p95_ms, 1e3 * side.load_seconds, times.size)
