"""Measures the tables of the performance page again, and writes them into it.

    python benchmarks/tables.py FOLDER... [--only SCRIPT] [--page FILE]

A table lies between the lines `<!-- measured: COMMAND -->` and `<!-- end -->`, and is what that script of this folder
prints. `measured on ISA:` leaves it to machines with that instruction set. In a command, `@NAME` is the file
NAME.tflite, or else NAME, in one of the folders. A table stays as it is if one is missing or its script fails, and
the exit code is then 1.
"""

import argparse
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tercel.base.errors import TercelError
from tercel.base.files import write_atomically
from tercel.base.text import printable
from tercel.plan.machine import instruction_sets

BENCHMARKS = Path(__file__).resolve().parent
TABLE = re.compile(r"^<!-- measured(?: on (?P<isa>\S+))?:(?P<command>.*?)-->\n(?P<text>.*?)^<!-- end -->$", re.M | re.S)


def _located(word: str, folders: Sequence[Path]) -> str:
    if not word.startswith("@"):
        return word
    for path in (folder / name for name in (f"{word[1:]}.tflite", word[1:]) for folder in folders):
        if path.exists():
            return str(path)
    raise TercelError(f"no folder has {word[1:]}")


def _measured(script: str, words: Sequence[str], folders: Sequence[Path]) -> str:
    command = [sys.executable, str(BENCHMARKS / script), *(_located(word, folders) for word in words)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if not done.stdout.startswith("|"):  # a script that only misses a bound still prints its table
        raise TercelError(f"it exited with {done.returncode}, and printed no table")
    return done.stdout


def rewrite(page: Path, folders: Sequence[Path], only: Sequence[str]) -> bool:
    """Whether every table for this machine was measured."""
    text, is_whole = page.read_text("utf-8"), True
    for table in reversed(list(TABLE.finditer(text))):  # so that the places of the others hold
        script, *words = shlex.split(table["command"])
        if table["isa"] not in (None, instruction_sets()[0]) or (only and script not in only):
            continue
        try:
            text = text[: table.start("text")] + _measured(script, words, folders) + text[table.end("text") :]
        except TercelError as error:
            print(f"a table of {script} stays as it was: {printable(str(error))}", file=sys.stderr)
            is_whole = False
        write_atomically(page, text.encode())
    return is_whole


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="with models")
    parser.add_argument("--only", action="append", default=[], metavar="SCRIPT", help="such as speed.py; repeatable")
    parser.add_argument("--page", type=Path, default=BENCHMARKS.parent / "docs" / "performance.md", metavar="FILE")
    arguments = parser.parse_args()
    try:
        sys.exit(not rewrite(arguments.page, arguments.folders, arguments.only))
    except (TercelError, OSError) as error:
        sys.exit(f"{parser.prog}: {printable(str(error))}")
