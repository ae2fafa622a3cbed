"""The `tercel` command."""

from tercel.cli.arguments import parse_arguments
from tercel.cli.process import supervise


def main() -> int:
    arguments = parse_arguments()
    if arguments.name == "run":  # the script's errors, signals and exit code are its own
        return int(arguments.command(arguments))
    return supervise(lambda: arguments.command(arguments))
