"""Turns the timers of an interpreter's subgraphs into a profile."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tercel.graph.constant import Array
from tercel.reports.profile.peak import measure_peak
from tercel.reports.profile.recording import Recording, Timed
from tercel.reports.profile.rows import TFLITE, Event, Group, Peak, Phase, Profile, Row
from tercel.reports.profile.steps import Work
from tercel.reports.profile.timers import Times

_ON_CPU = ("CpuAcc", "CpuRef")
BETWEEN = Work((), "(between steps)", "", TFLITE, "", "", "interpreter", "what no other row counts")


class Observed(NamedTuple):
    """What only the caller of `invoke` can see. The timers hold these runs and no others."""

    warm_up_runs: int
    invoke_seconds: Sequence[float]
    between_seconds: Sequence[float]  # for each run, what the timers did not count
    events: Array  # of one typical run
    remainder: Work = BETWEEN


class _Entry(NamedTuple):
    subgraph: int
    timed: Timed
    times: Times
    seconds_per_run: float


def _in_running_order(entries: list[_Entry], events: Array | None) -> list[_Entry]:
    """Without events, partitions and TFLite's nodes go by their first operators, which is nearly the same."""
    firsts: dict[tuple[int, int | None], int] = {}
    for subgraph, timed, *_ in entries:
        place = subgraph, timed.segment
        firsts[place] = min([*timed.work.operators, firsts.get(place, 1 << 31)])
    starts = {} if events is None else {int(event["timer"]): event["start"] for event in events[::-1]}

    def position(entry: _Entry) -> tuple[float, int, int]:
        work, timer, _, segment, _ = entry.timed
        first = min(work.operators) if segment is None else firsts[entry.subgraph, segment]
        return starts.get(timer.ctypes.data, np.inf), entry.subgraph, first

    return sorted(entries, key=position)


def _raised_to_fastest(peak: Peak, entries: Sequence[_Entry]) -> Peak:
    """Other work may have slowed the measurement. A direct product does every multiplication that it is counted for."""
    rates = dict(peak.giga_operations_per_second)
    for _, (work, *_), times, _ in entries:
        is_product = work.backend in _ON_CPU and work.kernel.startswith("gemm") and "sparse" not in work.kernel
        if is_product and work.precision in rates and work.giga_operations and times.least:
            rates[work.precision] = max(rates[work.precision], work.giga_operations / times.least)
    return Peak(rates, peak.gigabytes_per_second)


def _row(entry: _Entry, run_seconds: float, peak: Peak) -> Row:
    subgraph, (work, _, partition, segment, step), times, seconds_per_run = entry
    rate = work.giga_operations / times.mean if work.giga_operations and times.mean else None
    most = peak.giga_operations_per_second.get(work.precision) if work.backend in _ON_CPU else None
    return Row(
        subgraph=subgraph,
        partition=partition,
        segment=segment,
        step=step,
        **work._replace(estimates=dict(work.estimates or {}))._asdict(),
        calls=times.calls,
        mean_ms=1e3 * times.mean,
        min_ms=1e3 * times.least,
        max_ms=1e3 * times.most,
        last_ms=1e3 * times.last,
        ms_per_run=1e3 * seconds_per_run,
        share=seconds_per_run / run_seconds if run_seconds else 0.0,
        giga_operations_per_second=rate,
        peak_share=rate / most if rate and most else None,
    )


def _summary(rows: Sequence[Row]) -> list[Group]:
    members = defaultdict(list)
    for row in rows:
        members[row.op, row.backend, row.kernel].append(row)
    groups = []
    for key, group in members.items():
        calls = [row.ms_per_run / row.mean_ms if row.mean_ms else 1.0 for row in group]
        operations = sum(count * (row.giga_operations or 0) for count, row in zip(calls, group, strict=True))
        operations *= not any(row.sizes_vary for row in group)
        ms, share = sum(row.ms_per_run for row in group), sum(row.share for row in group)
        groups.append(Group(*key, round(sum(calls), 2), ms, share, 1e3 * operations / ms if operations * ms else None))
    return sorted(groups, key=lambda group: -group.ms_per_run)


def _estimates(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    totals: dict[str, dict[str, float]] = {}
    for row in rows:
        calls = round(row.ms_per_run / row.mean_ms, 6) if row.mean_ms else 1.0
        for name, value in row.estimates.items():
            total = totals.setdefault(row.backend, {})
            total[name] = total.get(name, 0.0) + calls * value
    return totals


def _creation(recordings: Sequence[Recording]) -> list[Phase]:
    seconds: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    for recording in recordings:
        seconds.update(recording.phase_seconds)
        calls.update(recording.phase_calls)
    return [Phase(name, calls[name], 1e3 * total) for name, total in seconds.items()]


def _timeline(entries: Sequence[_Entry], events: Array) -> list[Event]:
    rows = {entry.timed.timer.ctypes.data: number for number, entry in enumerate(entries)}
    begin = events["start"].min() if events.size else 0.0
    timeline = [
        Event(rows[timer], float(1e3 * (start - begin)), 1e3 * seconds)
        for timer, start, seconds in events.tolist()
        if timer in rows
    ]
    return sorted(timeline, key=lambda event: (event.start_ms, -event.duration_ms))


def _remainder(observed: Observed) -> _Entry:
    seconds = np.maximum(observed.between_seconds, 0).tolist()
    times = Times(len(seconds), float(np.mean(seconds)), min(seconds), max(seconds), seconds[-1])
    return _Entry(0, Timed(observed.remainder, np.empty(0)), times, times.mean)


def assemble(model: str, recordings: Sequence[Recording], observed: Observed | None = None) -> Profile:
    """Without `observed`, each timer's first call is the warm-up, and a run is the sum of its rows."""
    all_runs = len(observed.invoke_seconds) if observed else max(sum(each.runs() for each in recordings), 1)
    entries = []
    for subgraph, recording in enumerate(recordings):
        for timed in recording.timed():
            if calls := int(timed.timer["calls"][0]):
                times = Times.of(timed.timer, counts_first=observed is not None)
                entries.append(_Entry(subgraph, timed, times, times.mean * calls / all_runs))
    entries = _in_running_order(entries, observed.events if observed else None)
    timeline = _timeline(entries, observed.events) if observed else []
    entries += [_remainder(observed)] if observed else []

    run_seconds = float(np.mean(observed.invoke_seconds)) if observed else sum(e.seconds_per_run for e in entries)
    plans = [[plan for plan in recording.plans.values() if plan.timers["calls"].any()] for recording in recordings]
    every_plan = [plan for group in plans for plan in group]
    threads = max((plan.threads for plan in every_plan), default=1)
    peak = measure_peak((entry.timed.work.precision for entry in entries), recordings[0].options, threads)
    peak = _raised_to_fastest(peak, entries)
    rows = [_row(entry, run_seconds, peak) for entry in entries]
    warm_up_runs = observed.warm_up_runs if observed else int(all_runs > 1)
    return Profile(
        model=model,
        threads=threads,
        runs=all_runs if observed else all_runs - warm_up_runs,
        warm_up_runs=warm_up_runs,
        invoke_ms=1e3 * run_seconds,
        rows=rows,
        summary=_summary(rows),
        creation=_creation(recordings),
        # The partitions of a subgraph take turns with one arena.
        arena_bytes=sum(max((plan.arena_bytes for plan in group), default=0) for group in plans),
        weight_bytes=sum({at: size for plan in every_plan for at, size in plan.weight_bytes.items()}.values()),
        peak=peak,
        timeline=timeline,
        estimates=_estimates(rows),
    )
