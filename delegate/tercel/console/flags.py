"""The flags that several commands share. Like each command's own, they import nothing slow, for the sake of --help."""

import argparse
import math
import re
from collections.abc import Callable
from typing import Any

from tercel.base.errors import TercelError
from tercel.base.text import printable
from tercel.harness.data.sizes import read_range

_MAX_THREADS = 256


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.strip().isdecimal() and len(text) < 10 and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"expected a whole number from {low} to {high}, not {text!r}")
        return int(text)

    return read


thread_count = whole_number(1, _MAX_THREADS)


def duration(text: str) -> float:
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


class AddShape(argparse.Action):
    """Gathers the shapes as `Shapes`: a list in the inputs' order, or a dictionary by name."""

    def __call__(self, parser: object, namespace: argparse.Namespace, text: Any, flag: str | None = None) -> None:
        name, equals, sizes = text.rpartition("=")
        sizes = sizes.strip()
        if sizes[:1] + sizes[-1:] in ("[]", "()"):
            sizes = sizes[1:-1].strip().removesuffix(",")
        words = re.split(r"\s*[,xX]\s*", sizes) if sizes else []
        # What looks like a try at a range, such as 8-256 or 8:256, is told how a range is written.
        if not text.strip() or not all(re.fullmatch(r"[0-9]{1,10}|[0-9]+ *[-:].*|.*\.\..*", word) for word in words):
            raise argparse.ArgumentError(self, f"expected sizes such as 1,224,224,3 or NAME=1x128, not {text!r}")
        try:
            shape = tuple(int(word) if word.isdecimal() else read_range(word) for word in words)
        except TercelError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        shapes: Any = namespace.shape or ({} if equals else [])
        if isinstance(shapes, dict) != bool(equals):
            raise argparse.ArgumentError(self, "give every shape a NAME=, or none")
        if equals and name.strip() in shapes:
            raise argparse.ArgumentError(self, f"{name.strip()!r} has two shapes")
        namespace.shape = {**shapes, name.strip(): shape} if equals else [*shapes, shape]


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_all(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="on a terminal, print every row, as into a pipe")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--option", type=_option, action="append", default=[], metavar="KEY=VALUE", help="a delegate option; repeatable"
    )


def add_model(parser: argparse.ArgumentParser) -> argparse.Action:
    return parser.add_argument("model", metavar="MODEL", help="a .tflite file")


def add_shape_and_signature(parser: argparse.ArgumentParser, ranges: bool = False) -> None:
    example = "1,224,224,3, or 1,8..256 for a range of sizes" if ranges else "1,224,224,3"
    parser.add_argument(
        "--shape", action=AddShape, metavar="[NAME=]SIZES", help=f"an input's shape, such as {example}; repeatable"
    )
    parser.add_argument("--signature", metavar="NAME", help="the signature to run (default: the first subgraph)")


def add_job(parser: argparse.ArgumentParser, ranges: bool = False) -> None:
    """For each command that runs a model: --json, and the flags that `job_keywords` reads."""
    add_json(parser)
    parser.add_argument("--input", metavar="FILE", help="a .npy file, a .npz file or an image (default: noise)")
    add_shape_and_signature(parser, ranges)
    add_options(parser)


def job_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """For Job, and for each command's function."""
    return {
        "input_file": arguments.input,
        "shapes": arguments.shape,
        "signature": arguments.signature,
        "options": dict(arguments.option),
    }
