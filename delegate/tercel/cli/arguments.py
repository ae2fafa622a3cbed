"""The command line's grammar. It imports no command, so that --help and mistakes are answered at once."""

import argparse
import importlib
import math
from collections.abc import Sequence
from typing import NoReturn

import tercel
from tercel.cli.process import EXIT_BAD_INPUT, complain, printable

_MAX_THREADS = 256


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message} (see `{self.prog} --help`)")
        self.exit(EXIT_BAD_INPUT)


def _thread_count(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 10 and 1 <= int(text) <= _MAX_THREADS):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to {_MAX_THREADS}, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number such as 0.5, not {text!r}")


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return printable(key.strip()), printable(value.strip())


def _run(arguments: argparse.Namespace) -> int:
    return importlib.import_module(f"tercel.cli.{arguments.name}").run(arguments)


def parse_arguments(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """`command(arguments)` of the result runs the command: the function `run` of the module of its name."""
    parser = _Parser(prog="tercel", description=tercel.__doc__)
    parser.add_argument("--version", action="version", version=f"tercel {tercel.__version__}")
    parser.set_defaults(command=_run)
    commands = parser.add_subparsers(dest="name", title="commands")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        return subparser

    compare = command("compare", "measure stock TFLite against tercel, and check that their outputs agree")
    compare.add_argument(
        "models", nargs="*", metavar="MODEL", help="default: a ResNet-18 and a MobileNetV2, built here"
    )
    compare.add_argument("--threads", type=_thread_count, default=1, metavar="N", help="for both sides (default: 1)")
    compare.add_argument("--seconds", type=_seconds, default=2.0, metavar="S", help="to time each model (default: 2)")
    explain = command("explain", "show how each operator of a model runs, or why it is left to TFLite")
    explain.add_argument("model", metavar="MODEL", help="a .tflite file")
    for subparser in (compare, explain):
        subparser.add_argument("--input", metavar="FILE", help="a .npy file, a .npz file or an image (default: noise)")
        subparser.add_argument(
            "--option",
            type=_option,
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="a delegate option; repeatable",
        )
    command("info", "show the CPU, its instruction sets, the backends, the runtime and the library's path")

    arguments, extra = parser.parse_known_args(argv)
    if arguments.name is None:
        parser.error(f"expected a command: {', '.join(commands.choices)}")
    # argparse takes only the first run of positionals, and people put flags between models.
    if arguments.name == "compare" and not any(word.startswith("-") for word in extra):
        arguments.models += extra
    elif extra:
        commands.choices.get(arguments.name, parser).error(f"unrecognized arguments: {' '.join(extra)}")
    return arguments
