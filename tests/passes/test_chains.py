"""Layers that are taken a band of rows at a time give the bits that they give one by one."""

from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tercel
from helpers.graphs import always_chained, start
from helpers.quantized_models import layer
from helpers.running import assert_same_bits, check, delegated, run, seeded_inputs
from tercel.base.machine.designs import Design
from tercel.plan import machine
from tercel.reports.observing import observe

DIRECT = {"winograd": "off"}


def outputs_and_steps(model, options):
    with observe() as reports:
        interpreter = delegated(model, options)
        outputs = run(interpreter, seeded_inputs(interpreter))
    return outputs, [step for partition in reports[0].partitions for step in partition.plan.steps]


def chained_operators(model, options):
    """Asserts that chains change no bit, and gives the operators of each."""
    outputs, steps = outputs_and_steps(model, options)
    expected, _ = outputs_and_steps(model, options | {"disabled-optimizations": "chains", "number-of-threads": 1})
    assert_same_bits(outputs, expected)
    return [step.sources for step in steps if step.kernel.startswith("chain")]


def bottleneck(net, x, stride=1):
    wide = net.depthwise(net.conv(x, 6 * x.channels, fused_activation_function="RELU6"), stride=stride)
    narrow = net.conv(net.op("HARD_SWISH", wide), x.channels)
    return narrow if stride > 1 else net.op("ADD", narrow, x)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_block_too_large_for_the_cache_is_one_step(cpu_acc, threads):
    net, x = start((1, 256, 64, 16))
    net.output(bottleneck(net, x))
    options = cpu_acc | {"number-of-threads": threads, "affinity": "off"}
    with mock.patch.object(machine, "core_design", lambda: Design(512)):
        assert chained_operators(net, options) == [(0, 1, 2, 3, 4)]


def test_a_block_that_fits_the_cache_is_left_alone(cpu_acc):
    net, x = start((1, 7, 7, 8))
    net.output(bottleneck(net, x))
    assert chained_operators(net, cpu_acc) == []


def test_a_chain_agrees_with_the_reference(cpu_acc):
    net, x = start((2, 19, 11, 3))
    net.output(bottleneck(net, bottleneck(net, net.conv(x, 7, size=3), stride=2)))
    with always_chained():
        check(net, cpu_acc | DIRECT)
        assert len(chained_operators(net, cpu_acc | DIRECT)) == 1


@pytest.mark.parametrize("other_use", ["output", "operator", "kept"])
def test_a_tensor_that_is_needed_elsewhere_ends_a_chain(cpu_acc, other_use):
    net, x = start()
    middle = net.depthwise(net.conv(x), name="middle")
    net.output(net.depthwise(net.conv(middle)))
    if other_use != "kept":
        net.output(middle if other_use == "output" else net.op("SOFTMAX", middle))
    with always_chained():
        options = cpu_acc | ({"keep-tensors": "middle"} if other_use == "kept" else {})
        assert chained_operators(net, options) == [(0, 1), (2, 3)]


def test_paths_of_different_strides_are_not_joined(cpu_acc):
    net, x = start((1, 3, 3, 4))
    shared = net.conv(x)
    net.output(net.op("ADD", net.pool(shared, size=1, stride=2), net.conv(shared, size=2, padding="VALID")))
    with always_chained(1):
        assert chained_operators(net, cpu_acc) == [(1, 2, 3)]


def test_a_chain_reads_and_writes_ranges_of_channels(cpu_acc):
    net, x = start((1, 9, 6, 32))
    left, right = net.multi_op("SPLIT", 3, x, num_splits=2)
    net.output(net.concat(net.depthwise(net.conv(left)), right))
    with always_chained():
        assert chained_operators(net, cpu_acc) == [(1, 2)]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_chains(cpu_acc, dtype):
    net = tercel.Network()
    first = layer("CONV_2D", dtype, (2, 13, 9, 5), 19, (3, 3))
    shortcut = x = first.add_to(net, net.input(first.shape, dtype, quantization=(0.05, 7)))
    for op, filters, size in (("CONV_2D", 40, 1), ("DEPTHWISE_CONV_2D", 1, 3), ("CONV_2D", 19, 1)):
        x = layer(op, dtype, x.shape, filters, (size, size)).add_to(net, x)
    net.output(net.op("MAX_POOL_2D", net.op("ADD", x, shortcut), filter_height=3, filter_width=3))
    with always_chained(3):
        assert len(chained_operators(net, cpu_acc | DIRECT)) == 1


_links = st.tuples(
    st.sampled_from(["conv", "depthwise", "MAX_POOL_2D", "AVERAGE_POOL_2D", "shortcut", "pooled shortcut", "padded"]),
    st.sampled_from([1, 2, 3, 3, 5]),
    st.sampled_from([1, 1, 1, 2, 3]),
    st.sampled_from(["SAME", "VALID"]),
    st.sampled_from([1, 1, 2]),
)


def _add_link(net, x, kind, size, stride, padding, dilation):
    padding = padding if min(x.shape[1:3]) > (size - 1) * dilation else "SAME"
    dilations = {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
    if kind == "conv":
        return net.conv(x, size=size, stride=stride, padding=padding, **dilations)
    if kind == "depthwise":
        return net.depthwise(x, size, stride=stride, padding=padding, **dilations)
    if kind == "shortcut":
        return net.op("ADD", net.conv(net.depthwise(x, size, **dilations)), x)
    if kind == "pooled shortcut":
        return net.op("MUL", net.conv(net.depthwise(x, size, stride=stride)), net.pool(x, size=2, stride=stride))
    if kind == "padded":  # by more than the window, so that some rows need no input
        return net.conv(net.pad(x, height=(size + 3, size + 2)), size=size, stride=stride)
    return net.pool(x, kind, size, stride, padding=padding)


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(8, 50), st.integers(8, 20), st.sampled_from([3, 16, 19])),
    links=st.lists(_links, min_size=2, max_size=5),
    band_rows=st.integers(1, 6),
    threads=st.integers(1, 4),
)
def test_any_chain(cpu_acc, shape, links, band_rows, threads):
    net, x = start(shape)
    x = net.depthwise(net.conv(x))
    for link in links:
        x = _add_link(net, x, *link)
    net.output(x)
    with always_chained(band_rows):
        assert chained_operators(net, cpu_acc | DIRECT | {"number-of-threads": threads, "affinity": "off"})
