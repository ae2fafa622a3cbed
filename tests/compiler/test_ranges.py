"""When a plan serves a new shape, and when another is compiled."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest

from helpers.compiling import compiled_plans
from helpers.detecting import add_detection, add_pooling_pair, anchors_for
from helpers.graphs import Net, start
from helpers.host_models import assert_agrees, dense, size_of, unique
from helpers.quantized_models import layer
from helpers.running import assert_close, assert_same_bits, delegated, noise, reference, run
from tercel.compiler import segment

EXACT = {"disabled-optimizations": "shape-ranges"}


def _convolutions(channels=8):
    net, x = start((1, 8, 8, channels))
    net.output(net.pool(net.depthwise(net.conv(x, size=3), stride=2)))
    return net.to_bytes()


def _images(*sides, channels=8, dtype="float32"):
    return [noise((1, side, side + 2, channels), dtype=dtype) for side in sides]


def _plans_for(interpreter, model, *inputs):
    """Checks the answers."""
    with compiled_plans() as plans:
        for data in inputs:
            assert_agrees(interpreter, model, [data])
    return plans


def test_one_plan_serves_many_shapes(cpu_acc):
    interpreter = delegated(dense(), cpu_acc)
    plans = _plans_for(interpreter, dense(), *(noise((rows, 8)) for rows in (20, *range(21, 60, 3), 12, 20)))
    assert [bool(plan.tape.free) for plan in plans[-2:]] == [False, True]
    assert plans[-1].key == [(21, 8)]


def test_one_plan_serves_rankings_and_scatters_of_many_sizes():
    net = Net()
    net.output(*add_detection(net, 8, 3, anchors="input"))
    image, k = net.input((1, 8, 8, 40)), net.input((), "int32")
    values, indices = net.multi_op("TOPK_V2", image, k, shapes=[(1, 8, 8, -1)] * 2)
    sizes = net.op("PACK", size_of(net, image, 3))
    net.output(net.op("SCATTER_ND", net.op("EXPAND_DIMS", indices, 4), values, sizes, shape=(-1,)))
    net.output(net.op("ONE_HOT", indices, k, 1.0, 0.0, axis=1, shape=(-1,) * 5), *add_pooling_pair(net, image))
    interpreter, counts = delegated(net), []
    for n in range(20, 40, 3):
        inputs = [noise((1, n, 4)), noise((1, n, 4), 1), anchors_for(n), noise((1, n, n + 1, 2 * n))]
        inputs.append(np.array(n - 9, np.int32))
        with compiled_plans() as plans:
            outputs = run(interpreter, inputs)
        counts.append(len(plans))
        assert_same_bits(outputs, run(delegated(net, EXACT), inputs))
    assert not any(counts[2:])


def test_a_shape_outside_the_range_gets_another_plan():
    net = Net()
    net.output(net.op("ADD", net.input((2, 3)), net.input((2, 3))))
    interpreter = delegated(net)

    def count(*shapes):
        with compiled_plans() as plans:
            assert_agrees(interpreter, net, list(map(noise, shapes)))
        return len(plans)

    count((2, 3), (2, 3))
    assert [count((4, 3), (4, 3)), count((5, 3), (5, 3))] == [1, 0]
    assert count((5, 3), (1, 3)) == count((1, 3), (5, 3)) == count((5, 7), (5, 7)) == count((5, 1, 3), (5, 3)) == 1
    with pytest.raises(RuntimeError, match=r"\[5, 3\] and \[6, 3\] cannot be broadcast"):
        run(interpreter, [noise((5, 3)), noise((6, 3))])
    assert count((6, 3), (6, 3)) == count((7, 3), (1, 3)) == 0


def test_a_shape_that_stays_gets_its_own_plan_only_on_allocating(monkeypatch, requests):
    monkeypatch.setattr(segment, "_COMPILE_CYCLES", 1000)
    model = _convolutions()
    interpreter = delegated(model)
    _plans_for(interpreter, model, *_images(20, 22))
    assert not _plans_for(interpreter, model, *_images(24, 26))
    requests.clear()
    for _ in range(300):
        interpreter.invoke()
    assert not requests
    interpreter.resize_tensor_input(0, (1, 28, 30, 8))
    with compiled_plans() as plans:
        interpreter.allocate_tensors()
    assert [plan.key for plan in plans] == [[(1, 28, 30, 8)]]
    assert not _plans_for(interpreter, model, *_images(28, 30))


def test_invoke_does_not_replace_a_plan_that_fits(monkeypatch):
    """UNIQUE gives its reader a new shape with no allocation."""
    monkeypatch.setattr(segment, "_COMPILE_CYCLES", 1)
    net = Net()
    net.output(net.op("TANH", unique(net, net.input((4000,)))))
    interpreter = delegated(net)
    inputs = [np.arange(4000, dtype=np.float32) % count / count for count in (20, 21, 22, *[4000] * 20, 23, 3000, 9)]
    _plans_for(interpreter, net, *inputs[:2])
    assert not _plans_for(interpreter, net, *inputs[2:])


@pytest.mark.parametrize(("step_bytes", "kept"), [(400, 12), (1 << 20, 3)])
def test_kept_plans_are_limited_by_bytes(step_bytes, kept, monkeypatch):
    monkeypatch.setattr(segment, "_STEP_BYTES", step_bytes)  # a plan of one step counts twice that
    net, x = start((1, 8))
    net.output(net.op("TANH", x))
    plans, honest = [], segment.compile_graph

    def watched(*arguments):
        lowered = honest(*arguments)
        plans.append(weakref.ref(lowered.plan.words))
        return lowered

    with mock.patch.object(segment, "compile_graph", watched):
        interpreter = delegated(net, EXACT)
        _plans_for(interpreter, net, *(noise((rows, 8)) for rows in range(1, 13)))
    gc.collect()
    assert [plan() is not None for plan in plans[-12:]] == [False] * (12 - kept) + [True] * kept
    assert not _plans_for(interpreter, net, noise((10, 8)))
    assert len(_plans_for(interpreter, net, noise((2, 8)))) == (kept < 12)


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_integers_have_the_same_bits_on_any_plan(op, cpu_acc):
    net, integer = Net(), layer(op, "int8", (1, 8, 8, 32), 32 if op == "CONV_2D" else 1, (3, 3))
    result = integer.add_to(net, net.input(integer.shape, "int8", quantization=integer.input))
    net.output(net.pool(result, "AVERAGE_POOL_2D"), net.op("MEAN", result, [1, 2]), net.op("SOFTMAX", result))
    images = _images(3, 4, 30, 9, 31, 5, 16, channels=32, dtype="int8")
    exact = delegated(net, cpu_acc | EXACT)
    expected = {image.shape: run(exact, [image]) for image in images}
    for order in (images, images[::-1]):
        with compiled_plans() as plans:
            interpreter = delegated(net, cpu_acc)
            for image in order:
                assert_same_bits(run(interpreter, [image]), expected[image.shape])
        assert len(plans) < len(images)


def test_the_same_calls_give_the_same_bits(monkeypatch):
    monkeypatch.setattr(segment, "_COMPILE_CYCLES", 10**5)  # so that plans are replaced on the way
    model, images = _convolutions(32), _images(4, 6, 40, 8, 38, 6, 20, 60, 4, channels=32)
    outputs, keys = [], []
    for _ in range(2):
        with compiled_plans() as plans:
            interpreter = delegated(model)
            outputs.append([run(interpreter, [image])[0] for image in images])
        keys.append([plan.key for plan in plans])
    assert_same_bits(*outputs)
    assert keys[0] == keys[1]
    assert_close(outputs[0][-2], run(reference(model), images[-2:-1])[0], 1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (EXACT, "the optimization shape-ranges is disabled"),
        ({"backends": "CpuRef"}, "the backend CpuRef makes a plan for one shape"),
        ({}, "the plan of operator 1 TANH holds for one size"),
    ],
)
def test_recompiling_is_told_once_with_its_cause(options, cause, logged):
    def pinning(node, target):
        return 1 in node.sources and int(node.output.size)

    net, x = start((1, 8))
    net.output(net.op("TANH", net.op("SOFTMAX", x)))
    with mock.patch("tercel.compiler.planning.check_node", pinning):
        interpreter = delegated(net, options)
        for rows in range(1, 70):
            run(interpreter, [noise((rows, 8))])
    remedy = "pad the inputs to a few sizes, or run this model without the delegate"
    [(level, text)] = logged()
    assert level == "WARNING"
    assert text.endswith(f"operators 0 to 1 have been compiled 32 times, because {cause}; {remedy}")


def test_a_mirror_that_is_longer_than_its_axis(logged):
    net, x = start((6, 5))
    net.output(net.op("MIRROR_PAD", x, [[0, 1], [3, 0]], mode="SYMMETRIC"))
    ranged, exact = delegated(net), delegated(net, EXACT)  # TFLite refuses it, or reads the next row
    for columns in (5, 4, 2, 1, 3):
        assert_same_bits(*(run(each, [noise((6, columns))]) for each in (ranged, exact)))
    assert not logged()


def test_a_division_by_a_size_fails_only_in_invoke(logged):
    net, x = start((1, 4))
    gaps = net.op("SUB", size_of(net, x, 0), 1)
    net.output(net.op("MUL", x, net.op("CAST", net.op("FLOOR_DIV", 12, gaps), dtype="float32")))
    interpreter = delegated(net)
    interpreter.allocate_tensors()
    with pytest.raises(RuntimeError, match="divides an integer by zero"):
        interpreter.invoke()
    _plans_for(interpreter, net, noise((3, 4)), noise((5, 4)), noise((6, 4)))
    with pytest.raises(RuntimeError, match="zero"):
        run(interpreter, [noise((1, 4))])
    assert not logged()


def test_a_stream_of_shapes_brings_no_warning(logged):
    model = _convolutions()
    assert len(_plans_for(delegated(model), model, *_images(*range(10, 50)))) < 8
    assert not logged()
