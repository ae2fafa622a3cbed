"""TOPK_V2."""

import numpy as np
import pytest

import tercel
from helpers.running import assert_same_bits, check, check_thread_counts, delegated, noise, run, run_claimed


def top_k(shape, *counts, dtype="float32", index_type="int32"):
    """A count of None is an input."""
    network = tercel.Network()
    x = network.input(shape, dtype, quantization=(0.1, 3) if dtype in ("int8", "uint8") else None)
    for count in counts:
        k = network.input((), "int32") if count is None else np.array(count, index_type)
        shapes = [(*shape[:-1], -1)] * 2 if count is None or not 0 <= count <= shape[-1] else None
        network.output(*network.multi_op("TOPK_V2", x, k, shapes=shapes, dtypes=[None, index_type]))
    return network


@pytest.mark.parametrize("index_type", ["int16", "int32"])
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16", "int32", "int64"])
def test_it_ranks_as_tflite_does_with_ties_and_in_any_order(backend, dtype, index_type):
    row = noise((301,), dtype=dtype)
    extremes = [-np.inf, -0.0, 0, np.inf] if dtype == "float32" else [np.iinfo(dtype).min, 0, 1, np.iinfo(dtype).max]
    ties = np.array(extremes, dtype)[noise((301,), dtype="uint8") % 4]
    rows = np.stack([row, np.sort(row), np.sort(row)[::-1], ties, np.sort(ties), np.full_like(row, extremes[0])])
    model = top_k(rows.shape, 1, 2, 12, 13, 32, 100, 300, 301, dtype=dtype, index_type=index_type)
    check(model, backend, [rows], tolerance=0)


@pytest.mark.parametrize("shape", [(1,), (5,), (32,), (2, 3, 33), (0, 4)], ids=str)
def test_short_rows(backend, shape):
    check(top_k(shape, 1, shape[-1]), backend, tolerance=0)


def test_k_and_the_shape_may_change_from_run_to_run(backend):
    interpreter = delegated(top_k((2, 9), None), backend)
    for shape, k in [((2, 9), 3), ((2, 9), 9), ((3, 70), 0), ((3, 70), 40), ((1, 200), -1), ((4, 90), 5)]:
        x = noise(shape)
        order = np.argsort(-x, kind="stable")[:, : max(k, 0)].astype(np.int32)
        assert_same_bits(run(interpreter, [x, np.array(k, np.int32)]), [np.take_along_axis(x, order, 1), order])
    with pytest.raises(RuntimeError, match="k is 10, but a row has only 9 values"):
        run(interpreter, [noise((2, 9)), np.array(10, np.int32)])


@pytest.mark.parametrize("k", [0, 3, 40, 70])
def test_nan_comes_last(backend, k):
    x = np.full(70, np.nan, np.float32)
    x[::3] *= -1
    x[[50, 60]] = -np.inf, 2
    values, indices = run_claimed(top_k(x.shape, k), backend, [x])
    assert indices.tolist() == [60, 50, *range(50), *range(51, 60), *range(61, 70)][:k]
    assert_same_bits([values], [x[indices]])


def test_a_row_too_long_for_int16_indices_is_an_error(backend):
    with pytest.raises(RuntimeError, match="int16 indices cannot count a row of 40000 values"):
        run(delegated(top_k((9,), 1, index_type="int16"), backend), [noise((40_000,))])


def test_threads_share_the_rows(cpu_acc):
    check_thread_counts(top_k((37, 500), 4, 50), cpu_acc)
