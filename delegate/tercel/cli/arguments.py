"""The parser's frame. It imports only the commands' flags, so that --help and mistakes are answered at once."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

import tercel
from tercel.base.runtimes import RUNTIMES
from tercel.commands.run.flags import split_at_script
from tercel.console.status import EXIT_BAD_INPUT, complain

_COMMANDS = (
    "compare",
    "explain",
    "profile",
    "precision",
    "tune",
    "compile",
    "quantize",
    "convert",
    "run",
    "cache",
    "info",
)
_REMOTE_COMMANDS = ("compare", "explain", "profile", "tune")
_WITHOUT_RUNTIME = ("run", "cache")  # a script imports its own


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message} (see `{self.prog} --help`)")
        self.exit(EXIT_BAD_INPUT)


def _add_remote(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--remote", metavar="USER@HOST", help="run on that machine's tercel, over ssh")
    parser.add_argument("--remote-venv", metavar="DIR", help="the virtual environment that has tercel there")


def _runtime(text: str) -> str:
    """A package's name will do for its distribution's."""
    name = text.strip().lower().replace("_", "-")
    return {"litert": "ai-edge-litert", "tensorflow-cpu": "tensorflow"}.get(name, name)


def _dispatch(arguments: argparse.Namespace) -> int:
    if runtime := getattr(arguments, "runtime", None):
        from tercel.harness.runtime import choose_runtime

        choose_runtime(runtime)
    return importlib.import_module(f"tercel.commands.{arguments.name}.terminal").run(arguments)


def parse_arguments(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """`command(arguments)` of the result runs the command.

    A command's flags may set the default `finish(arguments, extra)`, which settles what argparse cannot. It takes the
    words that it understands out of `extra`, and raises ArgumentTypeError for a mistake.
    """
    parser = _Parser(prog="tercel", description=tercel.__doc__)
    parser.add_argument("--version", action="version", version=f"tercel {tercel.__version__}")
    parser.set_defaults(command=_dispatch)
    commands = parser.add_subparsers(dest="name", title="commands")
    for name in _COMMANDS:
        flags = importlib.import_module(f"tercel.commands.{name}.flags")
        summary = flags.SUMMARY
        flags.add(commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."))
        if name not in _WITHOUT_RUNTIME:
            commands.choices[name].add_argument(
                "--runtime",
                type=_runtime,
                choices=RUNTIMES,
                help="the TensorFlow Lite to use (default: the first installed)",
            )
    for name in _REMOTE_COMMANDS:
        _add_remote(commands.choices[name])

    words, script_arguments = split_at_script(list(sys.argv[1:] if argv is None else argv))
    arguments, extra = parser.parse_known_args(words, argparse.Namespace(script_arguments=script_arguments))
    if arguments.name is None:
        parser.error(f"expected a command: {', '.join(commands.choices)}")
    try:
        if "finish" in arguments:
            arguments.finish(arguments, extra)
        if extra:
            raise argparse.ArgumentTypeError(f"unrecognized arguments: {' '.join(extra)}")
    except argparse.ArgumentTypeError as error:
        commands.choices[arguments.name].error(str(error))
    return arguments
