"""The `tercel` command."""

from tercel.cli.arguments import parse_arguments
from tercel.cli.process import supervise


def main() -> int:
    arguments = parse_arguments()
    return supervise(lambda: arguments.command(arguments))
