"""What `tercel profile` prints."""

import argparse
from collections.abc import Callable

from tercel.console.destinations import STANDARD_OUTPUT, check_destinations, deliver
from tercel.console.flags import job_keywords
from tercel.console.output import BRIEF_ROWS, hide_fallback_warning, is_brief, print_json, say, say_more
from tercel.console.status import note_activity
from tercel.harness.job import Job
from tercel.harness.profiling import PROFILING, measure, with_stock
from tercel.harness.runtime import runtime_line
from tercel.reports.drawing.boxes import draw_reports
from tercel.reports.export import as_csv, as_html, as_trace
from tercel.reports.profile.tables import brief_lines, lines


def run(arguments: argparse.Namespace) -> int:
    hide_fallback_warning()
    note_activity(f"profiling {arguments.model}")
    destinations = check_destinations(arguments, "csv", "trace", "html")
    job = Job(arguments.model, threads=arguments.threads, **job_keywords(arguments))
    feeds, session = job.feeds(), job.delegated(PROFILING)
    result = with_stock(measure(session, feeds, arguments.runs, arguments.warm_up), job, feeds)
    exports: dict[str, Callable[[], str]] = {
        "csv": lambda: as_csv(result),
        "trace": lambda: as_trace(result),
        "html": lambda: as_html(result, draw_reports(session.reports)),
    }
    for flag, path in destinations.items():
        deliver(path, exports[flag]())
    if STANDARD_OUTPUT in destinations.values():
        return 0
    if arguments.json:
        print_json(result)
    else:
        for line in brief_lines(result, BRIEF_ROWS) if is_brief(arguments) else lines(result):
            say(*line)
        say(runtime_line())
        if is_brief(arguments):
            say_more()
    return 0
