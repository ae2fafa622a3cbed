"""SCATTER_ND and ONE_HOT."""

import numpy as np
import pytest

import tercel
from helpers.running import assert_same_bits, check, check_thread_counts, delegated, noise, reference, run
from tercel.ops.forms import CASTABLE


def scatter(indices, updates, shape, dtype="float32"):
    """A shape of None is an input."""
    network = tercel.Network()
    affine = (0.1, 100) if dtype in ("int8", "uint8") else None
    inputs = network.input(indices, "int32"), network.input(updates, dtype, quantization=affine)
    sizes = network.input((2,), "int32") if shape is None else list(shape)
    network.output(network.op("SCATTER_ND", *inputs, sizes, shape=shape or (-1, -1)))
    return network


def one_hot(shape, depth, axis=-1, dtype="float32", index_type="int32"):
    """A depth of None is an input."""
    network = tercel.Network()
    indices, on, off = network.input(shape, index_type), network.input((), dtype), network.input((), dtype)
    count, result = (network.input((), "int32"), (-1,) * (len(shape) + 1)) if depth is None else (depth, None)
    network.output(network.op("ONE_HOT", indices, count, on, off, axis=axis, shape=result))
    return network


@pytest.mark.parametrize("dtype", CASTABLE)
def test_updates_that_meet_add_up_in_order(backend, dtype):
    for outer, rank, shape in [((40,), 1, (5,)), ((3, 9), 2, (3, 4)), ((7,), 1, (3, 2, 19)), ((), 2, (3, 3, 5))]:
        indices = np.int32(noise((*outer, rank), dtype="uint8") % 3)
        updates = noise((*outer, *shape[rank:]), dtype=dtype)
        check(scatter(indices.shape, updates.shape, shape, dtype), backend, [indices, updates], tolerance=0)


@pytest.mark.parametrize(("indices", "updates"), [((0, 1), (0, 3)), ((4, 0), (4, 2, 3))], ids=str)
def test_no_updates_and_no_coordinates(backend, indices, updates):
    inputs = [np.zeros(indices, np.int32), noise(updates)]
    (result,) = run(delegated(scatter(indices, updates, (2, 3)), backend), inputs)
    np.testing.assert_allclose(result, np.broadcast_to(inputs[1].sum(0), (2, 3)), rtol=1e-5)


@pytest.mark.parametrize("index", [(0, 3), (1, -1), (2, 0), (-1, 0), (2**31 - 1, 0), (1431655766, 0)], ids=str)
def test_a_scatter_index_out_of_range_is_an_error(backend, index):
    with pytest.raises(RuntimeError, match="out of range"):
        run(delegated(scatter((1, 2), (1,), (2, 3)), backend), [np.int32([index]), noise((1,))])


def test_the_shape_of_a_scatter_may_come_from_data(backend):
    model = scatter((2, 1), (2, 3), None)
    interpreter = delegated(model, backend)
    for count, shape in [(2, (4, 3)), (5, (9, 20)), (6, (3, 7)), (9, (2, 1))]:
        inputs = [np.int32(np.arange(count)[:, None] % shape[0]), noise((count, shape[1])), np.int32(shape)]
        assert_same_bits(run(interpreter, inputs), run(reference(model), inputs))
    with pytest.raises(RuntimeError, match=r"do not fit the shape \[2, 2\]"):
        run(interpreter, [*inputs[:2], np.int32([2, 2])])


@pytest.mark.parametrize("index_type", ["int32", "int64"])
@pytest.mark.parametrize("dtype", CASTABLE)
def test_one_hot_on_each_axis(backend, dtype, index_type):
    values = np.array(1, dtype), np.array(0 if dtype == "bool" else 77, dtype)
    for shape, axis in [
        ((), -1),
        ((), 0),
        ((5, 7), -1),
        ((5, 7), 0),
        ((5, 7), 1),
        ((5, 7), 2),
        ((2, 70), 1),
        ((0, 2), 1),
    ]:
        indices = np.asarray(noise(shape, dtype="int8") // 12, index_type)  # some are out of range, on both sides
        check(one_hot(shape, 7, axis, dtype, index_type), backend, [indices, *values], tolerance=0)


def test_one_hot_takes_huge_indices_as_tflite_does(backend):
    indices = np.int64([2**32 + 1, -(2**32), 2**31, 2**63 - 1])
    check(one_hot((4,), 3, index_type="int64"), backend, [indices, noise(()), noise((), 1)], tolerance=0)


def test_the_depth_may_come_from_data(backend):
    model = one_hot((3,), None, 0)
    interpreter = delegated(model, backend)
    for count, depth in [(3, 4), (5, 0), (9, 30), (2, 7)]:
        inputs = [np.arange(count, dtype=np.int32), noise(()), noise((), 1), np.array(depth, np.int32)]
        assert_same_bits(run(interpreter, inputs), run(reference(model), inputs))
    with pytest.raises(RuntimeError, match="the depth -1 must not be negative"):
        run(interpreter, [*inputs[:3], np.array(-1, np.int32)])


def test_threads_share_a_one_hot(cpu_acc):
    network = tercel.Network()
    indices = network.op("CAST", network.input((301, 3), "uint8"), dtype="int32")
    network.output(network.op("ONE_HOT", indices, 200, 1.0, -2.0, axis=1))
    check_thread_counts(network, cpu_acc)
