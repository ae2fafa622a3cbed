"""The `tercel` command."""

import importlib
import sys


def main() -> int:
    words = sys.argv[1:]
    # With no flags of ours, a script need not wait for the parser to be imported.
    if len(words) > 1 and words[0] == "run" and not words[1].startswith("-"):
        from tercel.commands.run.terminal import become

        return become(words[1], words[2:])
    return _parse_and_run()


def _parse_and_run() -> int:
    from tercel.cli.arguments import parse_arguments
    from tercel.cli.process import run_interruptibly, supervise
    from tercel.cli.remote.protocol import BOARD_FLAG

    if sys.argv[1:] == [BOARD_FLAG]:
        from tercel.cli.remote import board

        return board.serve()
    arguments = parse_arguments()
    if arguments.name == "run":  # the script's errors, signals and exit code are its own
        return int(arguments.command(arguments))
    if any(getattr(arguments, flag, None) is not None for flag in ("remote", "remote_venv")):
        run_interruptibly(lambda: importlib.import_module("tercel.cli.remote.client").run(arguments))
    return supervise(lambda: arguments.command(arguments))
