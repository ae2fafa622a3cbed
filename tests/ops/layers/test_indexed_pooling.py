"""MediaPipe's pooling with indices and its inverse. Only LiteRT's XNNPACK has them, so that is the oracle."""

import numpy as np
import pytest

import tercel
from helpers.detecting import add_pooling_pair, tiling
from helpers.running import Interpreter, OpResolverType, assert_same_bits, delegated, noise, run, run_claimed, unclaimed
from tercel.backends.cpu_acc import CpuAcc
from tercel.ops.families.indexed_pooling import INDEXED_POOLING, UNPOOLING

on_litert = pytest.mark.runtime("ai-edge-litert")


def pair(shape, *window):
    network = tercel.Network()
    network.output(*add_pooling_pair(network, network.input(shape), *window))
    return network.to_bytes()


def stock(model, inputs):
    return run(Interpreter(model_content=model), inputs)


def test_an_index_counts_down_the_columns_and_is_stored_as_bits(backend):
    image = np.float32([[1, 9, 2, 3], [0, 9, 8, 4]]).reshape(1, 2, 4, 1)
    values, indices, back = run_claimed(pair(image.shape), backend, [image])
    assert (values.ravel().tolist(), indices.view(np.int32).ravel().tolist()) == ([9, 8], [2, 1])
    assert back.ravel().tolist() == [0, 9, 0, 0, 0, 0, 8, 0]


@on_litert
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("window", [(2, 2), (3, 3), (1, 2), (3, 1), (4, 5), (1, 1)], ids=str)
def test_values_and_indices_are_those_of_stock_at_each_size(backend, window, padding):
    model = pair((1, 8, 10, 3), *window, padding)
    interpreter = delegated(model, backend | {"number-of-threads": 3})
    assert not unclaimed(interpreter)
    for shape in [(1, 8, 10, 3), (2, 7, 47, 3), (1, 13, 61, 1), (1, 4, 5, 16), (2, 30, 31, 37)]:
        image = np.round(noise(shape) * 2) + np.float32(0)  # with ties
        assert_same_bits(run(interpreter, [image]), stock(pair(shape, *window, padding), [image]))


def test_a_nan_stays_only_if_it_comes_first(backend):
    image = np.float32([[np.nan, 9, 2, 3], [0, 0, np.nan, 4]]).reshape(1, 2, 4, 1)
    values, indices, _ = run_claimed(pair(image.shape), backend, [image])
    np.testing.assert_array_equal(values.ravel(), [np.nan, 4])
    assert indices.view(np.int32).ravel().tolist() == [0, 3]


def test_an_index_outside_its_window_leaves_zeros(backend):
    network = tercel.Network()
    inputs = [network.input((1, 1, 4, 1)) for _ in range(2)]
    network.output(network.op(UNPOOLING, *inputs, custom_options=tiling(1, 2, "SAME")))
    indices = np.int32([2, -1, 2**31 - 1, 1]).view(np.float32).reshape(1, 1, 4, 1)
    (image,) = run_claimed(network, backend, [np.ones_like(indices), indices])
    assert image.ravel().tolist() == [0, 0, 0, 0, 0, 0, 0, 1]


@on_litert
@pytest.mark.parametrize("declined", [INDEXED_POOLING, UNPOOLING])
def test_either_of_the_pair_may_be_left_to_xnnpack(monkeypatch, declined):
    monkeypatch.delitem(CpuAcc.support.rows, declined)
    model, inputs = pair((1, 6, 9, 5), 2, 3), [noise((1, 6, 9, 5))]
    assert unclaimed(delegated(model)) == [declined]
    mixed = delegated(model, experimental_op_resolver_type=OpResolverType.AUTO)
    assert_same_bits(run(mixed, inputs), stock(model, inputs))


@pytest.mark.parametrize("options", [tiling(2, 2, strides=(1, 1)), tiling(2, 2, activation=1), tiling(0, 0), b"\1"])
def test_other_options_are_declined(options):
    network = tercel.Network()
    shapes = [(1, 2, 2, 1)] * 2
    network.output(
        *network.multi_op(INDEXED_POOLING, network.input((1, 4, 4, 1)), shapes=shapes, custom_options=options)
    )
    assert unclaimed(delegated(network)) == [INDEXED_POOLING]
