"""A partition that fails to compile runs on CpuRef, and shapes that cannot fit are refused."""

import numpy as np
import pytest

import tercel
from host.models import assert_agrees, dense, mixed, size_of, with_xnnpack
from support import noise, run, single_operator
from tercel.backends import limits
from tercel.backends.cpu_acc import CpuAcc
from tercel.host.report import observe


@pytest.mark.parametrize("method", ["passes", "lower"])
@pytest.mark.parametrize("error", [NotImplementedError("too odd"), KeyError("bug")])
def test_a_partition_that_fails_to_compile_runs_on_cpu_ref(method, error, monkeypatch, logged):
    def fail(*_):
        raise error

    with observe() as reports:
        interpreter = with_xnnpack(mixed())
    with monkeypatch.context() as patch:
        patch.setattr(CpuAcc, method, fail)
        for rows in (1, 2, 1):
            assert_agrees(interpreter, mixed(), [noise((rows, 8))])
    _, (level, text) = logged()
    assert level == "WARNING"
    assert f"operator 0 runs on CpuRef, slowly: compiling it failed ({type(error).__name__}: {error})" in text
    assert [part.plan.steps[0].backend for part in reports[0].partitions] == ["CpuRef"] * 2
    assert_agrees(interpreter, mixed(), [noise((3, 8))])
    assert [part.plan.steps[0].backend for part in reports[0].partitions] == ["CpuAcc"] * 2


def test_tables_that_would_take_long_to_build_are_done_without(monkeypatch, logged):
    monkeypatch.setattr(limits, "_MAX_TABLE_ENTRIES", 10)
    network = single_operator("BATCH_MATMUL", (11, 2, 2), (11, 2, 2))
    assert_agrees(with_xnnpack(network), network, [noise((11, 2, 2), seed) for seed in range(2)])
    [(_, text)] = logged()
    assert "BATCH_MATMUL would need a table of 11 entries" in text


def summed(build):
    """The large tensor is an inner one, so that TFLite has no reason to refuse it."""
    network = tercel.Network()
    large = build(network, network.input((1, 1, -1, 1)))
    network.output(network.op("MEAN", large, list(range(len(large.shape)))))
    return network


def square(network, data):
    return network.op("MUL", data, network.op("TRANSPOSE", data, [0, 2, 1, 3]))


def filled(network, data):
    side = size_of(network, data, 2)
    return network.op("FILL", network.op("PACK", side, side), 1.0, shape=(1, 1))


def stretched(network, data):
    size = network.op("PACK", 1, network.op("MUL", size_of(network, data, 2), 4000))
    return network.op("RESIZE_BILINEAR", data, size, shape=(1, 1, 4000, 1))


def many_alive(network, data):
    squares = [square(network, data)]
    for _ in range(12):
        squares.append(network.op("SOFTMAX", squares[-1]))
    total = squares.pop()
    for each in reversed(squares):
        total = network.op("SOFTMAX", network.op("ADD", total, each))
    return total


@pytest.mark.parametrize(
    ("build", "length", "message"),
    [
        (square, 50_000, r"\(MUL\): its output, of shape \[1, 50000, 50000, 1\], is too large for 32-bit indices"),
        (filled, 50_000, r"\(FILL\): .* too large for 32-bit indices"),
        (square, 40_000, r"not enough memory .* operator \d needs 6.0 GiB, and this machine has 1.0"),
        (filled, 40_000, r"not enough memory .* operator \d needs 6.0 GiB"),
        (stretched, 10_000, r"not enough memory .* operator \d needs"),
        (many_alive, 6_000, "not enough memory .* the model needs"),
    ],
)
def test_a_shape_that_is_too_large_is_refused(build, length, message, monkeypatch, logged):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 1 << 30)
    network = summed(build)
    interpreter = with_xnnpack(network)
    interpreter.resize_tensor_input(0, (1, 1, length, 1))
    with pytest.raises(RuntimeError, match=message):
        interpreter.allocate_tensors()
    assert_agrees(interpreter, network, [np.ones((1, 1, 2, 1), np.float32)])
    assert logged() == []


def test_an_input_that_is_too_large_is_refused():
    interpreter = with_xnnpack(dense())
    interpreter.resize_tensor_input(0, (2**30, 8))
    with pytest.raises(RuntimeError, match=r"an input, of shape \[1073741824, 8\], is too large for 32-bit indices"):
        interpreter.allocate_tensors()


def test_a_large_fill_is_not_stored_with_the_plan():
    with observe() as reports:
        [mean] = run(with_xnnpack(summed(filled)), [noise((1, 1, 1024, 1))])
    assert mean == 1
    assert sum(packed.memory.size for packed in reports[0].partitions[0].plan.own_constants) < 1000
