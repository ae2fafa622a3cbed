"""The flags of `tercel compare`."""

import argparse

from tercel.console.flags import add_all, add_job, duration, thread_count, whole_number

SUMMARY = "measure stock TFLite against tercel, and check that their outputs agree"
CALLS, FEWEST_CALLS = 200, 2  # in the first pass of a stream, which holds both ends of the range
_MOST_CALLS = 10**6


def _counts(text: str) -> list[int]:
    return sorted(set(map(thread_count, text.split(","))))


def add(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(finish=_finish)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: a ResNet-18 and a MobileNetV2, built here")
    add_job(parser, ranges=True)
    add_all(parser)
    parser.add_argument(
        "--threads",
        type=_counts,
        default=[1],
        metavar="N[,N...]",
        help="for both sides (default: 1); several counts give a curve",
    )
    parser.add_argument("--seconds", type=duration, default=2.0, metavar="S", help="to time each model (default: 2)")
    parser.add_argument(
        "--calls",
        type=whole_number(FEWEST_CALLS, _MOST_CALLS),
        metavar="N",
        help=f"in the first pass over a range of sizes (default: {CALLS})",
    )


def _finish(arguments: argparse.Namespace, extra: list[str]) -> None:
    # argparse takes only the first run of positionals, and people put flags between models.
    if not any(word.startswith("-") for word in extra):
        arguments.models += extra
        extra.clear()
