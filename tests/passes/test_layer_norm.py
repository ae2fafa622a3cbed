"""Each spelling of a norm is one step, and what only looks like one is not."""

import itertools

import numpy as np
import pytest

from helpers.graphs import Compiled, start
from helpers.running import assert_close, check_thread_counts, delegated, noise, reference, run
from helpers.spellings import (
    EPSILON,
    NORMS,
    corrected_norm,
    exported_norm,
    keras_group_norm,
    keras_norm,
    onnx_norm,
    planar_group_norm,
    rms_norm,
    torch_group_norm,
    torch_norm,
)


def norms(compiled):
    return [step.remark for step in compiled.steps if step.kernel.startswith("layer_norm")]


@pytest.mark.parametrize("norm", NORMS)
def test_every_spelling_is_one_step(norm):
    for has_gain, has_offset in itertools.product((False, True), repeat=2):
        net, x = start((2, 5, 37))
        result = norm(net, x, [2], net.noise(37) if has_gain else None, net.noise(37) if has_offset else None)
        compiled = Compiled(net, result)
        assert (norms(compiled), len(compiled.steps)) == (["rms" if norm is rms_norm else "layer"], 1)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((8,), [0]), ((1, 384), [1]), ((41, 9), [1]), ((19, 65), [1]), ((2, 3, 5, 16), [2, 3]), ((3, 2100, 1), [1])],
)
def test_rows_of_any_length(cpu_acc, shape, axes):
    net, x = start(shape)
    row = shape[axes[0] :]
    result = net.op("ADD", net.op("GELU", onnx_norm(net, x, axes, net.noise(*row), net.noise(*row))), x)
    compiled = Compiled(net, result, options=cpu_acc)
    assert (norms(compiled), len(compiled.steps)) == (["layer gelu add"], 1)


def test_a_large_mean_does_not_cancel():
    net, x = start((4, 64))
    values = np.round(noise(x.shape) * 8) / 8 + np.float32(1000)
    assert norms(Compiled(net, torch_norm(net, x, [1], None, None), inputs=[values]))


def test_special_values_stay_in_their_rows():
    net, x = start((5, 20))
    values = noise(x.shape)
    values[0, 19], values[2] = np.nan, 3
    assert norms(Compiled(net, onnx_norm(net, x, [1], None, None), inputs=[values]))


@pytest.mark.parametrize("gain", [(9, 1), (2, 9, 9), (9, 9)])
def test_a_gain_along_other_axes_is_not_taken_for_the_columns(gain):
    net, x = start((2, 9, 9))
    assert norms(Compiled(net, onnx_norm(net, x, [2], net.noise(*gain), None)))


def test_a_result_that_is_needed_before_its_gain_ends_the_step():
    net, x = start((6, 9))
    plain = onnx_norm(net, x, [1], None, None)
    compiled = Compiled(net, plain, net.op("MUL", plain, net.noise(9)))
    assert (norms(compiled), len(compiled.steps)) == (["layer"], 2)


def test_a_fused_activation_is_kept():
    net, x = start((6, 9))
    result = net.op("ADD", onnx_norm(net, x, [1], None, None), net.noise(9), fused_activation_function="RELU")
    assert norms(Compiled(net, result)) == ["layer relu"]


@pytest.mark.parametrize(("shape", "axes"), [((9, 9), [0]), ((9, 9, 9), [0, 2]), ((0, 9), [1]), ((9, 7), [1])])
def test_other_axes_and_short_rows_are_left(shape, axes):
    net, x = start(shape)
    assert not norms(Compiled(net, onnx_norm(net, x, axes, None, None)))


@pytest.mark.parametrize(
    "flaw", ["mean needed", "crosswise", "not centered", "other input", "clamped", "half the mean"]
)
def test_near_misses_are_left(flaw):
    net, x = start((9, 9))
    mean = net.op("MEAN", x, [1], keep_dims=flaw != "crosswise")
    centered = net.op("SUB", x, net.op("MUL", mean, np.float32(0.5)) if flaw == "half the mean" else mean)
    spread = net.op("RELU", centered) if flaw == "clamped" else centered
    variance = net.op("MEAN", net.op("SQUARE", spread), [1], keep_dims=True)
    scaled = x if flaw == "not centered" else net.input(x.shape) if flaw == "other input" else centered
    result = net.op("MUL", scaled, net.op("RSQRT", net.op("ADD", variance, EPSILON)))
    # What follows the subtraction may still be an RMS norm of its result.
    expected = ["rms"] if flaw in ("mean needed", "crosswise", "half the mean") else []
    assert norms(Compiled(net, result, *([mean] if flaw == "mean needed" else []))) == expected


def test_threads_give_the_same_bits(cpu_acc):
    net, x = start((301, 200))
    net.output(net.op("ADD", keras_norm(net, x, [1], net.noise(200), net.noise(200)), x))
    check_thread_counts(net, cpu_acc)


@pytest.mark.parametrize("shape", [(1, 5, 37), (1, 1, 37)])
def test_a_mean_may_take_in_axes_of_length_one(shape):
    net, x = start(shape)
    compiled = Compiled(net, exported_norm(net, x, [2], net.noise(37), net.noise(37)))
    assert (norms(compiled), len(compiled.steps)) == (["layer"], 1)


@pytest.mark.parametrize("least", [1e-12, 4.5])
def test_an_l2_norm_keeps_its_least_divisor(least):
    net, x = start((9, 20))
    length = net.op("SQRT", net.op("SUM", net.op("SQUARE", net.op("ABS", x)), [1]))
    result = net.op("DIV", x, net.op("RESHAPE", net.op("MAXIMUM", length, np.float32(least)), [9, 1]))
    values = noise(x.shape)
    values[3] = 0
    compiled = Compiled(net, result, inputs=[values])
    assert (norms(compiled), len(compiled.steps)) == (["rms"], 1)


def kernels(compiled):
    return [step.kernel.partition("_float32")[0] for step in compiled.steps if step.sources]


@pytest.mark.parametrize("norm", [keras_group_norm, torch_group_norm])
@pytest.mark.parametrize(
    ("shape", "groups"),
    [((1, 5, 7, 32), 8), ((2, 3, 3, 21), 3), ((2, 4, 9, 9), 9), ((3, 6, 6, 36), 1), ((1, 4, 4, 16), 1)],
)
def test_a_group_norm_is_one_step(cpu_acc, norm, shape, groups):
    net, x = start(shape)
    result = net.op("ADD", net.op("TANH", norm(net, x, groups)), x)
    assert kernels(Compiled(net, result, options=cpu_acc)) == ["group_norm"]


@pytest.mark.runtime("ai-edge-litert", "tensorflow")
@pytest.mark.parametrize("norm", [corrected_norm, keras_norm, onnx_norm, torch_norm])
def test_a_group_norm_may_have_any_spelling(norm):
    net, x = start((2, 4, 4, 16))
    assert kernels(Compiled(net, keras_group_norm(net, x, 4, norm, is_flat=False))) == ["group_norm"]


@pytest.mark.parametrize(("batch", "remark"), [(1, "layer mul add"), (3, "layer")])
def test_groups_of_planes_are_rows(batch, remark):
    net, x = start((batch, 12, 5, 3))
    assert norms(Compiled(net, planar_group_norm(net, x, 4))) == [remark]


def test_other_transposes_around_a_group_norm_stay():
    net, x = start((2, 8, 8, 8))
    planes = net.op("TRANSPOSE", x, [0, 3, 1, 2])
    swapped = net.op("TRANSPOSE", planar_group_norm(net, planes, 2), [0, 3, 2, 1])
    restored = net.op("TRANSPOSE", planar_group_norm(net, planes, 4), [0, 2, 3, 1])
    assert kernels(Compiled(net, swapped, restored, planes)).count("group_norm") == 1


def test_a_large_mean_or_a_nan_does_not_spoil_other_groups():
    net, x = start((2, 8, 8, 16))
    values = np.round(noise(x.shape) * 8) / 8
    values[0, :, :, :4] += 256
    values[1, 7, 7, 5] = np.nan
    assert kernels(Compiled(net, keras_group_norm(net, x, 4, onnx_norm), inputs=[values])) == ["group_norm"]


def test_threads_give_the_same_bits_for_groups(cpu_acc):
    net, x = start((2, 24, 24, 150))
    net.output(net.op("ADD", net.op("MUL", torch_group_norm(net, x, 30), x), net.noise(150)))
    check_thread_counts(net, cpu_acc)


@pytest.mark.parametrize("planes", [False, True])
def test_a_group_norm_follows_the_size_of_the_image(planes, requests):
    net, x = start((1, -1, 4, 16))
    source = net.op("TRANSPOSE", x, [0, 3, 1, 2], shape=(1, 16, -1, 4)) if planes else x
    shape, axes = ((1, 4, 4, -1), [2, 3]) if planes else ((1, -1, 4, 4), [1, 3])
    grouped = net.op("RESHAPE", source, list(shape))
    net.output(onnx_norm(net, grouped, axes, net.noise(4, 4, 1) if planes else net.noise(4, 4), None))
    interpreter = delegated(net)
    for height in range(3, 12):
        values = [noise((1, height, 4, 16))]
        assert_close(run(interpreter, values)[0], run(reference(net), values)[0])
    assert requests.count("compile") <= 3


@pytest.mark.parametrize("seed", range(60))
def test_any_axes_and_any_constants_give_right_answers(seed):
    """Lengths repeat, so that a statistic or a gain along the wrong axis would still fit."""
    random = np.random.default_rng(seed)
    shape = tuple(random.choice([1, 3, 3, 8, 8], random.integers(3, 5)).tolist())
    axes = [axis for axis in range(len(shape)) if random.random() < 0.5 and shape[axis] > 1]
    net, x = start((*shape[:-1], 8))
    axes = axes if np.prod([x.shape[axis] for axis in axes]) >= 8 else sorted({*axes, len(shape) - 1})
    gain, offset = (net.noise(*(size if random.random() < 0.6 else 1 for size in x.shape)) for _ in range(2))
    offset = net.noise(*gain.shape) if random.random() < 0.7 else offset
    Compiled(net, NORMS[seed % len(NORMS)](net, x, axes, gain, offset))
