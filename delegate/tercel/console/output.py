"""Printing, for people and as JSON."""

import argparse
import dataclasses
import json
import math
import os
import sys
import textwrap
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tercel.base.text import printable

PARAGRAPH_WIDTH = 80
BRIEF_ROWS = 10


def is_brief(arguments: argparse.Namespace) -> bool:
    """A person at a terminal gets the verdict first, and then only the rows that matter most."""
    return sys.stdout.isatty() and not arguments.all


def say_more() -> None:
    say("--all shows every row.", "dim")


def hide_fallback_warning() -> None:
    """For a command whose table shows what is left to TFLite."""
    os.environ.setdefault("TERCEL_LOGGING_SEVERITY", "error")


def say(text: str = "", style: str = "") -> None:
    """Prints a line that is never wrapped, so that it can be searched for."""
    show(plain(text, style), soft_wrap=True)


def paragraph(text: str, style: str = "") -> None:
    for line in textwrap.wrap(printable(text), PARAGRAPH_WIDTH, subsequent_indent="  ", break_on_hyphens=False):
        say(line, style)


def show(renderable: Text | Table, soft_wrap: bool = False) -> None:
    # Written here, not by rich, which answers a closed pipe by exiting in silence.
    console = Console()
    with console.capture() as capture:
        console.print(renderable, soft_wrap=soft_wrap)
    print("\n".join(line.rstrip() for line in capture.get().removesuffix("\n").split("\n")), flush=True)


def plain(text: object, style: str = "") -> Text:
    """Text that stays text, whatever markup or escape codes a model put in it."""
    return Text(printable(str(text)), style)


def table(*headers: str) -> Table:
    """A header that starts with ">" is of a column of numbers."""
    result = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        result.add_column(header.lstrip(">"), justify="right" if header.startswith(">") else "left", overflow="fold")
    return result


def print_json(result: object) -> None:
    """JSON has no NaN or infinity, so they become null."""
    print(json.dumps(_jsonable(result), indent=2, allow_nan=False))


def _jsonable(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
