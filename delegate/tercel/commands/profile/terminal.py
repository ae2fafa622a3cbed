"""What `tercel profile` prints."""

import argparse
from collections.abc import Callable

from tercel.console.destinations import STANDARD_OUTPUT, check_destinations, deliver
from tercel.console.flags import job_keywords
from tercel.console.output import hide_fallback_warning, print_json, say
from tercel.console.status import note_activity
from tercel.harness.job import Job
from tercel.harness.profiling import PROFILING, measure
from tercel.harness.runtime import runtime_line
from tercel.reports.drawing.boxes import draw_reports
from tercel.reports.export import as_csv, as_html, as_trace
from tercel.reports.profile.tables import lines


def run(arguments: argparse.Namespace) -> int:
    hide_fallback_warning()
    note_activity(f"profiling {arguments.model}")
    destinations = check_destinations(arguments, "csv", "trace", "html")
    job = Job(arguments.model, threads=arguments.threads, **job_keywords(arguments))
    feeds, session = job.feeds(), job.delegated(PROFILING)
    result = measure(session, feeds, arguments.runs, arguments.warm_up)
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
        for line in lines(result):
            say(*line)
        say(runtime_line())
    return 0
