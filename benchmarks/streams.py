"""Times stock TFLite and tercel side by side on inputs whose sizes change with every call.

    python benchmarks/streams.py --stream MODEL SIZES CALLS [--stream ...]

SIZES is as for `tercel compare --shape`, such as 1,8..256. CALLS is the length of the first pass.
"""

import argparse
import sys
from pathlib import Path

from contest import markdown

import tercel
from tercel.base.machine.system_files import cpu_name
from tercel.base.text import printable


def row(model: str, sizes: str, calls: str, seconds: float) -> list[str]:
    shape = [int(size) if size.isdecimal() else size for size in sizes.split(",")]
    result = tercel.compare(model, shapes=shape, calls=int(calls), seconds=seconds)
    if not result.agrees:
        raise tercel.TercelError(f"{model} gives other results than under stock")
    speedups = (f"{each.speedup:.2f}x" for each in (result.stream.first, result.stream.warm))
    return [Path(model).stem, f"`{sizes}`", calls, *speedups]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stream", nargs=3, action="append", required=True, metavar=("MODEL", "SIZES", "CALLS"))
    parser.add_argument("--seconds", type=float, default=4, help="to time the later calls (default: 4)")
    arguments = parser.parse_args()
    try:
        rows = [row(*stream, arguments.seconds) for stream in arguments.stream]
    except (tercel.TercelError, ValueError) as error:
        sys.exit(f"{parser.prog}: {printable(str(error))}")
    print(
        f"{markdown(['Model', 'Sizes', 'Calls in the first pass', 'First pass', 'Later calls'], rows)}\n{cpu_name()}."
    )
