"""Times stock TFLite and tercel side by side, with one thread and with several.

python benchmarks/speed.py MODEL... [--threads N] [--json FILE] [--markdown FILE]
"""

import argparse
import functools
import json
import statistics
import sys
from dataclasses import asdict

from contest import Speed, markdown, milliseconds, names_of, new_parser, race, run_command

from tercel.base.files import write_atomically
from tercel.base.machine.system_files import cpu_name
from tercel.base.text import printable
from tercel.harness.job import Job
from tercel.harness.runtime import load_runtime
from tercel.plan.machine import instruction_set
from tercel.tflite.model import Model, read_model


def measure(model: Model, threads: int, arguments: argparse.Namespace) -> list[Speed]:
    """Stock's, and then tercel's."""
    job = Job(model, options=arguments.option, threads=threads)
    feed = job.feeds()[0]
    contenders = [functools.partial(session.invoke, feed) for session in (job.stock(), job.delegated())]
    return race(contenders, arguments.seconds, sleeps=threads > 1)


def main(arguments: argparse.Namespace) -> None:
    counts, results, rows = sorted({1, arguments.threads}), {}, []
    for name, model in zip(names_of(arguments.models), list(map(read_model, arguments.models)), strict=True):
        print(f"timing {printable(name)}", file=sys.stderr)
        results[name] = speeds = {threads: measure(model, threads, arguments) for threads in counts}
        times = (milliseconds(each.median_ms) for each in speeds[1])
        rows.append([name, *times, *(f"{ours.speedup:.2f}x" for _, ours in speeds.values())])
    means = (statistics.geometric_mean(row[threads][1].speedup for row in results.values()) for threads in counts)
    rows.append(["Geometric mean", "", "", *(f"{mean:.2f}x" for mean in means)])
    header = [
        "Model",
        "Stock, ms",
        "tercel, ms",
        "Speed-up",
        *(f"With {count} threads each" for count in counts[1:]),
    ]
    isa, runtime = instruction_set(arguments.option.get("isa", "auto")).name, load_runtime()
    text = f"{markdown(header, rows)}\n{cpu_name()}, `{isa}`; {runtime.name} {runtime.version}.\n"
    print(text, end="")
    record = json.dumps({"cpu": cpu_name(), "isa": isa, "models": results}, indent=1, default=asdict)
    for path, content in ((arguments.markdown, text), (arguments.json, record + "\n")):
        if path:
            write_atomically(path, content.encode())


if __name__ == "__main__":
    run_command(new_parser(__doc__, seconds=2.5), main)
