"""Measures the time to the first result and the peak memory of stock and of tercel, each in a fresh process.

    python benchmarks/startup.py MODEL... [--option KEY=VALUE] [--repeats N] [--cpu-time]

The clock starts with numpy and the runtime imported and with bytecode cached, so `import tercel` counts. Each figure is
the least of the repeats. The first run has an empty plan cache, and the later one what that has
left there. The exit code is 1 if a model is over a bound.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from contest import markdown

from tercel.base.machine.system_files import cpu_name
from tercel.base.runtimes import RUNTIMES
from tercel.base.text import printable
from tercel.harness.runtime import load_runtime

# It imports nothing that tercel would otherwise pay for. The peak in getrusage would include the parent's.
CHILD = """
import importlib, sys, time, numpy
_, runtime, model, side, clock, *options = sys.argv
clock = getattr(time, clock)
runtime = importlib.import_module(runtime)
begin = clock()
delegates = []
if side == "tercel":
    import tercel
    delegates = [runtime.load_delegate(tercel.library_path(), dict(each.split("=", 1) for each in options))]
interpreter = runtime.Interpreter(model_path=model, experimental_delegates=delegates, num_threads=1)
interpreter.allocate_tensors()
for detail in interpreter.get_input_details():
    interpreter.set_tensor(detail["index"], numpy.zeros(detail["shape"], detail["dtype"]))
interpreter.invoke()
seconds = clock() - begin
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print([seconds * 1000, int(peak.split()[1]) / 1024])
"""
MOST_MEMORY_RATIO, MOST_CACHED_DELAY_MS = 2, 20


class Start(NamedTuple):
    milliseconds: float
    peak_mebibytes: float


def measure(model: Path, side: str, clock: str, options: list[str], bytecode: str, cache: str) -> Start:
    environment = os.environ | {
        "PYTHONPYCACHEPREFIX": bytecode,
        "PYTHONDONTWRITEBYTECODE": "",
        "TERCEL_CACHE_DIR": cache,
    }
    command = [sys.executable, "-c", CHILD, RUNTIMES[load_runtime().name], str(model), side, clock, *options]
    child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if child.returncode:
        sys.exit(f"{side} failed on {model}:\n{child.stderr}")
    return Start(*json.loads(child.stdout.splitlines()[-1]))


def most_milliseconds(stock: Start, options: list[str]) -> float:
    if any(option.startswith("cached-network-filepath=") for option in options):
        return stock.milliseconds + 30
    return 3 * stock.milliseconds + 150


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument(
        "--option", action="append", default=[], metavar="KEY=VALUE", help="{model} stands for the file's stem"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="leave out waiting, on a busy machine")
    arguments = parser.parse_args()
    clock = "thread_time" if arguments.cpu_time else "perf_counter"
    if arguments.repeats < 1 or not all("=" in option for option in arguments.option):
        parser.error("--repeats must be positive, and each --option KEY=VALUE")

    rows, misses = [], []
    with tempfile.TemporaryDirectory() as bytecode:
        for number, model in enumerate(arguments.models):
            options = [option.replace("{model}", model.stem) for option in arguments.option]
            runs = []
            for _ in range(arguments.repeats + (number == 0)):  # the very first also writes the bytecode
                with tempfile.TemporaryDirectory() as cache:
                    sides = ("stock", "tercel", "tercel")
                    runs.append([measure(model, side, clock, options, bytecode, cache) for side in sides])
                    is_cached = bool(os.listdir(cache))
            stock, ours, later = (Start(*map(min, zip(*side, strict=True))) for side in zip(*runs, strict=True))
            bound, ratio = most_milliseconds(stock, options), ours.peak_mebibytes / stock.peak_mebibytes
            is_over = ours.milliseconds > bound or ratio > MOST_MEMORY_RATIO
            is_over |= is_cached and later.milliseconds > stock.milliseconds + MOST_CACHED_DELAY_MS
            misses += [model.stem] * is_over
            cells = [f"{figure:.0f}" for figure in (stock.milliseconds, ours.milliseconds, later.milliseconds)]
            if not is_cached and not options:
                cells[-1] = "not cached"
            rows.append([model.stem, *cells, *(f"{side.peak_mebibytes:.0f}" for side in (stock, ours))])
    header = ["Model", "Stock, ms", "First run, ms", "Later runs, ms", "Stock, MiB", "tercel, MiB"]
    print(f"{markdown(header, rows)}\n{cpu_name()}.")
    if misses:
        print(f"over a bound: {printable(', '.join(misses))}", file=sys.stderr)
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
