"""Runs stock TFLite, tercel, ncnn and OpenVINO side by side, and reports each one's error beside its time.

    pip install --no-deps ncnn openvino    # without OpenVINO's telemetry
    python benchmarks/peers.py MODEL... [--threads N] [--json FILE] [--markdown FILE] [--svg FILE]

The error is the largest distance from TFLite's reference kernels: in steps for a quantized output, and else as a share
of the largest value. ncnn's int8 has other scales than the model's, so its error includes that of quantizing again.
"""

import argparse
import json
import statistics
import sys
from dataclasses import asdict, dataclass

import numpy as np
from chart import bar_chart
from contest import Speed, markdown, milliseconds, names_of, new_parser, race, run_command
from engines import ENGINES, Job, real

from tercel.base.files import write_atomically
from tercel.base.machine.system_files import cpu_name
from tercel.base.text import counted, printable
from tercel.harness.job import Job as TercelJob
from tercel.harness.session import BUILTIN, REFERENCE, Session, make_delegate
from tercel.numerics.contract import distance
from tercel.tflite.model import Model, read_model

ORACLES = {"reference": REFERENCE, "builtin": BUILTIN}


@dataclass
class Error:
    largest: float
    mean: float
    unit: str  # "steps", or "share" of the largest value


@dataclass
class Result:
    version: str = ""
    speed: Speed | None = None  # None if it did not run
    error: Error | None = None  # None also if a value is not finite where the oracle's is
    problem: str = ""  # why it did not run


def _error(outputs: list[np.ndarray], expected: list[np.ndarray], steps: list[float]) -> Error | None:
    in_steps = all(steps)
    units = steps if in_steps else [float(np.abs(each).max(initial=0)) or 1.0 for each in expected]
    triples = zip(outputs, expected, units, strict=True)
    gaps = np.concatenate([distance(output.ravel(), wanted.ravel()) / unit for output, wanted, unit in triples])
    if not np.isfinite(gaps).all():
        return None
    return Error(float(gaps.max(initial=0)), float(gaps.sum() / max(gaps.size, 1)), "steps" if in_steps else "share")


def measure(model: Model, arguments: argparse.Namespace) -> dict[str, Result]:
    feed = TercelJob(model, arguments.input).feeds()[0]
    oracle = Session(model, kernels=ORACLES[arguments.oracle])
    expected, dequantized = real(oracle.run(feed), oracle.outputs), model.dequantized_steps()
    steps = [port.scale if port.dtype.kind in "iu" else dequantized.get(port.index, 0.0) for port in oracle.outputs]
    job = Job(model, arguments.threads, feed, oracle.inputs, oracle.outputs, arguments.option)
    results, contenders = {}, {}
    for name, start in ENGINES.items():
        try:
            running = start(job)
            results[name] = Result(running.version, None, _error(running.outputs, expected, steps))
            contenders[name] = running.invoke
        except Exception as error:  # a peer raises whatever it likes
            if name == "stock":
                raise
            results[name] = Result(problem=" ".join(str(error).split())[:200] or type(error).__name__)
    speeds = race(list(contenders.values()), arguments.seconds, arguments.threads > 1)
    for name, speed in zip(contenders, speeds, strict=True):
        results[name].speed = speed
    return results


def _cells(name: str, result: Result) -> list[str]:
    if result.speed is None:
        return ["not run", ""]
    time = milliseconds(result.speed.median_ms)
    error = "not finite"
    if result.error and result.error.unit == "steps":
        error = f"{counted(round(result.error.largest), 'step')} ({result.error.mean:.2f})"
    elif result.error:
        error = f"{result.error.largest:.0e}"
    return [time if name == "stock" else f"{time} ({result.speed.speedup:.2f}x)", error]


def table(results: dict[str, dict[str, Result]]) -> str:
    rows = [[model, *(cell for item in row.items() for cell in _cells(*item))] for model, row in results.items()]
    means = []
    for name in ENGINES:
        speeds = [row[name].speed for row in results.values()]
        is_fair = name != "stock" and all(speeds)  # a mean over fewer models would not compare
        means += [f"{statistics.geometric_mean(speed.speedup for speed in speeds):.2f}x" if is_fair else "", ""]
    header = ["Model", *(title for name in ENGINES for title in (f"{name}, ms", "error"))]
    problems = [
        f"\n- {name} did not run {printable(model)}: {printable(result.problem)}"
        for model, row in results.items()
        for name, result in row.items()
        if result.problem
    ]
    return markdown(header, [*rows, ["Geometric mean", *means]]) + "".join(problems) + "\n" * bool(problems)


def main(arguments: argparse.Namespace) -> None:
    make_delegate(arguments.option)  # a bad option is an error, and not a network that tercel cannot run
    results = {}
    for name, model in zip(names_of(arguments.models), list(map(read_model, arguments.models)), strict=True):
        print(f"timing {printable(name)}", file=sys.stderr)
        results[name] = measure(model, arguments)
    versions = {name: each.version for row in results.values() for name, each in row.items() if each.version}
    machine = f"{cpu_name()}, {counted(arguments.threads, 'thread')}"
    engines = ", ".join(version if name == "stock" else f"{name} {version}" for name, version in versions.items())
    legend = f"Errors are the largest against TFLite's {arguments.oracle} kernels, with the mean in brackets."
    text = f"{table(results)}\n{machine}; {engines}.\n{legend}\n"
    print(text, end="")
    record = {"cpu": cpu_name(), "threads": arguments.threads, "oracle": arguments.oracle, "models": results}
    bars = {
        model: {name: each.speed and each.speed.speedup for name, each in row.items() if name != "stock"}
        for model, row in results.items()
    }
    chart = bar_chart("Speed against stock TFLite with XNNPACK (longer is faster)", machine, bars)
    files = {"markdown": text, "json": json.dumps(record, indent=1, default=asdict) + "\n", "svg": chart}
    for flag, content in files.items():
        if path := getattr(arguments, flag):
            write_atomically(path, content.encode())


if __name__ == "__main__":
    parser = new_parser(__doc__, seconds=6)
    parser.add_argument("--svg", metavar="FILE", help="write a chart")
    parser.add_argument("--input", metavar="FILE", help="an image, a .npy or a .npz file (default: noise)")
    parser.add_argument("--oracle", choices=ORACLES, default="reference", help="the kernels to measure errors against")
    run_command(parser, main)
