"""Times a stream of sizes: a first pass, with all the compiling that it takes, and then further sizes."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tercel.commands.compare.sides import Calls, Results, Side
from tercel.graph.ir import Shape
from tercel.harness.data.feeds import bounds
from tercel.harness.data.sizes import has_range
from tercel.harness.job import Job
from tercel.harness.session import Feed, Session
from tercel.harness.stream import Stream
from tercel.harness.timing import MIN_ROUNDS, Progress, settle

_TURN_CALLS = 10
_MOST_KEPT_BYTES = 32 << 20  # of one interpreter's outputs


@dataclass(frozen=True)
class Pass:
    calls: int
    stock_ms: float  # the mean of a call
    tercel_ms: float
    speedup: float  # of all its calls together
    plans: int  # that tercel compiled


@dataclass(frozen=True)
class StreamSummary:
    smallest: dict[str, Shape]  # of each input that has a range
    largest: dict[str, Shape]
    different_shapes: int  # in the first pass
    checked_calls: int  # those of the first pass whose outputs were compared
    first: Pass  # it includes loading the model
    warm: Pass


class StreamRace:
    """`sides` holds stock and then tercel for each job. The jobs differ only in their threads."""

    def __init__(self, jobs: Sequence[Job], calls: int) -> None:
        self._stream = stream = Stream(jobs[0], calls)
        self._threaded = any(job.threads > 1 for job in jobs)
        trial, most_bytes = jobs[0].stock(), 0
        for call in (calls - 2, calls - 1):  # so that an end which the model refuses costs no whole pass
            with stream.naming(call):
                most_bytes = max(most_bytes, sum(output.nbytes for output in trial.run(stream.feed(call))))
        self._checked = range(calls - 1, -1, -(1 + calls * most_bytes // _MOST_KEPT_BYTES))
        self.sides = [_load(make) for job in jobs for make in (job.stock, job.delegated)]
        self._first_seconds: list[float] = []
        self._first_plans: list[int] = []

    def run_first_pass(self, progress: Progress) -> None:
        calls = range(self._stream.first_pass)
        turns = []
        for start in calls[::_TURN_CALLS]:
            progress("timing the first pass", 0.5 * start / len(calls))
            turns.append(self._turn(calls[start : start + _TURN_CALLS]))
        for side, seconds in zip(self.sides, np.concatenate(turns, axis=1).tolist(), strict=True):
            self._first_seconds.append(side.load_seconds + sum(seconds))
            self._first_plans.append(side.session.count_plans())
            side.load_seconds += seconds[0]

    def run_warm(self, seconds: float, progress: Progress) -> None:
        """The rounds are few and long, so that compiling which goes on falls into most of them."""
        turns, begin = [], time.perf_counter()
        for start in itertools.count(self._stream.first_pass, _TURN_CALLS):
            turns.append(self._turn(range(start, start + _TURN_CALLS)))
            done = min((time.perf_counter() - begin) / seconds, len(turns) / MIN_ROUNDS, 1)
            progress("timing", 0.6 + 0.4 * done)
            if done == 1:
                break
        for side, times in zip(self.sides, np.concatenate(turns, axis=1), strict=True):
            side.rounds = [each.tolist() for each in np.array_split(times, MIN_ROUNDS)]

    def calls(self) -> Calls:
        return Calls(self._stream.feed(self._checked[-1]), self._replay)

    def _replay(self, session: Session) -> Results:
        results: Results = []
        for call in range(self._stream.first_pass):
            self._call(session, call, self._stream.feed(call), results)
        return results

    def summary(self, job: int) -> StreamSummary:
        stream, pair = self._stream, slice(2 * job, 2 * job + 2)
        stock, ours = self.sides[pair]
        named = zip(stock.session.inputs, stream.sizes, strict=True)
        ends = {port.alias: bounds(sizes) for port, sizes in named if has_range(sizes)}
        first_plans = self._first_plans[pair][1]
        warm_seconds = [sum(map(sum, side.rounds)) for side in (stock, ours)]
        return StreamSummary(
            smallest={name: both[0] for name, both in ends.items()},
            largest={name: both[1] for name, both in ends.items()},
            different_shapes=len({tuple(stream.shapes(call)) for call in range(stream.first_pass)}),
            checked_calls=len(self._checked),
            first=_pass(stream.first_pass, self._first_seconds[pair], first_plans),
            warm=_pass(sum(map(len, ours.rounds)), warm_seconds, ours.session.count_plans() - first_plans),
        )

    def _turn(self, calls: range) -> list[list[float]]:
        """The seconds by side and call. The sides go forwards in one turn, and backwards in the next."""
        feeds = {call: self._stream.feed(call) for call in calls}
        order, seconds = -1 if calls.start // _TURN_CALLS % 2 else 1, []
        for side in self.sides[::order]:
            settle(self._threaded)
            seconds.append([self._call(side.session, call, feed, side.results) for call, feed in feeds.items()])
        return seconds[::order]

    def _call(self, session: Session, call: int, feed: Feed, results: Results) -> float:
        with self._stream.naming(call):
            seconds = session.resize_and_invoke(feed)
            if call in self._checked:
                results.append(session.read_outputs())
        return seconds


def _load(make: Callable[[], Session]) -> Side:
    begin = time.perf_counter()
    session = make()
    return Side(session, time.perf_counter() - begin, [])


def _pass(calls: int, seconds: Sequence[float], plans: int) -> Pass:
    stock, ours = seconds
    return Pass(calls, 1e3 * stock / calls, 1e3 * ours / calls, stock / ours, plans)
