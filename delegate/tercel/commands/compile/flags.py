"""The flags of `tercel compile`."""

import argparse

from tercel.commands.compile.targets import CPUS
from tercel.console.flags import add_job, add_model, thread_count

SUMMARY = "save a model's plan, for a quick start and for programs without Python"


def add(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the saved plan to write")
    add_job(parser, ranges=True)
    parser.add_argument("--threads", type=thread_count, metavar="N", help="to compile for (default: 1)")
    parser.add_argument("--from", dest="old", metavar="OLD", help="an old plan, to keep its shapes and options")
    parser.add_argument("--target", metavar="CPU", help=f"another machine: {', '.join(CPUS)}, or a board's name")
