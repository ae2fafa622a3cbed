"""What `tercel precision` prints."""

import argparse
import dataclasses
import math
import statistics

from rich.table import Table

from tercel.base.text import counted, dimensions, ranges
from tercel.commands.precision.float_original import ALIKE_DB
from tercel.commands.precision.function import Fault, Precision, TensorPrecision, precision
from tercel.console.flags import job_keywords
from tercel.console.output import (
    BRIEF_ROWS,
    hide_fallback_warning,
    is_brief,
    paragraph,
    plain,
    print_json,
    say,
    say_more,
    show,
    table,
)
from tercel.console.status import EXIT_DISAGREE, complain, note_activity
from tercel.harness.runtime import runtime_line
from tercel.reports.profile.rows import TFLITE


def run(arguments: argparse.Namespace) -> int:
    hide_fallback_warning()
    note_activity(f"running {arguments.model}")
    result = precision(arguments.model, against=arguments.against, dump=arguments.dump, **job_keywords(arguments))
    if arguments.json:
        print_json(result)
    elif is_brief(arguments):
        _show_verdict(result)
        say()
        (_show_errors if result.against is None or result.first_fault else _show_against)(_worst_rows(result))
        say(runtime_line())
        say_more()
    else:
        _show_statistics(result)
        _show_errors(result)
        _show_groups(result)
        if result.against is not None:
            _show_against(result)
        say(runtime_line())
        _show_verdict(result)
    if result.first_fault:
        complain(f"{_place(result.first_fault)} is out of bounds")
        return EXIT_DISAGREE
    return 0


def _worst_rows(result: Precision) -> Precision:
    def weight(row: TensorPrecision) -> tuple[bool, float]:
        if result.against is not None and not result.first_fault:
            return False, row.against.drop_db if row.against else 0.0
        return bool(row.problem), row.own_error / row.bound if row.bound else 0.0

    chosen = {row.tensor for row in sorted(result.tensors, key=weight, reverse=True)[:BRIEF_ROWS]}
    return dataclasses.replace(result, tensors=[row for row in result.tensors if row.tensor in chosen])


def _table(*headers: str, flexible: str) -> Table:
    """Only the flexible column gives way to the width, so that no number is cut."""
    result = table(*headers)
    result.padding = (0, 1, 0, 0)
    for column in result.columns:
        column.no_wrap = column.header != flexible
    return result


def _show(title: str, rows: Table) -> None:
    paragraph(title, "bold")
    show(rows)
    say()


def _number(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def _error(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    return _number(float(f"{value:.1e}")) if unit == "relative" else _number(value)


def _label(row: TensorPrecision) -> tuple[str, str]:
    return "" if row.operator is None else str(row.operator), row.op


def _show_statistics(result: Precision) -> None:
    rows = _table(">#", "operator", ">mean", ">std", ">min", ">max", ">NaN", ">ave_grow_rate", flexible="operator")
    for row in result.tensors:
        s = row.statistics
        cells = (*_label(row), *map(_number, (s.mean, s.std, s.min, s.max)), s.nan_count, _number(s.ave_grow_rate))
        rows.add_row(*map(plain, cells), style="yellow" if s.nan_count or s.infinity_count else "")
    _show("Values", rows)


def _show_errors(result: Precision) -> None:
    rows = _table(">#", "operator", "shape", "type", ">accum.", ">own", ">bound", "", flexible="operator")
    rows.columns[2].no_wrap, rows.columns[2].max_width = False, 16
    for row in result.tensors:
        errors = (_error(each, row.unit) for each in (row.accumulated_error, row.own_error, row.bound))
        mark = "fused" if row.fused_away else "TFLite" if row.backend == TFLITE else ""
        cells = (*_label(row), dimensions(row.shape), row.dtype, *errors)
        rows.add_row(*map(plain, (*cells, "OUT" if row.problem else mark)), style="red" if row.problem else "")
    _show(f"Errors against the {result.reference} kernels (steps, or share of the largest value)", rows)


def _show_groups(result: Precision) -> None:
    for title, groups in (
        ("Fused steps as they really run, each on the reference's inputs", result.fused_steps),
        ("Outputs of the whole plan as it really runs", result.outputs),
    ):
        rows = _table("operators", "tensor", ">error", ">unfused", "", flexible="tensor")
        rows.columns[0].no_wrap, rows.columns[0].max_width = False, 20
        for group in groups:
            errors = (_error(each, group.unit) for each in (group.error, group.unfused_error))
            cells = (ranges(group.operators), _short(group.name), *errors, "OUT" if group.problem else "")
            rows.add_row(*map(plain, cells), style="red" if group.problem else "")
        if groups:
            _show(title, rows)


def _short(name: str) -> str:
    return name if len(name) <= 34 else f"...{name[-31:]}"


def _show_against(result: Precision) -> None:
    rows = _table(">#", "operator", "float tensor", ">SNR dB", ">drop dB", flexible="float tensor")
    for row in result.tensors:
        match = row.against
        cells = (_short(match.name), f"{match.snr_db:.1f}", f"{match.drop_db:.1f}") if match else ("no match", "-", "-")
        rows.add_row(*map(plain, (*_label(row), *cells)), style="yellow" if row.tensor == result.largest_drop else "")
    _show(f"Signal-to-noise ratio against {result.against}", rows)


def _place(fault: Fault) -> str:
    if fault.kind == "whole plan":
        return "the whole plan"
    return f"{'operator' if fault.kind == 'layer' else 'the fused step'} {ranges(fault.operators)} ({fault.op})"


def _show_verdict(result: Precision) -> None:
    for op, note in dict.fromkeys((row.op, row.note) for row in result.tensors if row.note):
        operators = {row.operator or 0 for row in result.tensors if (row.op, row.note) == (op, note)}
        paragraph(f"{op} ({ranges(operators)}) is over its bound, but {note}.")
    if blame := result.blame:
        paragraph(f"Most to blame: operator {blame.operator} ({blame.op}) of {result.against}.", "yellow")
        paragraph(f"Its noise alone leaves {blame.snr_db:.1f} dB in the worst output.")
        say(f"Quantize with --skip {','.join(map(str, blame.skip))} to keep it in float.")
    ratios = [row.against.snr_db for row in result.tensors if row.against]
    if ratios and statistics.median_low(ratios) < ALIKE_DB:
        paragraph(f"Most tensors differ wholly: {result.against} may have other weights or input scaling.", "yellow")
    if first := next(
        (row for row in result.tensors if row.statistics.nan_count or row.statistics.infinity_count), None
    ):
        place = "an input" if first.operator is None else f"operator {first.operator} ({first.op})"
        paragraph(f"NaN or infinity first appears in {place}.", "yellow")
    if result.dump is not None:
        say(f"The tensors are in {result.dump}")
    if fault := result.first_fault:
        paragraph(f"First out of bounds: {_place(fault)}.", "bold red")
        paragraph(f"In {fault.name!r}, {fault.problem}.")
    else:
        layers = len({row.operator for row in result.tensors if row.bound is not None})
        checked = f"{counted(layers, 'layer')}, {counted(len(result.fused_steps), 'fused step')}"
        paragraph(f"Within bounds: {checked} and {counted(len(result.outputs), 'output')}.", "green")
