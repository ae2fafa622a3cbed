"""`tercel run`, which hands its process over to the script."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tercel.base.errors import TercelError
from tercel.commands.run.function import command_line, environment
from tercel.console.status import EXIT_BAD_INPUT, complain

if TYPE_CHECKING:
    import argparse


def become(script: str, words: Sequence[str], module: bool = False, options: Mapping[str, object] | None = None) -> int:
    """The script so has this process's id, streams, signals and exit code."""
    try:
        command = command_line(script, words, module)
        os.execve(command[0], command, environment(options) | {"_TERCEL_RUN_PROGRAM": str(os.getpid())})
    except TercelError as error:
        complain(str(error))
    except OSError as error:
        complain(f"cannot run {script}: {error.strerror}")
    return EXIT_BAD_INPUT


def run(arguments: argparse.Namespace) -> int:
    return become(arguments.script, arguments.script_arguments, arguments.module, dict(arguments.option))
