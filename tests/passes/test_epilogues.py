"""Elementwise operators join the step that makes their input."""

import pytest

from helpers.graphs import IMAGE, LAYERS, Compiled, start
from helpers.host_models import DECLINED, through_tflite

HOSTS = LAYERS | {"matmul": lambda net, x: net.matmul(x), "map": lambda net, x: net.op("SQUARE", x)}
BINARY = ["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU"]
each_side = pytest.mark.parametrize("order", [1, -1], ids=["left", "right"])


@each_side
@pytest.mark.parametrize("host", HOSTS)
def test_a_residual_and_its_activation_are_fused(host, order, cpu_acc):
    net, x = start()
    y = net.op("RELU6", net.op("ADD", *[HOSTS[host](net, x), x][::order]))
    assert Compiled(net, y, options=cpu_acc).groups == [(0, 1, 2)]


@pytest.mark.parametrize("winograd", ["off", "f2", "f4"])
def test_a_long_epilogue_keeps_its_order(winograd, cpu_acc):
    net, x = start((2, 9, 7, 37))
    y = net.op("PRELU", net.op("ADD", net.conv(x, size=3), x), net.noise(37))
    y = net.op("SUB", net.input((2, 9, 7, 1)), net.op("RELU6", y))
    y = net.op("GELU", net.op("MUL", net.op("LEAKY_RELU", y, alpha=-0.3), x))
    assert Compiled(net, y, options=cpu_acc | {"winograd": winograd}).groups == [tuple(range(8))]


@each_side
@pytest.mark.parametrize("op", BINARY)
def test_each_operator_is_fused_from_either_side(op, order):
    net, x = start()
    assert Compiled(net, net.op(op, *[net.conv(x), x][::order])).groups == [(0, 1)]


def test_a_residual_may_give_a_dense_layer_another_axis(cpu_acc):
    net, x = start((1, 7, 5))
    rows = net.op("FULLY_CONNECTED", x, net.noise(5, 5), None, keep_num_dims=False)
    y = net.op("ADD", net.op("MUL", rows, net.noise(1, 1, 5)), x)
    assert Compiled(net, y, options=cpu_acc).groups == [(0, 1, 2)]


def test_a_residual_that_is_made_later_is_waited_for():
    net, x = start()
    early = net.conv(x)
    plan = Compiled(net, net.op("ADD", early, net.op("SOFTMAX", x)))
    assert [step.sources for step in plan.steps] == [(1,), (0, 2)]


def test_of_two_layers_that_are_added_one_takes_the_sum():
    net, x = start()
    assert Compiled(net, net.op("ADD", net.conv(x), net.depthwise(x))).groups == [(0, 2), (1,)]


@each_side
@pytest.mark.parametrize("host", ["3x3", "depthwise", "matmul", "map"])
@pytest.mark.parametrize(
    ("shape", "fuses"),
    [((), True), ((5,), True), ((2, 7, 6, 1), True), ((6, 1), False), ((2, 1, 1, 5), False), ((7, 6, 5), False)],
)
def test_a_broadcast_is_fused_if_it_follows_pixels_or_channels(shape, fuses, host, order):
    net, x = start()
    y = net.op("RELU", net.op("SUB", *[HOSTS[host](net, x), net.input(shape)][::order]))
    assert ((0, 1, 2) in Compiled(net, y).groups) == fuses


@pytest.mark.parametrize("shape", [(1, 7, 6, 5), (2, 7, 6, 1), (1, 1, 1, 5)])
def test_a_layer_that_is_itself_broadcast_keeps_its_step(shape):
    net, x = start(shape)
    assert Compiled(net, net.op("ADD", net.conv(x), net.input(IMAGE))).groups == [(0,), (1,)]


@pytest.mark.parametrize("host", ["pointwise", "map"])
@pytest.mark.parametrize(
    ("other", "declined"),
    [(lambda net, y: y, ()), (lambda net, y: net.op("SOFTMAX", y), ()), (through_tflite, DECLINED)],
    ids=["output", "reader", "tflite"],
)
def test_a_value_that_another_needs_is_kept(other, declined, host):
    net, x = start()
    y = HOSTS[host](net, x)
    assert Compiled(net, net.op("RELU", y), other(net, y), declined=declined).groups[:2] == [(0,), (1,)]


@pytest.mark.parametrize(("on_cpu_ref", "groups"), [(0, [(0,), (1, 2)]), (1, [(0,), (1,), (2,)]), (2, [(0, 1), (2,)])])
def test_fusion_stops_at_another_backend(on_cpu_ref, groups):
    net, x = start()
    y = net.op("RELU", net.op("ADD", net.conv(x), x))
    assert Compiled(net, y, on_cpu_ref={on_cpu_ref}).groups == groups


@each_side
@pytest.mark.parametrize("host", ["3x3", "depthwise", "map"])
def test_silu_is_one_stage(host, order, cpu_acc):
    net, x = start()
    y = HOSTS[host](net, x)
    y = net.op("MUL", *[y, net.op("LOGISTIC", y)][::order], fused_activation_function="RELU_N1_TO_1")
    (step,) = Compiled(net, y, options=cpu_acc).steps
    assert step.remark.endswith("silu clamp")


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x, gate: [net.op("MUL", x, gate), gate],
        lambda net, x, gate: [net.op("MUL", x, gate), net.op("SOFTMAX", gate)],
        lambda net, x, gate: [net.op("MUL", net.input(IMAGE), gate)],
        lambda net, x, gate: [net.op("MUL", x, net.op("SQUARE", gate))],
        lambda net, x, gate: [net.op("MUL", gate, gate)],
        lambda net, x, gate: [net.op("ADD", x, gate)],
    ],
    ids=["gate is an output", "gate has a reader", "another value", "squared gate", "gate twice", "sum"],
)
def test_what_only_looks_like_silu_is_not(build):
    net, x = start()
    plan = Compiled(net, *build(net, x, net.op("LOGISTIC", x)))
    assert not [step for step in plan.steps if "silu" in step.remark]
