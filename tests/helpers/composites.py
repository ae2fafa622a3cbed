"""Builds models that have composites."""

import pytest

from helpers.graphs import Net
from tercel.graph.ir import Tensor

needs_composites = pytest.mark.runtime("ai-edge-litert", "tensorflow")  # tflite-runtime cannot load one


def decomposition(function, *likes):
    """`function` takes a Net and its inputs, which are like these tensors or arrays, and returns the outputs."""
    inner = Net()
    quantizations = [each.quantization if isinstance(each, Tensor) else None for each in likes]
    parameters = [
        inner.input(each.shape, each.dtype, quantization=q) for each, q in zip(likes, quantizations, strict=True)
    ]
    inner.output(*function(inner, *parameters))
    return inner


def composite(net, function, *inputs, name="test.composite"):
    return net.composite(name, decomposition(function, *inputs), *inputs)


def layers_in_composites(slope=0.1):
    """One decomposition is used twice, with other weights. The number of rows is open."""
    net = Net()
    x, weights = net.input((-1, 8)), [net.noise(8, 8) for _ in range(2)]
    layer = decomposition(
        lambda net, x, w: [net.op("LEAKY_RELU", net.op("FULLY_CONNECTED", x, w, None), alpha=slope)], x, weights[0]
    )
    for each in weights:
        (x,) = net.composite("test.layer", layer, x, each)
    net.output(x)
    return net
