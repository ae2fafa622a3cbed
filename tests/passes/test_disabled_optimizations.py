"""Each optimization can be turned off: the plan changes, and the answers stay right."""

import numpy as np
import pytest

import tercel
from helpers.compiling import compiled_plans
from helpers.flow import Flow, keras_rnn
from helpers.graphs import always_chained, per_channel
from helpers.host_models import assert_agrees
from helpers.quantized_models import layer
from helpers.running import check, delegated, noise
from helpers.sound import short_time_transform
from helpers.spellings import keras_norm, plain_attention, swapping_rotary
from tercel.backends.cpu_acc.products.kernel_choice import dot_product_of
from tercel.options.table import OPTIMIZATIONS, RETIRED_OPTIMIZATIONS
from tercel.plan.machine import instruction_set
from tercel.reports.observing import observe

IMAGE, ROWS = (1, 24, 24, 32), (2, 40, 32)


def _pruned(net, x):
    weights = net.noise(64, 1, 1, x.channels)
    return net.op("CONV_2D", x, weights * (net.noise(*weights.shape) > 1.7), net.noise(64))


def _behind_dequantize(net, x):
    stored = net.constant(noise((256, 512), dtype="int8"), (0.01, 0), dtype="int8")
    return net.op("FULLY_CONNECTED", x, net.op("DEQUANTIZE", stored), None)


def _dynamic_range(net, x):
    stored = net.constant(np.maximum(noise((256, 512), dtype="int8"), -127), (0.01, 0), dtype="int8")
    return net.op("FULLY_CONNECTED", x, stored, None, asymmetric_quantize_inputs=True)


def _causal(net, x):
    mask = np.triu(np.full((80, 80), -np.inf, np.float32), 1)
    return plain_attention(net, x, x, x, lambda scores: net.op("ADD", scores, mask))


# For each optimization: the shape of an input, and operators on it that the optimization applies to.
CASES = {
    "attention": ((1, 40, 2, 16), lambda net, x: plain_attention(net, x, x, x)),
    "batch-norm": (IMAGE, lambda net, x: net.op("MUL", net.conv(x), per_channel(net, x))),
    "chains": (IMAGE, lambda net, x: net.conv(net.depthwise(net.conv(x, 96)), 16)),
    "compact-weights": ((1, 67), lambda net, x: net.op("FULLY_CONNECTED", x, np.sign(net.noise(50, 67)), None)),
    "depthwise-strips": (IMAGE, lambda net, x: net.depthwise(x, dilation_h_factor=2, dilation_w_factor=2)),
    "epilogues": (IMAGE, lambda net, x: net.op("LOGISTIC", net.conv(x))),
    "folded-depth": (IMAGE, lambda net, x: net.conv(x, 3)),
    "folded-padding": (IMAGE, lambda net, x: net.depthwise(net.pad(x, height=(1, 1), width=(1, 1)), padding="VALID")),
    "late-resize": (IMAGE, lambda net, x: net.conv(net.op("RESIZE_BILINEAR", x, [48, 48]), 8)),
    "layer-norm": (ROWS, lambda net, x: keras_norm(net, x, [2], net.noise(32), net.noise(32))),
    "loop-rewrites": ((5, 2, 8), lambda net, x: keras_rnn(net, x)[0]),
    "narrow-weights": ((5, 512), _behind_dequantize),
    "outliers": ((5, 512), _dynamic_range),
    "rotary": (ROWS, lambda net, x: swapping_rotary(net, x, net.noise(40, 32), net.noise(40, 32))),
    "shared-channels": (IMAGE, lambda net, x: net.conv(net.concat(net.conv(x), net.conv(x, 16)))),
    "skipped-keys": ((1, 80, 2, 8), _causal),
    "sparse-weights": ((1, 9, 15, 68), _pruned),
    "spectrogram": ((1, 500), lambda net, x: net.op("COMPLEX_ABS", short_time_transform(net, x, 48, 20, 64))),
    "updates-in-place": (
        ROWS,
        lambda net, x: net.op("DYNAMIC_UPDATE_SLICE", net.op("ABS", x), net.noise(1, 2, 3), [1, 2, 3]),
    ),
    "winograd": ((1, 24, 24, 64), lambda net, x: net.conv(x, size=3)),
}
# These have nothing to turn off in an instruction set that lacks the kernel.
KERNELS = {
    "compact-weights": "gemv_compact_float32",
    "folded-depth": "gemm_folded_float32",
    "outliers": "gemm_outliers_dynamic",
    "sparse-weights": "gemm_sparse_float32",
}


def _model(name):
    shape, operators = CASES[name]
    net = Flow()
    net.output(operators(net, net.input(shape)))
    return net.to_bytes()


def _changes_the_plan(model, options, names):
    """Live plans share equal weights, so equal plans have equal words."""
    with observe() as reports, always_chained():
        interpreters = [delegated(model, options | {"disabled-optimizations": each}) for each in ("", names)]
        for interpreter in interpreters:
            interpreter.allocate_tensors()
    plans = [[each.plan.words.tobytes() for each in report.partitions if each.plan] for report in reports]
    return plans[: len(plans) // 2] != plans[len(plans) // 2 :]


@pytest.mark.parametrize("name", [name for name in OPTIMIZATIONS if name != "shape-ranges"])
def test_the_plan_changes_and_the_answers_stay_right(name, cpu_acc):
    model = _model(name)
    applies = name not in KERNELS or KERNELS[name] in instruction_set(cpu_acc["isa"]).kernels
    applies &= name != "outliers" or not dot_product_of(instruction_set(cpu_acc["isa"]))
    assert _changes_the_plan(model, cpu_acc, name) == applies
    for names in (name, ",".join(OPTIMIZATIONS)):
        check(model, cpu_acc | {"disabled-optimizations": names})


@pytest.mark.parametrize(("disabled", "expected"), [("", 2), ("shape-ranges", 6)])
def test_without_shape_ranges_each_shape_has_its_own_plan(disabled, expected, cpu_acc):
    model = _model("layer-norm")
    with compiled_plans() as plans:
        interpreter = delegated(model, cpu_acc | {"disabled-optimizations": disabled})
        for rows in range(40, 46):
            assert_agrees(interpreter, model, [noise((2, rows, 32))])
    assert len(plans) == expected


def test_an_optimization_that_does_not_apply_leaves_the_plan_alone():
    assert not _changes_the_plan(_model("winograd"), {}, "attention")


@pytest.mark.parametrize("name", RETIRED_OPTIMIZATIONS)
def test_a_retired_name_is_accepted_and_does_nothing(name):
    assert name not in OPTIMIZATIONS
    assert not _changes_the_plan(_model("winograd"), {}, name)
    assert _changes_the_plan(_model("winograd"), {}, f"{name},winograd")


def _network():
    """A little of everything that the passes look for."""
    net = tercel.Network()

    def conv(x, filters, size, **attrs):
        weights = noise((filters, size, size, x.shape[-1])) / (size * x.shape[-1] ** 0.5)
        return net.op("CONV_2D", x, weights, noise((filters,)), **attrs)

    padded = net.op("PAD", net.input((1, 34, 34, 3)), np.array([[0, 0], [1, 1], [1, 1], [0, 0]], np.int32))
    x = conv(padded, 16, 3, stride_h=2, stride_w=2, padding="VALID")
    x = net.op("RELU", net.op("ADD", net.op("MUL", x, noise((16,), 1)), noise((16,), 2)))
    wide = conv(x, 96, 1, fused_activation_function="RELU6")
    wide = net.op("DEPTHWISE_CONV_2D", wide, noise((1, 3, 3, 96)) / 3, noise((96,)), fused_activation_function="RELU6")
    x = net.op("ADD", x, conv(wide, 16, 1))
    x = conv(net.op("CONCATENATION", conv(x, 16, 5), conv(x, 16, 1), axis=3), 32, 3)
    x = net.op("MUL", x, net.op("LOGISTIC", x))
    gate = net.op("LOGISTIC", conv(conv(net.op("MEAN", x, [1, 2], keep_dims=True), 8, 1), 32, 1))
    x = net.op("RESHAPE", net.op("MUL", x, gate), [1, -1, 32])
    centred = net.op("SUB", x, net.op("MEAN", x, [2], keep_dims=True))
    variance = net.op("MEAN", net.op("MUL", centred, centred), [2], keep_dims=True)
    x = net.op("MUL", centred, net.op("RSQRT", net.op("ADD", variance, [1e-3])))
    scores = net.op("SOFTMAX", net.op("MUL", net.op("BATCH_MATMUL", x, x, adj_y=True), [0.1]))
    net.output(net.op("BATCH_MATMUL", scores, x))
    return net.to_bytes()


@pytest.mark.parametrize("names", [*OPTIMIZATIONS, pytest.param(",".join(OPTIMIZATIONS), id="all")])
def test_the_answers_stay_right_where_the_others_still_apply(names):
    options = {"disabled-optimizations": names}
    check(_network(), options)
    check(layer("CONV_2D", "int8", (1, 12, 12, 32), 32).model(), options, steps=1)
