"""What `tercel compare` prints."""

import argparse
import functools
import os
import statistics

from rich.text import Text

from tercel.base.errors import TercelError
from tercel.base.text import counted
from tercel.commands.compare import function as tool
from tercel.commands.compare.demo import DEMOS
from tercel.commands.compare.streaming import StreamSummary
from tercel.console.flags import job_keywords
from tercel.console.output import BRIEF_ROWS, is_brief, plain, print_json, say, say_more, show, table
from tercel.console.progress import progress_bar
from tercel.console.status import EXIT_BAD_INPUT, EXIT_DISAGREE, complain
from tercel.harness.data.sizes import spell_shape
from tercel.harness.runtime import describe_runtime, runtime_line
from tercel.harness.session import make_delegate
from tercel.numerics.agreement import OutputDifference
from tercel.tflite.model import Model


def run(arguments: argparse.Namespace) -> int:
    options = dict(arguments.option)
    make_delegate(options)  # a bad option is reported once, not for each model
    counts = arguments.threads
    measure = (
        functools.partial(tool.compare, threads=counts[0])
        if len(counts) == 1
        else functools.partial(tool.compare_threads, threads=counts)
    )
    results: list[tool.Comparison | tool.ThreadCurve] = []
    errors = []
    for name in arguments.models or DEMOS:
        try:
            with progress_bar(name) as progress:
                result = measure(
                    name if arguments.models else Model(name, DEMOS[name]()),
                    seconds=arguments.seconds,
                    calls=arguments.calls,
                    progress=progress,
                    **job_keywords(arguments),
                )
        except TercelError as error:
            complain(str(error))
            errors.append({"model": name, "error": str(error)})
            continue
        if not arguments.json:
            if results:
                say()
            if isinstance(result, tool.ThreadCurve):
                show_curve(result, is_brief(arguments))
            else:
                show_comparison(result, is_brief(arguments))
        results.append(result)

    if arguments.json:
        print_json({"runtime": describe_runtime(), "options": options, "models": results, "errors": errors})
    elif len(comparisons := [result for result in results if isinstance(result, tool.Comparison)]) > 1:
        _show_summary(comparisons)
    if results and not arguments.json:
        say(runtime_line())
    if wrong := [result.model for result in results if not result.agrees]:
        complain(f"the outputs disagree with stock TFLite's on {', '.join(wrong)}")
        return EXIT_DISAGREE
    return EXIT_BAD_INPUT if errors else 0


def show_comparison(result: tool.Comparison, brief: bool = False) -> None:
    say(f"{_heading(result)}, {counted(result.threads, 'thread')}", "bold")
    for section in (
        (_show_speed, _show_agreement, _show_times) if brief else (_show_times, _show_speed, _show_agreement)
    ):
        section(result)
    _show_outputs(result, brief)


def _show_times(result: tool.Comparison) -> None:
    if result.stream:
        _show_passes(result.stream, {"": result.stream})
    else:
        times = table("", ">median ms", ">P95 ms", ">load ms", ">runs")
        for side, timing in (("stock", result.stock), ("tercel", result.tercel)):
            times.add_row(side, *map(_ms, (timing.median_ms, timing.p95_ms, timing.load_ms)), str(timing.runs))
        show(times)


def _show_speed(result: tool.Comparison) -> None:
    spread = f"{result.speedup_low:.2f}x to {result.speedup_high:.2f}x in half of {result.rounds} rounds"
    verdict, style = _speed_verdict(result)
    when = " once warm" if result.stream and result.claimed else ""
    say(f"{verdict}{when}: {result.speedup:.2f}x ({spread}).", style)


def show_curve(curve: tool.ThreadCurve, brief: bool = False) -> None:
    say(_heading(curve.points[0]), "bold")
    worst = min(curve.points, key=lambda point: point.agrees)
    if brief:
        _show_agreement(worst)
    if stream := curve.points[0].stream:
        _show_passes(stream, {f", {counted(x.threads, 'thread')}": x.stream for x in curve.points if x.stream})
    rows = table(">threads", ">stock ms", ">scaling", ">tercel ms", ">scaling", ">speed-up", "outputs")
    for point in curve.points:
        rows.add_row(
            str(point.threads),
            _ms(point.stock.median_ms),
            f"{point.stock_scaling:.2f}x",
            _ms(point.tercel.median_ms),
            f"{point.tercel_scaling:.2f}x",
            f"{point.speedup:.2f}x",
            _agreement(point),
        )
    show(rows)
    close = f"the fewest within {tool.CLOSE_ENOUGH:.0%} of tercel's best time"
    say(f"Recommended: {counted(curve.recommended_threads, 'thread')}, {close}.", "green")
    if crowded := [str(point.threads) for point in curve.points if point.threads > curve.cores]:
        cores = counted(curve.cores, "core")
        say(f"{' and '.join(crowded)} threads are more than the {cores} that this process may use.", "yellow")
    if not brief:
        _show_agreement(worst)
    _show_outputs(worst, brief)


def _show_passes(stream: StreamSummary, by_label: dict[str, StreamSummary]) -> None:
    def spelled(name: str) -> str:
        ends = zip(stream.smallest[name], stream.largest[name], strict=True)
        return f"{name} {spell_shape(low if low == high else range(low, high + 1) for low, high in ends)}"

    different = counted(stream.different_shapes, "different shape")
    say(f"A stream of {', '.join(map(spelled, stream.smallest))}, with {different} in the first pass.")
    passes = table("", ">calls", ">stock ms", ">tercel ms", ">speed-up", ">plans compiled")
    for label, summary in by_label.items():
        for name, each in (("first pass", summary.first), ("warm", summary.warm)):
            times = _ms(each.stock_ms), _ms(each.tercel_ms), f"{each.speedup:.2f}x"
            passes.add_row(name + label, str(each.calls), *times, str(each.plans))
    show(passes)


def _heading(result: tool.Comparison) -> str:
    return f"{result.model}: {result.claimed} of {counted(result.operators, 'operator')} claimed"


def _agreement(result: tool.Comparison) -> Text:
    return plain("agree") if result.agrees else plain("DISAGREE", "bold red")


def _show_agreement(result: tool.Comparison) -> None:
    if result.claimed < result.operators:
        say(f"TFLite runs the other {result.operators - result.claimed}; `tercel explain` says why.")
    where = f" over {counted(result.stream.checked_calls, 'call')}" if result.stream else ""
    say(*((f"The outputs agree{where}.", "green") if result.agrees else (f"The outputs DISAGREE{where}.", "bold red")))


def _show_outputs(result: tool.Comparison, brief: bool) -> None:
    shown = sorted(result.outputs, key=lambda output: output.agrees)[:BRIEF_ROWS] if brief else result.outputs
    for output in shown:
        say(f"  {output.name}: {_difference(output)}", "" if output.agrees else "red")
    if len(shown) < len(result.outputs):
        say_more()


def _speed_verdict(result: tool.Comparison) -> tuple[str, str]:
    if not result.claimed:
        return "tercel ran none of it", "yellow"
    if result.speedup_low > 1:
        return "tercel is faster", "green"
    if result.speedup_high < 1:
        return "tercel is SLOWER", "red"
    return "No clear difference", "yellow"


def _difference(output: OutputDifference) -> str:
    if output.problem or output.note:
        return output.problem or output.note
    if output.unit == "share":
        text = f"{output.largest:.2%} of values differ (TFLite's own kernels: {output.within_tflite:.2%})"
    elif output.unit == "steps":
        text = f"off by at most {output.largest:.3g} steps (TFLite's own kernels: {output.within_tflite:.3g})"
    else:
        text = f"off by at most {output.largest:.2g}, in values up to {output.magnitude:.3g}"
    return text + (f"; {output.not_finite} are NaN or infinite in stock" if output.not_finite else "")


def _show_summary(results: list[tool.Comparison]) -> None:
    summary = table("model", ">stock ms", ">tercel ms", ">speed-up", ">claimed", "outputs")
    for column in summary.columns[1:]:
        column.no_wrap = True
    for result in results:
        summary.add_row(
            plain(os.path.basename(result.model).removesuffix(".tflite")),
            _ms(result.stock.median_ms),
            _ms(result.tercel.median_ms),
            f"{result.speedup:.2f}x",
            f"{result.claimed}/{result.operators}",
            _agreement(result),
        )
    say()
    show(summary)
    say(f"Geometric mean speed-up: {statistics.geometric_mean(result.speedup for result in results):.2f}x")


def _ms(value: float) -> str:
    return f"{value:.4f}" if value < 0.1 else f"{value:.3f}" if value < 1 else f"{value:.2f}"
