"""GpuAcc's operators: floats against the reference kernels, and integers against CpuAcc's bits as well."""

import ctypes

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tercel
from helpers import layers, quantized_models
from helpers.narrow_weights import INT4
from helpers.quantized_models import Operand, both_types
from helpers.running import assert_same_bits, check, delegated, noise, run_claimed, single_operator, unclaimed
from tercel.backends.gpu_acc.opencl import Driver
from tercel.backends.selection import read_options
from tercel.testing import check_backend

pytestmark = pytest.mark.usefixtures("gpu")

CPU, GPU = {"backends": "CpuAcc"}, {"backends": "GpuAcc"}
channel_counts = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 16, 19])
any_type = pytest.mark.parametrize("dtype", ["float32", *quantized_models.TYPES])


def ints(*values):
    return np.array(values, np.int32)


def check_bits(model, inputs=None):
    assert_same_bits(check(model, GPU, inputs, steps=1), run_claimed(model, CPU, inputs))


def check_operator(op, dtype, *operands, **attrs):
    """A tuple is the shape of an input."""
    if dtype == "float32":
        attrs.pop("output", None)
        return check(single_operator(op, *operands, **attrs), GPU)
    operands = [Operand(each) if isinstance(each, tuple) else each for each in operands]
    return check_bits(quantized_models.operator(op, dtype, *operands, **attrs))


def test_all_that_the_table_claims():
    report = check_backend("GpuAcc", cases_per_form=2)
    assert report.ok, str(report)


@given(layers.windows(), channel_counts, channel_counts, st.integers(1, 3))
def test_convolution(case, depth, filters, groups):
    image, window = case
    check(layers.convolution((*image, depth * groups), filters * groups, groups=groups, **window), GPU)


@given(layers.windows(), channel_counts, st.integers(1, 3))
def test_depthwise(case, channels, multiplier):
    image, window = case
    check(layers.depthwise((*image, channels), multiplier=multiplier, **window), GPU)


@given(
    st.sampled_from(quantized_models.WEIGHTED),
    quantized_models.types,
    layers.windows(),
    channel_counts,
    st.integers(1, 11),
)
def test_quantized_layers(op, dtype, case, channels, filters):
    image, window = case
    check_bits(quantized_models.layer(op, dtype, (*image, channels), filters, **window).model())


@pytest.mark.parametrize("shape", [(1, 37), (2, 3, 8), (5, 1)])
def test_fully_connected(shape):
    check(layers.fully_connected(shape, 11, activation="RELU", keep_num_dims=True), GPU)
    check_bits(quantized_models.layer("FULLY_CONNECTED", "int8", shape, 11).model())


@pytest.mark.parametrize(
    ("op", "shape"), [("CONV_2D", (5, 3, 3, 7)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 7)), ("FULLY_CONNECTED", (5, 7))]
)
def test_int4_weights(op, shape):
    network = tercel.Network()
    weights, _ = INT4[0].add_to(network, shape)
    bias = np.zeros(shape[0] if shape[0] > 1 else shape[-1], np.int32)
    x = network.input((1, 4, 5, 7), "int8", quantization=(0.02, 3))
    network.output(network.op(op, x, weights, bias, quantization=(0.03, -5)))
    check_bits(network.to_bytes())


@pytest.mark.parametrize("winograd", ["f2", "f4"])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("shape", [(1, 3, 3, 1), (2, 9, 6, 13), (1, 8, 12, 16)])
def test_winograd(winograd, padding, shape):
    check(layers.convolution(shape, 10, padding=padding, activation="RELU6"), GPU | {"winograd": winograd})


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((1, 16, 16, 32), "f4"), ((1, 7, 7, 32), "f2"), ((1, 4, 4, 32), "off"), ((1, 16, 16, 3), "off")],
)
def test_the_choice_of_algorithm(shape, expected):
    """Each rounds in its own way."""
    model = layers.convolution(shape, 32)
    results = {name: check(model, GPU | {"winograd": name})[0].tobytes() for name in ("auto", "f4", "f2", "off")}
    assert [name for name, result in results.items() if result == results["auto"]] == ["auto", expected]


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
def test_nan_stays_in_its_pixel(channels):
    """Vector loads reach into the next pixel, and taps in the padding read the first."""
    image = noise((1, 6, 6, channels))
    image[0, 0, 0] = image[0, 3, 3] = np.nan
    for size in ((1, 1), (3, 3)):
        check(layers.convolution(image.shape, 4, size), GPU, [image])
        check(layers.depthwise(image.shape, size), GPU, [image])
    check(single_operator("SUM", image.shape, ints(3)), GPU, [image])
    check(single_operator("SOFTMAX", image.shape), GPU, [image])


@any_type
@given(st.sampled_from(["AVERAGE_POOL_2D", "MAX_POOL_2D"]), layers.windows(dilated=False), channel_counts)
def test_pooling(dtype, op, case, channels):
    image, window = case
    height, width = window["size"]
    attrs = layers.window_attributes(window["stride"], window["padding"], window["activation"])
    check_operator(op, dtype, (*image, channels), filter_height=height, filter_width=width, **attrs)


@any_type
@pytest.mark.parametrize("op", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_pooling_counts_the_zeros_of_a_folded_pad(dtype, op):
    network = tercel.Network()
    x = network.input((1, 5, 6, 3)) if dtype == "float32" else Operand((1, 5, 6, 3)).add_to(network, dtype)
    padded = network.op("PAD", x, ints([0, 0], [3, 1], [0, 2], [0, 0]))
    network.output(network.op(op, padded, filter_height=2, filter_width=3, padding="VALID"))
    if dtype == "float32":
        check(network, GPU)
    else:
        check_bits(network)


UNARY = "ABS EXP GELU HARD_SWISH LEAKY_RELU LOGISTIC NEG RELU RELU6 RELU_N1_TO_1 RSQRT SQRT SQUARE TANH"


@pytest.mark.parametrize(("op", "attrs"), [*((op, {}) for op in UNARY.split()), ("GELU", {"approximate": True})])
def test_functions(op, attrs):
    values = noise((3, 37)) * 4
    check(single_operator(op, values.shape, **attrs), GPU, [abs(values) if "SQRT" in op else values])


@both_types
@pytest.mark.parametrize("op", ["HARD_SWISH", "LOGISTIC", "RELU6", "TANH"])
def test_look_up_tables(dtype, op):
    check_bits(
        quantized_models.operator(op, dtype, Operand((256,))),
        [quantized_models.stored(quantized_models.EVERY_VALUE, dtype)],
    )


BROADCASTS = [
    ((2, 3, 11), (2, 3, 11)),
    ((2, 3, 11), (11,)),
    ((11,), (2, 3, 11)),
    ((2, 3, 11), (2, 3, 1)),
    ((), (2, 9)),
    ((2, 3, 4, 9), (2, 1, 1, 9)),
    ((2, 1, 3, 1), (4, 1, 5)),
]


@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU"])
def test_binary_operators(op):
    for first, second in BROADCASTS[:2] if op == "PRELU" else BROADCASTS:
        check(single_operator(op, first, second), GPU)
        if op in ("MAXIMUM", "MINIMUM"):
            check_operator(op, "int8", first, second)
        elif op != "DIV":
            operands = Operand(first), Operand(second, (0.03, 7))
            check_bits(quantized_models.operator(op, "int8", *operands, output=(0.07, -11)))


def test_broadcasting_over_five_axes():
    """Older reference kernels abort on this for some operators."""
    check(single_operator("ADD", (2, 1, 3, 1, 2), (4, 1, 5, 1)), GPU)


def test_a_sum_with_ratios_too_large_for_fixed_point():
    model = quantized_models.operator(
        "SUB", "int8", Operand((999,), (3.01, 0)), Operand((999,), (3.0, 0)), output=(0.01, 0)
    )
    check_bits(model, [noise((999,), dtype="int8")] * 2)


@both_types
def test_conversions(dtype):
    network = tercel.Network()
    stored = network.op(
        "QUANTIZE", network.input((3, 37)), dtype=dtype, quantization=quantized_models.affine((0.02, 5), dtype)
    )
    network.output(stored, network.op("DEQUANTIZE", stored))
    check_bits(network)


@pytest.mark.parametrize("winograd", ["off", "f4"])
def test_an_epilogue_with_more_operands_than_a_kernel_takes(winograd):
    network, shape = tercel.Network(), (2, 5, 6, 11)
    x = network.input(shape)
    y = network.op("CONV_2D", x, noise((11, 3, 3, 11)) / 10, noise((11,)))
    y = network.op("MUL", y, network.op("LOGISTIC", y))
    for op, operand in [("ADD", x), ("PRELU", noise((11,))), ("MUL", network.input((2, 5, 6, 1))), ("SUB", x)]:
        y = network.op(op, y, operand)
    network.output(network.op("SUB", network.input(()), y, fused_activation_function="RELU"))
    check(network, GPU | {"winograd": winograd})


@both_types
def test_a_quantized_epilogue(dtype):
    network, x, y = quantized_models.layer("CONV_2D", dtype, (2, 5, 6, 11), 11).start()
    for op, operands in [("SUB", [x]), ("HARD_SWISH", []), ("ADD", [x]), ("MUL", [x])]:
        y = network.op(op, *operands, y, quantization=quantized_models.affine((0.08, 3), dtype))
    network.output(y)
    assert_same_bits(run_claimed(network, GPU), run_claimed(network, CPU))


@any_type
@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 8), (70, 21), (1, 1001)])
def test_softmax(dtype, shape):
    check_operator("SOFTMAX", dtype, shape, beta=1.5)


@any_type
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 7, 7, 19), (1, 2)), ((3, 4200), (1,)), ((3, 70, 5, 2), (1, 3)), ((4, 9), (0, 1)), ((5,), ())],
)
def test_mean_and_sum(dtype, shape, axes):
    check_operator("MEAN", dtype, shape, ints(*axes), output=(0.05 if not axes else 0.02, -3))
    if dtype == "float32":
        check_operator("SUM", dtype, shape, ints(*axes), keep_dims=True)


@any_type
@pytest.mark.parametrize("op", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("attrs", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
def test_resizing(dtype, op, attrs):
    check_operator(op, dtype, (2, 5, 7, 11), ints(13, 4), **attrs)


@any_type
def test_movement(dtype):
    shape = (2, 3, 4, 11)
    for axis in (0, 2, -1):
        check_operator("CONCATENATION", dtype, shape, shape, shape, axis=axis)
        check_operator("PACK", dtype, shape, shape, axis=axis, values_count=2)
    check_operator("CONCATENATION", dtype, (3, 1), (3, 0), (3, 9), axis=1)
    check_operator("PAD", dtype, shape, ints([1, 0], [0, 0], [2, 1], [0, 3]))
    check_operator("PAD", dtype, (3, 1), ints([0, 0], [1, 1]))
    check_operator("PADV2", dtype, shape, ints([0, 0], [1, 1], [0, 0], [0, 0]), (1,))
    check_operator("RESHAPE", dtype, shape, ints(6, -1))
    check_operator("TRANSPOSE", dtype, shape, ints(3, 0, 2, 1))
    check_operator("SLICE", dtype, shape, ints(1, 0, 1, 2), ints(1, 3, 2, 9))
    check_operator("STRIDED_SLICE", dtype, shape, ints(0, 2, 0, 10), ints(2, 0, 4, 0), ints(1, -1, 2, -1))


def test_empty_tensors():
    check(single_operator("ADD", (0, 3), (3,)), GPU)
    check(single_operator("SUM", (0, 3), ints(0)), GPU)
    check(single_operator("PAD", (0, 3), ints([1, 1], [0, 0])), GPU)


@pytest.mark.parametrize(
    "model",
    [
        quantized_models.operator("DIV", "int8", Operand((4,)), Operand((4,))),
        quantized_models.operator("SOFTMAX", "int8", Operand((4,)), output=(1 / 256.1, -128)),
        layers.pooling("AVERAGE_POOL_2D", (1, 4, 4, 1), (256, 256)),
        single_operator("ADD", (4,), (4,), input_dtype="int32"),
    ],
)
def test_what_it_cannot_run_exactly_goes_to_the_next_backend(model):
    assert unclaimed(delegated(model, GPU))
    assert not unclaimed(delegated(model, GPU | {"backends": "GpuAcc,CpuAcc"}))


@pytest.mark.parametrize(("is_gpu", "named", "warns"), [(False, "", True), (False, "0", False), (True, "", False)])
def test_a_device_that_is_no_gpu_gets_a_warning_unless_it_is_named(gpu, monkeypatch, is_gpu, named, warns):
    monkeypatch.setattr(gpu, "is_gpu", is_gpu)
    options = read_options({"backends": "GpuAcc", "gpu-device": named})
    assert any("which is no GPU" in note for note in options.notes) == warns


def test_the_queue_is_flushed_as_it_fills(gpu, monkeypatch):
    calls, kind, address = [], ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p), Driver.address
    flush = kind(lambda queue: calls.append(queue) or kind(address(gpu.driver, "clFlush"))(queue))
    counting = ctypes.cast(flush, ctypes.c_void_p).value
    monkeypatch.setattr(Driver, "address", lambda self, name: counting if name == "clFlush" else address(self, name))
    network = tercel.Network()
    x = network.input((1, 8, 8, 4))
    for _ in range(40):
        x = network.op("MAX_POOL_2D", x, filter_height=2, filter_width=2, padding="SAME")
    network.output(x)
    check(network, GPU)
    assert len(calls) == 2
