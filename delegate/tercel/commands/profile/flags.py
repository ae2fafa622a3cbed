"""The flags of `tercel profile`."""

import argparse

from tercel.console.flags import add_all, add_job, add_model, thread_count, whole_number

SUMMARY = "show where a model's time goes, step by step"
_MAX_RUNS = 10**6


def add(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_job(parser)
    add_all(parser)
    parser.add_argument("--threads", type=thread_count, default=1, metavar="N", help="to run on (default: 1)")
    parser.add_argument(
        "--runs", type=whole_number(1, _MAX_RUNS), metavar="N", help="to measure (default: by the model's speed)"
    )
    parser.add_argument(
        "--warm-up", type=whole_number(0, _MAX_RUNS), default=3, metavar="N", help="runs to leave out (default: 3)"
    )
    parser.add_argument("--csv", metavar="FILE", help="write the rows as CSV")
    parser.add_argument("--trace", metavar="FILE", help="write a trace for Perfetto")
    parser.add_argument("--html", metavar="FILE", help="write a page with a timeline, a roofline plot and the graph")
