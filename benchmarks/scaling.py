"""Checks that ten times the layers, the batch or the pixels costs at most 12 times the time, compiling included.

    python benchmarks/scaling.py [MODEL...] [--layers N] [--repeats N]

With no model, it builds graphs of several shapes with N and with 10 N layers. With models, it resizes their inputs.
A time runs from load_delegate to the first result, in a process that has loaded the delegate before. It is the CPU time
of the one thread, and the mean of the repeats. The exit code is 1 if a ratio is over the bound.
"""

from __future__ import annotations

import argparse
import gc
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial, reduce
from pathlib import Path

import numpy as np

import tercel
from tercel.graph.ir import Tensor
from tercel.harness.runtime import load_runtime

MOST_RATIO = 12
CHANNELS = 16
SHAPE = 1, 4, 4, CHANNELS
QUANTIZATION = 0.05, 0
Resize = Callable[[list[int]], list[int]]
Run = Callable[[], tuple[float, float]]


def weights(number: int, *shape: int) -> np.ndarray:
    """Different for each layer, so that none is merged with another."""
    return np.random.default_rng(number).uniform(-0.1, 0.1, shape).astype(np.float32)


def convolve(net: tercel.Network, x: Tensor, number: int) -> Tensor:
    filters, bias = weights(number, CHANNELS, 1, 1, CHANNELS), weights(number, CHANNELS)
    return net.op("CONV_2D", x, filters, bias, fused_activation_function="RELU")


def scale(net: tercel.Network, x: Tensor, number: int) -> Tensor:
    return net.op("MUL", x, 1 + weights(number, CHANNELS))


def reshape(net: tercel.Network, x: Tensor, number: int) -> Tensor:
    return net.op("RESHAPE", x, [1, 2, 8, CHANNELS] if number % 2 else list(SHAPE))


def squash(net: tercel.Network, x: Tensor, number: int) -> Tensor:
    return net.op("LEAKY_RELU", x, alpha=0.5 + number / 10**5, quantization=x.quantization)


def convolve_or_decline(net: tercel.Network, x: Tensor, number: int) -> Tensor:
    return (
        net.op("LOCAL_RESPONSE_NORMALIZATION", x, bias=1.0, shape=x.shape) if number % 2 else convolve(net, x, number)
    )


Layer = Callable[[tercel.Network, Tensor, int], Tensor]


def chain(layer: Layer, net: tercel.Network, layers: int, dtype: str = "float32") -> list[Tensor]:
    source = net.input(SHAPE, dtype, quantization=QUANTIZATION if dtype == "int8" else None)
    return [reduce(partial(layer, net), range(layers), source)]


def scaled_convolution(net: tercel.Network, layers: int) -> list[Tensor]:
    first = net.op("CONV_2D", net.input(SHAPE), weights(0, CHANNELS, 1, 1, CHANNELS), weights(0, CHANNELS))
    return [reduce(partial(scale, net), range(layers), first)]


def branches(layer: Layer, net: tercel.Network, layers: int) -> list[Tensor]:
    source = net.input(SHAPE)
    return [layer(net, source, number) for number in range(layers)]


def concatenation(net: tercel.Network, layers: int) -> list[Tensor]:
    return [net.op("CONCATENATION", *branches(convolve, net, layers), axis=3)]


def stack_of_reshapes(net: tercel.Network, layers: int) -> list[Tensor]:
    parts = [reshape(net, branch, 0) for branch in branches(convolve, net, layers // 2)]
    return [net.op("CONCATENATION", *parts, axis=1)]


def every_output(layer: Layer, net: tercel.Network, layers: int) -> list[Tensor]:
    tensors = [net.input(SHAPE)]
    for number in range(layers):
        tensors.append(layer(net, tensors[-1], number))
    return tensors[1:]


GRAPHS: dict[str, Callable[[tercel.Network, int], list[Tensor]]] = {
    "chain of convolutions": partial(chain, convolve),
    "chain of elementwise": partial(chain, scale),
    "chain of int8 functions": partial(chain, squash, dtype="int8"),
    "chain of reshapes": partial(chain, reshape),
    "scaled convolution": scaled_convolution,
    "wide concatenation": concatenation,
    "stack of reshapes": stack_of_reshapes,
    "branches of convolutions": partial(branches, convolve),
    "branches of functions": partial(branches, squash),
    "many partitions": partial(chain, convolve_or_decline),
    "many partitions, outputs": partial(every_output, convolve_or_decline),
}


def build(graph: str, layers: int) -> bytes:
    net = tercel.Network()
    net.output(*GRAPHS[graph](net, layers))
    return net.to_bytes()


def first_result(model: bytes, resize: Resize = list) -> tuple[float, float]:
    """The seconds until the first result, and those of the first invoke among them."""
    runtime = load_runtime()
    gc.collect()  # of the last interpreter, whose packed weights this one would share
    begin = time.thread_time()
    delegate = runtime.load_delegate(
        tercel.library_path(), {"logging-severity": "error", "claim-all": "true", "cache-dir": "off"}
    )
    interpreter = runtime.Interpreter(model_content=model, experimental_delegates=[delegate], num_threads=1)
    for detail in interpreter.get_input_details():
        interpreter.resize_tensor_input(detail["index"], resize(list(detail["shape"])))
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.tensor(detail["index"])()[...] = 0
    ready = time.thread_time()
    interpreter.invoke()
    return time.thread_time() - begin, time.thread_time() - ready


def compare(small: Run, large: Run) -> list[np.ndarray]:
    """The small case runs on both sides of the large one and for about as long, so both meet the same noise."""
    before, middle, after = [small() for _ in range(5)], large(), [small() for _ in range(5)]
    return [np.mean(before + after, axis=0), np.array(middle)]


def larger_batch(shape: list[int]) -> list[int]:
    return [10 * shape[0], *shape[1:]]


def taller(shape: list[int]) -> list[int]:
    return [shape[0], 10 * shape[1], *shape[2:]]


def cases(arguments: argparse.Namespace) -> Iterator[tuple[str, list[Run]]]:
    for graph in () if arguments.models else GRAPHS:
        yield graph, [partial(first_result, build(graph, factor * arguments.layers)) for factor in (1, 10)]
    for path in arguments.models:
        run = partial(first_result, path.read_bytes())
        yield f"{path.stem}, batch", [run, partial(run, larger_batch)]
        yield f"{path.stem}, pixels", [run, partial(run, taller)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--layers", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.layers < 2 or arguments.repeats < 1:
        parser.error("--layers must be at least 2, and --repeats at least 1")

    first_result(build("chain of int8 functions", 2))
    print(f"{'':32}{'ms':>9}{'10x, ms':>9}{'ratio':>9}{'invoke':>9}")
    misses = 0
    for name, runs in cases(arguments):
        try:
            small, large = np.mean([compare(*runs) for _ in range(arguments.repeats)], axis=0)
        except (RuntimeError, ValueError):
            print(f"{name:32}  does not take that shape")
            continue
        ratio, invoke_ratio = large / small
        misses += ratio > MOST_RATIO
        figures = f"{small[0] * 1000:9.0f}{large[0] * 1000:9.0f}{ratio:9.1f}{invoke_ratio:9.1f}"
        print(f"{name:32}{figures}{'  over' if ratio > MOST_RATIO else ''}", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
