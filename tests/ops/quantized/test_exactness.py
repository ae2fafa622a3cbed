"""Extreme data and parameters, against exact arithmetic. TFLite's kernels overflow or abort on many of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.layers import window_attributes
from helpers.quantized_models import (
    EVERY_VALUE,
    REF,
    WEIGHTED,
    Operand,
    affine,
    both_types,
    check_exact,
    factors,
    filled,
    fills,
    layer,
    operator,
    real,
    rounded,
    signed,
    stored,
    types,
    zero_points,
)
from helpers.running import assert_same_bits, run_claimed, single_operator

three_zero_points = st.tuples(zero_points, zero_points, zero_points)


@pytest.mark.parametrize("op", WEIGHTED)
@given(
    dtype=types,
    factor=st.none() | factors,
    zeros=three_zero_points,
    fill=fills,
    weight_fill=fills,
    biased=st.booleans(),
    channels=st.integers(1, 40),
)
def test_layers(backend, op, dtype, factor, zeros, fill, weight_fill, biased, channels):
    built = layer(op, dtype, (1, 5, 6, channels), 1 if op == "DEPTHWISE_CONV_2D" else 19, fill=weight_fill)
    built = built.changed(
        factor=factor or built.factor / 8,
        bias=built.bias if biased else None,
        input_zero_point=zeros[0],
        weight_zero_point=zeros[1] if dtype == "uint8" else 0,
        output_zero_point=zeros[2],
    )
    built.check_exact(backend, filled(built.shape, fill))


@both_types
@pytest.mark.parametrize("op", WEIGHTED)
def test_small_sums_with_large_factors(backend, op, dtype):
    built = layer(op, dtype, (1, 4, 4, 3), 2).changed(bias=None, weight_zero_point=0, input_zero_point=0)
    for factor in (1, 7.3, 1e4):
        built.changed(weights=built.weights % 3 - 1, factor=factor).check_exact(backend, filled(built.shape) % 3 - 1)


@pytest.mark.parametrize(("dtype", "depth"), [("int8", 65793), ("uint8", 33025)])
@pytest.mark.parametrize("op", ["CONV_2D", "FULLY_CONNECTED"])
def test_the_deepest_layers_whose_sums_fit(backend, op, dtype, depth):
    built = layer(op, dtype, (1, 1, 2, depth), 3, (1, 1), fill="least")
    built = built.changed(bias=None, factor=100 / 2**31, weight_zero_point=127 if dtype == "uint8" else 0)
    for fill, zero_point in [("least", 127), ("most", -128)]:
        output = built.changed(input_zero_point=zero_point).check_exact(backend, filled(built.shape, fill))
        assert abs(signed(output).flat[0] - built.output_zero_point) == 100


def test_a_deeper_layer_with_small_weights(backend):
    built = layer("FULLY_CONNECTED", "int8", (2, 200_000), 3)
    built.changed(weights=built.weights // 4, factor=built.factor * 2).check_exact(backend, filled(built.shape))


@pytest.mark.parametrize("op", WEIGHTED)
def test_the_largest_biases(backend, op):
    built = layer(op, "int8", (1, 3, 3, 2), 1 if op == "DEPTHWISE_CONV_2D" else 2)
    bias = np.array([1, -1]) * (2**31 - 1 - 18 * 128 * 255)
    for factor in (100 / 2**31, 0.999, 1, 1e4):
        built.changed(bias=bias, factor=factor, input_zero_point=127).check_exact(backend, filled(built.shape, "ends"))


@pytest.mark.parametrize("bias", [2**24 - 9 * 255**2, 2**24 - 1, 2**24 + 1])
def test_depthwise_biases_around_the_last_whole_float(backend, bias):
    built = layer("DEPTHWISE_CONV_2D", "int8", (1, 5, 9, 16), 1)
    built = built.changed(bias=np.array([bias, -bias] * 8), factor=100 / 2**24, input_zero_point=127)
    built.check_exact(backend, filled(built.shape, "ends"))


@pytest.mark.parametrize("activation", ["NONE", "RELU"])
def test_depthwise_strips_of_every_width(cpu_acc, activation):
    for width in range(3, 27):
        built = layer("DEPTHWISE_CONV_2D", "int8", (1, 4, width, 19), 1, activation=activation)
        built.check_exact(cpu_acc, filled(built.shape))


PAIRS = np.meshgrid(EVERY_VALUE[::3], EVERY_VALUE[::5])  # both ends are among them


def check_pairs(backend, op, dtype, function, first, second, output):
    operands = Operand(PAIRS[0].shape, first), Operand(PAIRS[1].shape, second)
    model, inputs = operator(op, dtype, *operands, output=output), [stored(values, dtype) for values in PAIRS]
    expected = rounded(function(real(PAIRS[0], first), real(PAIRS[1], second)), output)
    assert_same_bits([check_exact(model, backend, inputs, expected)], run_claimed(model, REF, inputs))


@given(
    op=st.sampled_from(["ADD", "SUB"]), dtype=types, first=factors, second=st.none() | factors, zeros=three_zero_points
)
def test_sums(backend, op, dtype, first, second, zeros):
    quantizations = zip((first * 0.1, (second or first) * 0.1, 0.1), zeros, strict=True)
    check_pairs(backend, op, dtype, np.add if op == "ADD" else np.subtract, *quantizations)


@pytest.mark.parametrize("ratio", [2**-11, 2**-10, 0.5, 1.9999999, 255.99, 256, 16383])
def test_sums_on_both_sides_of_each_change_of_arithmetic(backend, ratio):
    check_pairs(backend, "ADD", "int8", np.add, (ratio, -128), (ratio, -128), (1, -128))
    check_pairs(backend, "SUB", "int8", np.subtract, (ratio, 127), (ratio * 0.9999, 127), (1, 0))


@given(dtype=types, factor=factors, zeros=three_zero_points)
def test_products(backend, dtype, factor, zeros):
    check_pairs(backend, "MUL", dtype, np.multiply, *zip((factor, 0.3, 0.3), zeros, strict=True))


@both_types
def test_quotients(backend, dtype):
    """The divisor's zero point is not among the pairs."""
    operands = Operand(PAIRS[0].shape, (0.05, 2)), Operand(PAIRS[1].shape, (0.02, 0))
    expected = rounded(real(PAIRS[0], (0.05, 2)) / real(PAIRS[1], (0.02, 0)), (0.1, 7))
    inputs = [stored(values, dtype) for values in PAIRS]
    check_exact(operator("DIV", dtype, *operands, output=(0.1, 7)), backend, inputs, expected)


FUNCTIONS = {"QUANTIZE": lambda x: x, "RELU": lambda x: np.maximum(x, 0), "RELU6": lambda x: np.clip(x, 0, 6)}


@given(op=st.sampled_from(list(FUNCTIONS)), dtype=types, factor=factors, zeros=three_zero_points)
def test_rescaling(backend, op, dtype, factor, zeros):
    source, target = (factor * 0.1, zeros[0]), (0.1, zeros[1])
    model = operator(op, dtype, Operand((256,), source), output=target, output_dtype=dtype)
    check_exact(model, backend, [stored(EVERY_VALUE, dtype)], rounded(FUNCTIONS[op](real(EVERY_VALUE, source)), target))


@both_types
def test_quantizing_saturates(backend, dtype):
    values = np.float32([np.inf, -np.inf, 3e38, -3e38, 3e9, -3e9, 4e4, -4e4, 1e-40, 0] * 4)
    for output in [(0.1, -128), (1e-12, 127)]:
        model = single_operator("QUANTIZE", values.shape, dtype=dtype, quantization=affine(output, dtype))
        check_exact(model, backend, [values], rounded(values.astype(np.float64), output))


@given(dtype=types, factor=factors, zeros=three_zero_points, fill=fills, side=st.sampled_from([1, 7, 40]))
def test_means(backend, dtype, factor, zeros, fill, side):
    x, source, target = filled((1, side, side, 9), fill), (factor, zeros[0]), (1, zeros[1])
    model = operator("MEAN", dtype, Operand(x.shape, source), [1, 2], output=target)
    check_exact(model, backend, [stored(x, dtype)], rounded(real(x, source).mean((1, 2)), target))


@both_types
@pytest.mark.parametrize(("fill", "zero_point"), [("least", 127), ("most", -128)])
def test_wide_averages(backend, dtype, fill, zero_point):
    x = filled((1, 70, 70, 2), fill)
    image, inputs = Operand(x.shape, (0.1, zero_point)), [stored(x, dtype)]
    attrs = {"filter_height": 70, "filter_width": 70, **window_attributes(padding="VALID")}
    check_exact(operator("AVERAGE_POOL_2D", dtype, image, **attrs), backend, inputs, x[:, :1, :1])
    check_exact(operator("MEAN", dtype, image, [1, 2]), backend, inputs, x[:, 0, 0])


@given(dtype=types, scale=factors, zero_point=zero_points, fill=fills, length=st.sampled_from([1, 2, 33, 5000]))
def test_softmax(backend, dtype, scale, zero_point, fill, length):
    x = filled((2, length), fill)
    powers = np.exp(real(x - x.max(-1, keepdims=True), (scale, 0)))
    expected = rounded(powers / powers.sum(-1, keepdims=True), (1 / 256, -128))
    check_exact(
        operator("SOFTMAX", dtype, Operand(x.shape, (scale, zero_point))), backend, [stored(x, dtype)], expected
    )


@given(
    factor=st.just(1e-5) | factors,
    zeros=three_zero_points,
    fill=fills,
    other_fill=fills,
    depth=st.sampled_from([1, 9, 300]),
)
def test_batch_matmul(backend, factor, zeros, fill, other_fill, depth):
    a, b = filled((2, 3, depth), fill), filled((2, depth, 17), other_fill)
    first, second, output = zip((factor, 0.3, 0.3), zeros, strict=True)
    model = operator("BATCH_MATMUL", "int8", Operand(a.shape, first), Operand(b.shape, second), output=output)
    check_exact(
        model, backend, [stored(a, "int8"), stored(b, "int8")], rounded(real(a, first) @ real(b, second), output)
    )


def test_a_product_of_two_inputs_too_deep_for_32_bits_is_still_exact(cpu_acc):
    depth, quantization = 40_000, (1.0, 127)
    sides = Operand((1, depth), quantization), Operand((depth, 1), quantization)
    model = operator("BATCH_MATMUL", "int8", *sides, output=(depth * 255 * 255 / 100, 0))
    check_exact(model, cpu_acc, [np.full(side.data, -128, np.int8) for side in sides], np.array([[100]]))
