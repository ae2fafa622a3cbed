"""Times the steps of a model within TFLite's own `invoke`."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence

from tercel.base.errors import TercelError
from tercel.graph.constant import Array
from tercel.harness.job import Job
from tercel.harness.runtime import describe_runtime
from tercel.harness.session import Feed, RunError, Session
from tercel.reports.observing import SubgraphReport
from tercel.reports.profile.assemble import BETWEEN, Observed, assemble
from tercel.reports.profile.rows import TFLITE, Profile, Row
from tercel.reports.profile.steps import Work, boundary, joined
from tercel.reports.profile.timers import EventLog, counted_seconds

PROFILING = {"enable-internal-profiling": True}
_SECONDS = 1.0  # unless the number of runs is given
_FEWEST_RUNS, _MOST_RUNS = 5, 1000


def measure(
    session: Session, feeds: Sequence[Feed], runs: int | None, warm_up: int, seconds: float = _SECONDS
) -> Profile:
    """`session` has the options PROFILING."""
    if warm_up < 0 or (runs is not None and runs < 1):
        raise TercelError(f"runs must be positive and warm_up not negative, not {runs} and {warm_up}")
    recordings = [report.recording for report in session.reports if report.recording]
    if not recordings:
        raise TercelError(f"tercel could not examine {session.model_name}, so there is nothing to profile")
    invoke = session.timer(feeds)
    warm_up = _warm_up(session, feeds, invoke, warm_up)
    for recording in recordings:
        recording.reset()

    log = EventLog()
    events: list[Array] = []
    invoke_seconds: list[float] = []
    between_seconds = []
    end = time.perf_counter() + seconds
    while len(invoke_seconds) < (runs or (_MOST_RUNS if time.perf_counter() < end else _FEWEST_RUNS)):
        keeps_events = len(events) < _MOST_RUNS
        before = counted_seconds()
        with log if keeps_events else contextlib.nullcontext():
            invoke_seconds.append(invoke())
        between_seconds.append(invoke_seconds[-1] - (counted_seconds() - before))
        events += [log.events] if keeps_events else []
    typical = sorted(range(len(events)), key=invoke_seconds.__getitem__)[len(events) // 2]
    remainder = _remainder(session.reports[0])
    observed = Observed(warm_up, invoke_seconds, between_seconds, events[typical], remainder)
    result = assemble(session.model_name, recordings, observed)
    rows = [_with_real_shapes(row, session) if row.backend == TFLITE else row for row in result.rows]
    return dataclasses.replace(result, rows=rows, runtime=describe_runtime())


def with_stock(profile: Profile, job: Job, feeds: Sequence[Feed]) -> Profile:
    """Adds stock's time, unless only tercel can run the model."""
    try:
        invoke = job.stock().timer(feeds)
        for _ in range(profile.warm_up_runs):
            invoke()
        times, end = [invoke()], time.perf_counter() + _SECONDS
        while len(times) < profile.runs and time.perf_counter() < end:
            times.append(invoke())
    except RunError:
        return profile
    return dataclasses.replace(profile, stock_ms=1e3 * sum(times) / len(times))


def _with_real_shapes(row: Row, session: Session) -> Row:
    """Those of the last run. When the row was described, the tensors had the file's placeholders."""
    nodes = [node for node in session.reports[row.subgraph].nodes if node.index in row.operators]
    inputs, outputs = (tuple(session.shape_of(t, row.subgraph) for t in side) for side in boundary(nodes))
    return dataclasses.replace(row, input_shapes=inputs, output_shapes=outputs) if nodes else row


def _warm_up(session: Session, feeds: Sequence[Feed], invoke: Callable[[], float], runs: int) -> int:
    """Returns the number of runs. If `invoke` has compiled, sizes follow the data, so each feed gets one."""
    session.allocate([value.shape for value in feeds[0]])
    plans, done = session.count_plans(), 0
    while done < runs or (done < len(feeds) and session.count_plans() > plans):
        invoke()
        done += 1
    return done


def _remainder(main: SubgraphReport) -> Work:
    """XNNPACK's nodes are found when a partition is prepared. With no partition, their time is the remainder."""
    if main.partitions or not main.recording:
        return BETWEEN
    timed = {index for each in main.recording.timed() if each.timer["calls"][0] for index in each.work.operators}
    left = [node for node in main.nodes if node.index not in timed]
    if not left:
        return BETWEEN
    operators = tuple(node.index for node in left)
    return BETWEEN._replace(operators=operators, op=joined(node.op for node in left), kernel="XNNPACK", remark="")
