"""The flags of `tercel explain`."""

import argparse

from tercel.console.flags import add_all, add_job, add_model

SUMMARY = "show how each operator of a model runs, or why it is left to TFLite"


def add(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(finish=_finish)
    add_model(parser).required = False  # --dot may have taken it
    add_job(parser)
    add_all(parser)
    parser.add_argument(
        "--dot", nargs="?", const="-", metavar="FILE", help="draw the optimized graph for Graphviz (default: to stdout)"
    )


def _finish(arguments: argparse.Namespace, extra: list[str]) -> None:
    if arguments.model is None:
        if arguments.dot in (None, "-"):
            raise argparse.ArgumentTypeError("the following arguments are required: MODEL")
        arguments.model, arguments.dot = arguments.dot, "-"
    elif arguments.dot and arguments.dot.lower().endswith(".tflite"):
        raise argparse.ArgumentTypeError(f"--dot would write to {arguments.dot}: put the model before --dot FILE")
