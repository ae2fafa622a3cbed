"""Shapes that the model computes, that change, or that are known only at run time."""

import numpy as np
import pytest

import tercel
from helpers.host_models import (
    DECLINED,
    assert_agrees,
    declined_by,
    flattened,
    framed,
    loop,
    size_of,
    through_tflite,
    unique,
    with_xnnpack,
)
from helpers.running import Interpreter, assert_close, load_delegate, noise, reference, run
from tercel.reports.observing import observe

# With either, newer runtimes make each node a partition of its own.
HOSTS = pytest.mark.parametrize("host", [{}, {"experimental_preserve_all_tensors": True}], ids=["plain", "preserving"])
pytestmark = pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")


@HOSTS
@pytest.mark.parametrize("cut", [False, True])
def test_a_computed_shape_is_claimed_and_follows_the_input(cut, host, backend, requests):
    interpreter, declined = declined_by(flattened(cut), backend, **host)
    assert declined == (DECLINED if cut else [])
    for again in (False, True):
        requests.clear()
        for rows in (1, 4, 3, 4, 24):
            assert_agrees(interpreter, flattened(cut), [noise((rows, 3)), noise((24,))])
        assert ("compile" in requests) != again


def test_the_arithmetic_takes_no_step():
    with observe() as reports:
        with_xnnpack(flattened(cut=False)).allocate_tensors()
    arithmetic = {node.index for node in reports[0].nodes if node.op in ("SHAPE", "STRIDED_SLICE", "PACK")}
    assert len(arithmetic) == 3
    assert arithmetic <= reports[0].partitions[0].plan.removed.keys()


@HOSTS
def test_arithmetic_may_go_on_in_a_later_partition_and_be_an_output(host):
    network = tercel.Network()
    data = network.input((-1, 4))
    later = through_tflite(network, network.op("RELU", data))
    rows, columns = size_of(network, data, 0), size_of(network, later, 1)
    shape = network.op("PACK", network.op("MUL", rows, 2), network.op("FLOOR_DIV", columns, 2))
    zeros = network.op("FILL", shape, 0.5, shape=(2, 2))
    network.output(network.op("ADD", network.op("RESHAPE", later, shape, shape=(2, 2)), zeros), shape, rows)
    interpreter, declined = declined_by(network, **host)
    assert declined == DECLINED
    for count in (1, 5, 2, 5):
        assert_agrees(interpreter, network, [noise((count, 4))])


def test_tflites_own_operators_see_the_arithmetic_before_invoke():
    """They would otherwise size their outputs at run time, which keeps XNNPACK out on some runtimes."""
    network = tercel.Network()
    data = network.input((-1, 6), "complex128")
    shape = network.op("PACK", size_of(network, network.input((-1,)), 0), -1)
    reshaped = network.op("RESHAPE", data, shape, shape=(1, 6))
    network.output(network.op("REAL", reshaped, shape=(1, 6), dtype="float64"))
    interpreter, declined = declined_by(network)
    assert declined == ["RESHAPE", "REAL"]
    for rows in (2, 3, 2):
        interpreter.resize_tensor_input(1, (rows,))
        interpreter.allocate_tensors()
        assert interpreter.get_output_details()[0]["shape"].tolist() == [rows, 6 // rows]
        assert_agrees(interpreter, network, [noise((1, 6), dtype="complex128"), noise((rows,))])


@HOSTS
def test_arithmetic_behind_a_tensor_that_is_sized_at_run_time(host):
    network = tercel.Network()
    data = network.input((12,))
    distinct = network.op("RELU", unique(network, data))
    shape = network.op("PACK", size_of(network, distinct, 0), -1)
    late = through_tflite(network, network.op("ADD", data, network.op("MEAN", distinct, [0])))
    network.output(network.op("SOFTMAX", network.op("RESHAPE", late, shape, shape=(1, 12))), distinct)
    interpreter, declined = declined_by(network, **host)
    assert declined == ["UNIQUE", *DECLINED]
    for count in (2, 12, 12, 1, 3, 2):
        assert_agrees(interpreter, network, [np.arange(12, dtype=np.float32) % count])


@HOSTS
@pytest.mark.parametrize("cut", [False, True])
def test_arithmetic_in_a_loop_whose_tensor_grows(cut, host):
    def step(network, data):
        shape = network.op("PACK", network.op("MUL", size_of(network, data, 0), 2), -1)
        wide = network.op("CONCATENATION", data, network.op("TANH", data), axis=1)
        return network.op("RESHAPE", through_tflite(network, wide) if cut else wide, shape, shape=(2, 3))

    model = loop(step, (-1, 3))
    interpreter, declined = declined_by(model, **host)
    assert "RESHAPE" not in declined
    for count, rows in [(3, 1), (0, 2), (2, 2), (3, 1)]:
        assert_agrees(interpreter, model, [np.array(count, np.int32), noise((rows, 3))])


def test_a_shape_that_comes_from_data_is_awaited():
    network = tercel.Network()
    shape = network.op("PACK", network.op("ADD", network.input((), "int32"), 1), -1)
    network.output(network.op("RESHAPE", network.input((12,)), shape, shape=(1, 12)))
    with observe() as reports:
        interpreter = with_xnnpack(network)
    assert [part.nodes for part in reports[0].partitions] == [(0, 1), (2,)]
    for rows in (1, 2, 1):
        assert_agrees(interpreter, network, [np.array(rows, np.int32), noise((12,))])


@pytest.mark.parametrize("delegates", [1, 2])
@pytest.mark.parametrize("computed", [False, True])
def test_a_stored_shape_may_be_illegal_until_it_is_resized(computed, delegates):
    network = framed(computed)
    loaded = [load_delegate(tercel.library_path()) for _ in range(delegates)]
    interpreter = Interpreter(model_content=network.to_bytes(), experimental_delegates=loaded)
    for samples in (8, 4, 40, 8, 12):
        assert_agrees(interpreter, network, [noise((1, samples))])


def test_illegal_shapes_that_tflite_would_allocate_fail_only_in_invoke():
    network = framed(computed=True)
    for interpreter in (Interpreter(model_content=network.to_bytes()), with_xnnpack(network)):
        for _ in range(2):
            interpreter.resize_tensor_input(0, (1, 1))
            interpreter.allocate_tensors()
            with pytest.raises(RuntimeError, match="RESHAPE"):
                interpreter.invoke()
            assert_agrees(interpreter, network, [noise((1, 8))])


def test_streaming_resizes_and_allocates_before_every_invoke(requests):
    network = framed(computed=False)
    interpreter, oracle = with_xnnpack(network), reference(network)
    for number, samples in enumerate([8, 8, 12, 8, 12, 12] * 3):
        if number == 3:
            requests.clear()
        audio = noise((1, samples), number)
        interpreter.resize_tensor_input(0, audio.shape, strict=True)
        assert_close(run(interpreter, [audio])[1], run(oracle, [audio])[1])
    assert requests == []
