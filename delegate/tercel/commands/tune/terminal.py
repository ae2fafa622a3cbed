"""What `tercel tune` prints."""

import argparse

from tercel.base.text import counted, ranges
from tercel.commands.tune.function import Tuning, tune
from tercel.console.flags import job_keywords
from tercel.console.output import plain, print_json, say, show, table
from tercel.console.progress import progress_bar
from tercel.harness.runtime import runtime_line


def run(arguments: argparse.Namespace) -> int:
    with progress_bar(arguments.model) as progress:
        result = tune(
            arguments.model,
            output_file=arguments.output,
            threads=arguments.threads,
            seconds=arguments.seconds,
            progress=progress,
            **job_keywords(arguments),
        )
    if arguments.json:
        print_json(result)
    else:
        _show(result)
        say(runtime_line())
    return 0


def _show(result: Tuning) -> None:
    tried = f"{counted(result.candidates, 'candidate')} for {counted(result.layers, 'different layer')}"
    say(f"{result.model}, {counted(result.threads, 'thread')}: timed {tried}", "bold")
    if not result.changes:
        say(f"Nothing clearly beats the defaults, which take {result.before_ms:.3f} ms. Noted in {result.file}.")
        return
    rows = table("operators", "op", "choice", "default", "tuned", ">before ms", ">after ms")
    rows.columns[1].no_wrap = True
    for change in result.changes:
        cells = ranges(change.operators), change.layer.split()[0], change.choice, change.default, change.value
        rows.add_row(*map(plain, cells), f"{change.before_ms:.3f}", f"{change.after_ms:.3f}")
    show(rows)
    verdict = "" if result.speedup_low > 1 else ", no clear difference"
    gain = f"{result.speedup:.2f}x ({result.speedup_low:.2f} to {result.speedup_high:.2f}){verdict}"
    say(f"The whole model: {result.before_ms:.3f} ms before, {result.after_ms:.3f} ms after: {gain}")
    say(f"Saved {counted(len(result.changes), 'change')}. To use the file, set the option tuning-file={result.file}")
