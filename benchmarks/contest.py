"""What the benchmarks that time several contenders share: flags, timing and tables."""

import argparse
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tercel.base.errors import TercelError
from tercel.base.files import check_output
from tercel.base.text import printable
from tercel.harness.timing import interleave


@dataclass(frozen=True)
class Speed:
    median_ms: float
    speedup: float  # over the first contender: the median over the rounds
    speedup_low: float  # the lower quartile
    speedup_high: float  # the upper quartile


def race(contenders: Sequence[Callable[[], float]], seconds: float, sleeps: bool) -> list[Speed]:
    """They take turns in short blocks. With `sleeps`, each waits for the threads of the one before to stop spinning."""
    rounds = interleave(contenders, seconds, sleeps, lambda done: None)
    medians = np.array([[np.median(block) for block in blocks] for blocks in rounds])
    return [
        Speed(1e3 * float(np.median(row)), *np.percentile(medians[0] / row, [50, 25, 75]).tolist()) for row in medians
    ]


def milliseconds(time: float) -> str:
    return f"{time:#.3g}" if time < 99.95 else f"{time:,.0f}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join("| " + " | ".join(printable(cell).replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def names_of(paths: Sequence[str]) -> list[str]:
    """The files' stems, if those tell them apart."""
    stems = [Path(path).stem for path in paths]
    return stems if len(set(stems)) == len(stems) else list(paths)


def new_parser(description: str, seconds: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a .tflite file")
    parser.add_argument("--threads", type=int, default=1, help="for every contender (default: 1)")
    parser.add_argument("--seconds", type=float, default=seconds, help=f"to time each model (default: {seconds:g})")
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE", help="for tercel; repeatable")
    parser.add_argument("--json", metavar="FILE", help="write the figures as JSON")
    parser.add_argument("--markdown", metavar="FILE", help="write the table, which is printed too")
    return parser


def run_command(parser: argparse.ArgumentParser, command: Callable[[argparse.Namespace], None]) -> None:
    arguments = parser.parse_args()
    if arguments.threads < 1 or not 0 < arguments.seconds < math.inf:
        parser.error("--threads and --seconds must be positive")
    arguments.option = dict(option.partition("=")[::2] for option in arguments.option)
    try:
        for flag in ("json", "markdown", "svg"):
            if path := getattr(arguments, flag, None):
                check_output(path)
        command(arguments)
    except TercelError as error:
        sys.exit(f"{parser.prog}: {printable(str(error))}")
