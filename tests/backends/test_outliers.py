"""The product that takes large inputs apart is exact, for any inputs and weights."""

import numpy as np
import pytest

from helpers.graphs import Net
from helpers.running import assert_same_bits, delegated, noise, run, run_claimed
from tercel.plan.machine import instruction_set
from tercel.reports.observing import observe


@pytest.fixture
def options(cpu_acc):
    kernels = instruction_set(cpu_acc["isa"]).kernels
    return cpu_acc, "gemm_outliers_dynamic" in kernels and "unsigned_dot_dynamic" not in kernels


def layers(rows, depth, weights, count=1):
    net = Net()
    x = net.input((rows, depth))
    for _ in range(count):
        stored = net.constant(weights, (np.full(len(weights), 0.01), 0, 0), dtype="int8")
        net.output(net.op("FULLY_CONNECTED", x, stored, net.noise(len(weights)), asymmetric_quantize_inputs=True))
    return net


def hard_rows(depth):
    normal, at = noise((depth,)), np.arange(depth)
    extremes = [np.where(at // period % 2, 1, -1) for period in (1, 2, 4, 8)]
    # Fours that add up to just under and just over the limit, on a range that makes each step 1.
    fours = [np.resize([32, 32, -32, -32, 32, last, -32, -last, *[0] * 40], depth - 2) for last in (30, 31, 32)]
    edges = [np.r_[-128, 127, each] for each in fours]
    skewed = [abs(normal), -abs(normal), np.maximum(normal, 0) ** 3, 1 + normal / 100, 1.0 * (at % 97 > 0)]
    few = [np.where(at % 40 < 4, each, normal / 50) for each in extremes]  # too few to crowd the row
    return np.array(
        [normal, *few, *extremes, *edges, *skewed, 0 * normal, np.where(at == 3, np.nan, normal)], np.float32
    )


@pytest.mark.parametrize(("depth", "filters"), [(512, 256), (1001, 133), (70, 1900), (16390, 9)])
def test_the_bits_are_those_of_the_plain_product(options, depth, filters):
    options, applies = options
    weights, x = noise((filters, depth), dtype="int8"), hard_rows(depth)
    weights[0], weights[1], weights[-1] = 127, -128, np.resize([127, 127, -128, -128], depth)
    net = layers(len(x), depth, weights)
    expected = run_claimed(net, options | {"disabled-optimizations": "outliers"}, [x])[0]
    with observe() as reports:
        interpreter = delegated(net, options | {"number-of-threads": 2})
        assert_same_bits(run(interpreter, [x]), [expected])
    assert any("outliers" in step.kernel for step in reports[-1].partitions[0].plan.steps) == applies
    for rows in (1, 2, 5, 6, 12):
        assert_same_bits(run(interpreter, [x[-rows:]]), [expected[-rows:]])


def test_layers_with_one_input_round_it_once():
    with observe() as reports:
        run_claimed(layers(3, 40, noise((5, 40), dtype="int8"), count=3), {})
    assert sum("quantize_rows" in step.kernel for step in reports[-1].partitions[0].plan.steps) == 1
