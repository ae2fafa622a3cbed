"""DYNAMIC_UPDATE_SLICE, which changes its input where it lies if nothing else can tell."""

import numpy as np
import pytest

from helpers.flow import Flow
from helpers.graphs import Net
from helpers.host_models import assert_agrees
from helpers.running import (
    assert_claimed,
    assert_same_bits,
    check,
    check_thread_counts,
    delegated,
    noise,
    reference,
    run,
)
from tercel.compiler.partition import Partition
from tercel.plan.records import STORE, SWAP
from tercel.reports.observing import observe

UPDATE = "DYNAMIC_UPDATE_SLICE"
CACHE = (2, 40, 8)


def model_of(whole, block, dtype="float32", index_dtype="int32"):
    net = Net()
    net.output(net.op(UPDATE, net.input(whole, dtype), net.input(block, dtype), net.input((len(whole),), index_dtype)))
    return net.to_bytes()


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool", "int64"])
def test_a_block_goes_to_its_corner_and_never_outside(backend, dtype):
    shapes = [((9,), (4,)), ((3, 7, 5), (3, 1, 5)), ((3, 7, 5), (3, 7, 1)), ((2, 3, 4, 70), (1, 2, 2, 33))]
    for whole, block in [*shapes, ((4, 5), (4, 5)), ((4, 5), (1, 5))]:
        for start in (0, 1, 3, -2, 2**31 - 1):
            values = [noise(whole, 0, dtype), noise(block, 1, dtype), np.full(len(whole), start, np.int32)]
            check(model_of(whole, block, dtype), backend, values, tolerance=0)


@pytest.mark.runtime("ai-edge-litert")
def test_long_indices_and_an_empty_block(backend):
    for block in ((2, 3), (0, 3), (2, 0)):
        values = [noise((4, 5)), noise(block), np.array([2**40, -(2**40)])]
        check(model_of((4, 5), block, index_dtype="int64"), backend, values, tolerance=0)


def test_a_block_that_is_too_large_is_refused():
    interpreter = delegated(model_of((4, 5), (2, 3)))
    interpreter.resize_tensor_input(1, (2, 6))
    with pytest.raises(RuntimeError, match=r"the update \[2, 6\] does not fit into \[4, 5\]"):
        interpreter.allocate_tensors()


@pytest.mark.parametrize("block", [(3, 1, 65), (3, 90001, 1)])
def test_a_large_cache_on_several_threads(block):
    check_thread_counts(model_of((3, 90001, 65), block), {})


def arena_bytes(body):
    net = Net()
    x, at = net.input(CACHE), net.input((3,), "int32")

    def update(whole, block=None):
        return net.op(UPDATE, whole, block or net.input((2, 1, 8)), at)

    net.output(*body(net, net.op("ABS", x), update))
    with observe() as reports:
        check(net)
    return reports[-1].partitions[0].plan.arena_bytes


def test_an_inner_tensor_is_updated_where_it_lies():
    assert arena_bytes(lambda net, x, update: [update(update(x))]) == 0


@pytest.mark.parametrize(
    "body",
    [
        lambda net, x, update: [net.op("SUB", update(x), x)],
        lambda net, x, update: [update(x), x],
        lambda net, x, update: [update(x), update(x)],
        lambda net, x, update: [net.op("RESHAPE", x, [-1]), update(x)],
        lambda net, x, update: [update(x, net.op("SLICE", x, [0, 0, 0], [1, 30, 8]))],
        lambda net, x, update: [update(net.concat(x, net.op("NEG", x), axis=0), x)],
        lambda net, x, update: [
            net.op("SUB", update(net.concat(x, net.op("NEG", x), axis=0)), net.op("TILE", x, [2, 1, 1]))
        ],
        lambda net, x, update: [net.concat(update(x), x, axis=0)],
    ],
)
def test_an_old_value_that_is_needed_stays(body, pytestconfig):
    assert arena_bytes(body) > 0 or pytestconfig.getoption("--guard-pages")  # with those there is no arena


@pytest.fixture
def instructions(monkeypatch):
    """The kinds of all that are scheduled, with how many values each writes."""
    seen, honest = [], Partition._schedule

    def record(*arguments):
        schedule = honest(*arguments)
        seen.extend((each.kind, len(each.writes)) for block in schedule.blocks for each in block)
        return schedule

    monkeypatch.setattr(Partition, "_schedule", record)
    return seen


@pytest.mark.parametrize("needs_old", [False, True])
def test_a_variable_is_updated_where_it_lies(backend, instructions, needs_old):
    net = Flow()
    net.initialize(cache=noise(CACHE))
    old = net.read("cache", CACHE)
    net.assign("cache", net.op(UPDATE, old, net.input((2, 1, 8)), net.input((3,), "int32")))
    new = net.read("cache", CACHE)
    net.output(net.op("SUB", new, old) if needs_old else net.op("ABS", new))
    interpreter, oracle = delegated(net, backend), reference(net)
    assert_claimed(interpreter)
    for step, rows in enumerate((1, 1, 3, 1)):
        values = [noise((2, rows, 8), step), np.array([0, 2 * step, 0], np.int32)]
        assert_same_bits(run(interpreter, values), run(oracle, values))
    assert ((STORE, 1) in instructions) == needs_old


@pytest.mark.parametrize("needs_old", [False, True])
def test_the_state_of_a_loop_is_updated_where_it_lies(backend, instructions, needs_old):
    def step(net, at, cache, x):
        new = net.op(UPDATE, cache, x, net.op("PACK", 0, at, 0, axis=0))
        return new, net.op("REDUCE_MAX", net.op("SUB", new, cache) if needs_old else new, [1], keep_dims=True)

    net = Flow()
    cache = net.input(CACHE)
    net.output(*net.repeat(5, [cache, net.input((2, 1, 8))], step), net.op("ABS", cache))
    model = net.to_bytes()
    interpreter = delegated(model, backend)
    assert_claimed(interpreter)
    for length in (40, 40, 3, 90):
        assert_agrees(interpreter, model, [noise((2, length, 8)), noise((2, 1, 8))])
    assert (SWAP, 3 if needs_old else 2) in instructions
