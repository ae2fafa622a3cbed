"""A profile as plain text that fits 80 columns."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tercel.base.text import counted, dimensions, figures, printable, ranges
from tercel.reports.profile.rows import Profile, Row

_WIDTH = 80
_INDENT = " " * 4
_ROW = "{:>3} {:<20} {:>7} {:>7} {:>7} {:>7} {:>6} {:>6} {:>4} {:>4}"
_GROUP = "{:<26} {:<27} {:>5} {:>7} {:>6} {:>4}"


class Line(NamedTuple):
    text: str
    style: str = ""  # a terminal may show it: "bold", "dim" or "yellow"


def _number(value: float | None, width: int, decimals: int) -> str:
    """With as many of the decimals as fit."""
    if value is None:
        return "-"
    texts = (f"{value:.{places}f}" for places in range(decimals, -1, -1))
    return next((text for text in texts if len(text) <= width), f"{value:.0e}")


def _ms(value: float) -> str:
    return _number(value, 7, 4 if value < 0.1 else 3)


def _wrapped(text: str, style: str = "", indent: str = "") -> Iterator[Line]:
    # A character outside ASCII may take two columns.
    width = _WIDTH if text.isascii() else _WIDTH // 2
    for line in textwrap.wrap(printable(text), width, initial_indent=indent, subsequent_indent=indent):
        yield Line(line, style)


def _cell(text: str, width: int) -> str:
    text = printable(text).encode("ascii", "replace").decode()
    return text if len(text) <= width else f"{text[: width - 2]}.."


def _details(row: Row, profile: Profile) -> Iterator[str]:
    if _cell(row.op, 20) != row.op:
        yield row.op
    where = "/".join(filter(None, (row.backend, row.precision, row.layout)))
    yield " ".join(filter(None, (where, row.kernel, row.remark)))
    facts = [f"subgraph {row.subgraph}"] if row.subgraph else []
    if row.operators:
        inputs = ", ".join(map(dimensions, row.input_shapes))
        weights = "" if row.filter_shape is None else f" * {dimensions(row.filter_shape)}"
        shapes = f": {inputs}{weights} -> {', '.join(map(dimensions, row.output_shapes))}" if row.output_shapes else ""
        facts.append(f"op {ranges(row.operators)}{shapes}{' and other sizes' if row.sizes_vary else ''}")
    if row.calls != profile.runs:
        facts.append(counted(row.calls, "call"))
    if facts:
        yield ", ".join(facts)
    if row.estimates:
        yield f"estimated: {figures(row.estimates)}"


def _rows(profile: Profile, numbers: Iterable[int]) -> Iterator[Line]:
    yield Line(_ROW.format("#", "operator", "mean ms", "min", "max", "last", "share", "GOPs", "GOPS", "peak"), "bold")
    for number in numbers:
        row = profile.rows[number]
        cells = (
            *map(_ms, (row.mean_ms, row.min_ms, row.max_ms, row.last_ms)),
            f"{row.share:.1%}",
            _number(row.giga_operations, 6, 4),
            _number(row.giga_operations_per_second, 4, 1),
            "-" if row.peak_share is None else f"{row.peak_share:.0%}",
        )
        line = _ROW.format(number, _cell(row.op, 23 - max(len(str(number)), 3)), *cells)
        yield Line(line.replace("  ", " ", max(len(line) - _WIDTH, 0)), "yellow" if row.step is None else "")
        for detail in _details(row, profile):
            yield from _wrapped(detail, "dim", _INDENT)


def _summary(profile: Profile) -> Iterator[Line]:
    yield Line(_GROUP.format("operator", "kernel", "calls", "ms", "share", "GOPS"), "bold")
    for group in profile.summary:
        names = _cell(group.op, 26), _cell(group.kernel, 27)
        calls = _number(group.calls_per_run, 5, 0 if group.calls_per_run.is_integer() else 2)
        rate = _number(group.giga_operations_per_second, 4, 1)
        yield Line(_GROUP.format(*names, calls, _ms(group.ms_per_run), f"{group.share:.1%}", rate))


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:.1f} MiB" if size_bytes >= 2**20 else f"{size_bytes / 2**10:.1f} KiB"


def lines(profile: Profile) -> Iterator[Line]:
    """The totals come last, where they stay on the screen."""
    yield from _rows(profile, range(len(profile.rows)))
    yield Line("")
    yield from _summary(profile)
    yield Line("")
    yield Line(f"{'creation':<12} {'calls':>7} {'ms':>8}", "bold")
    yield from (Line(f"{phase.name:<12} {phase.calls:>7} {phase.total_ms:>8.2f}") for phase in profile.creation)
    yield Line("")
    yield Line(f"Memory: {_size(profile.arena_bytes)} of arena, {_size(profile.weight_bytes)} of packed weights")
    rates = (f"{rate:.0f} GOPS in {kind}" for kind, rate in profile.peak.giga_operations_per_second.items())
    yield from _wrapped(f"Measured peak: {', '.join(rates)}, {profile.peak.gigabytes_per_second:.1f} GB/s")
    for backend, totals in profile.estimates.items():
        yield from _wrapped(f"Estimated by {backend} for a run, not measured: {figures(totals)}")
    yield from _totals(profile)


def brief_lines(profile: Profile, count: int) -> Iterator[Line]:
    """The totals, and so many of the costliest rows."""
    yield from _totals(profile)
    yield Line("")
    yield from _rows(profile, sorted(range(len(profile.rows)), key=lambda n: -profile.rows[n].ms_per_run)[:count])
    yield Line("")


def _totals(profile: Profile) -> Iterator[Line]:
    runs = f"{counted(profile.runs, 'run')} after {counted(profile.warm_up_runs, 'warm-up run')}"
    total = f"{_ms(profile.invoke_ms)} ms, the mean of {runs}, {counted(profile.threads, 'thread')}"
    stock = "" if profile.stock_ms is None else f"; stock takes {_ms(profile.stock_ms)} ms"
    yield from _wrapped(f"{profile.model}: {total}{stock}", "bold")
