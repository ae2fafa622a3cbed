"""A rotary position embedding is one step, in either spelling."""

import numpy as np
import pytest

from helpers.compiling import compiled_plans
from helpers.graphs import Compiled, Net
from helpers.host_models import assert_agrees
from helpers.running import check_thread_counts, delegated, noise
from helpers.spellings import halving_rotary, swapping_rotary

ROTARIES = (swapping_rotary, halving_rotary)


def rotated(net, rotary, x, table, slicing="SLICE"):
    shape = (*table, x.channels // (2 if rotary is halving_rotary else 1))
    return rotary(net, x, net.input(shape), net.input(shape), slicing)


def kernels(compiled):
    return [step.kernel.split("_")[0] for step in compiled.steps if step.sources]


@pytest.mark.parametrize("rotary", ROTARIES)
@pytest.mark.parametrize("slicing", ["SLICE", "SPLIT"])
def test_it_is_one_step_for_any_broadcast(cpu_acc, rotary, slicing):
    for width, table in [(2, (5,)), (64, (2, 1, 5)), (38, (3, 1)), (10, ()), (80, (2, 3, 5))]:
        net = Net()
        result = rotated(net, rotary, net.input((2, 3, 5, width)), table, slicing)
        assert kernels(Compiled(net, result, options=cpu_acc)) == ["rotary"]


@pytest.mark.parametrize("rotary", ROTARIES)
def test_it_takes_the_transposition_of_the_heads(cpu_acc, rotary):
    net = Net()
    result = rotated(net, rotary, net.op("TRANSPOSE", net.input((2, 301, 3, 32)), [0, 2, 1, 3]), (301,))
    assert kernels(Compiled(net, result, options=cpu_acc)) == ["rotary"]
    check_thread_counts(net, cpu_acc)


@pytest.mark.parametrize("rotary", ROTARIES)
def test_values_that_others_need_are_kept(rotary):
    net = Net()
    x = net.op("TRANSPOSE", net.input((7, 3, 8)), [1, 0, 2])
    half = net.op("SLICE", x, [0, 0, 4], [-1, -1, 4])
    assert "rotary" in kernels(Compiled(net, rotated(net, rotary, x, (7,)), net.op("ABS", half), x))


@pytest.mark.parametrize("flaw", ["sign", "order", "other values", "wider table", "activation"])
def test_near_misses_are_left(flaw):
    net = Net()
    x, table = net.input((1, 5, 8)), (2 if flaw == "wider table" else 1, 5, 8)
    first, second = net.multi_op("SPLIT", np.int32(2), x, num_splits=2)[:: -1 if flaw == "order" else 1]
    swapped = net.concat(net.op("MUL", second, np.float32(2 if flaw == "sign" else -1)), first)
    kept = net.op("MUL", net.input(x.shape) if flaw == "other values" else x, net.input(table))
    activation = "RELU" if flaw == "activation" else "NONE"
    result = net.op("ADD", kept, net.op("MUL", swapped, net.input(table)), fused_activation_function=activation)
    assert "rotary" not in kernels(Compiled(net, result))


def test_one_plan_serves_any_number_of_tokens():
    net = Net()
    net.output(rotated(net, swapping_rotary, net.op("TRANSPOSE", net.input((9, 3, 8)), [1, 0, 2]), (9,), "SPLIT"))
    model = net.to_bytes()
    with compiled_plans() as plans:
        interpreter = delegated(model)
        for tokens in (9, 10, 14, 11, 13):
            assert_agrees(interpreter, model, [noise((tokens, 3, 8)), noise((tokens, 8), 1), noise((tokens, 8), 2)])
    assert len(plans) == 2
