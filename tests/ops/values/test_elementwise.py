"""Arithmetic, activation functions and SOFTMAX."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import tercel
from helpers.running import CHANNEL_COUNTS, FUSED_ACTIVATIONS, check, noise, run_claimed, single_operator

BINARY = ["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "DIV", "FLOOR_DIV"]
ROOTS = ("RSQRT", "SQRT")
BROADCASTS = [
    ((), ()),
    ((), (2, 19)),
    ((1,), (3, 19)),
    ((19,), (2, 3, 4, 19)),
    ((2, 1, 1, 19), (2, 3, 4, 19)),
    ((2, 3, 4, 1), (2, 3, 4, 19)),
    ((3, 1, 19), (2, 1, 4, 1)),
    ((21, 1), (1, 19)),
    ((1, 1, 1, 1), (5,)),
    ((3,), (1, 40, 40, 3)),
    ((1, 40, 40, 1), (1, 40, 40, 3)),
    ((2, 1, 1, 2), (2, 30, 40, 2)),
    ((300, 1), (11,)),
    ((700, 1, 4), (700, 3, 4)),
    ((20, 3, 1), (20, 1, 4)),
    ((0, 3), (0, 3)),
    ((1, 3), (0, 3)),
]
UNARY = [
    ("GELU", {}),
    ("GELU", {"approximate": True}),
    *(("LEAKY_RELU", {"alpha": alpha}) for alpha in (0.1, 0.0, -0.5, 3.0)),
    *((op, {}) for op in ("HARD_SWISH", "LOGISTIC", "RELU", "RELU6", *ROOTS, "SQUARE", "TANH")),
]

binary = pytest.mark.parametrize("op", BINARY)
unary = pytest.mark.parametrize(("op", "attrs"), UNARY, ids=str)


@binary
def test_binary_lengths(backend, op):
    for length in (*CHANNEL_COUNTS, 40001):
        check(single_operator(op, (length,), (length,)), backend)


@binary
@pytest.mark.parametrize("constant", [False, True], ids=["input", "constant"])
def test_broadcasts(backend, op, constant):
    for small, large in BROADCASTS:
        if constant and 0 in small:
            continue  # a file cannot tell an empty constant from a tensor without data
        operand = noise(small) if constant else small
        check(single_operator(op, operand, large), backend)
        check(single_operator(op, large, operand), backend)


@pytest.mark.runtime("ai-edge-litert", "tensorflow")  # the reference kernels of 2.14 abort
@binary
def test_five_dimensions_that_do_not_merge(backend, op):
    check(single_operator(op, (2, 1, 3, 1, 5), (1, 4, 1, 3, 1)), backend)


@pytest.mark.parametrize("activation", FUSED_ACTIVATIONS)
@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL", "DIV"])
def test_fused_activations(backend, op, activation):
    for shape in [(5, 21), (21,), (5, 1), ()]:
        check(single_operator(op, (5, 21), np.asarray(6 * noise(shape)), fused_activation_function=activation), backend)


@binary
def test_one_tensor_as_both_operands(backend, op):
    network = tercel.Network()
    x = network.input((3, 21))
    network.output(network.op(op, x, x))
    check(network, backend)


@given(op=st.sampled_from(BINARY), shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=9))
def test_any_broadcast(backend, op, shapes):
    check(single_operator(op, *shapes.input_shapes), backend)


@pytest.mark.parametrize(
    "slopes", [(), (1,), (19,), (1, 1, 19), (1, 1, 1, 19), (4, 1, 1), (4, 5, 19), (2, 4, 5, 19)], ids=str
)
def test_prelu_slopes(backend, slopes):
    check(single_operator("PRELU", (2, 4, 5, 19), noise(slopes)), backend)


def test_prelu_channel_counts(backend):
    for channels in CHANNEL_COUNTS:
        check(single_operator("PRELU", (1, 3, 3, channels), noise((channels,))), backend)


@unary
def test_unary_shapes(backend, op, attrs):
    for shape in [(), (0,), (2, 1, 3, 1, 2, 5), (40001,), *((count,) for count in CHANNEL_COUNTS[::2])]:
        values = np.abs(noise(shape)) + 0.1 if op in ROOTS else 3 * noise(shape).clip(-0.7)
        check(single_operator(op, shape, **attrs), backend, [np.asarray(values, np.float32)])


@unary
@pytest.mark.parametrize("limit", [1e-10, 1e-3, 1, 4, 12, 100, 1e4, 1e12])
def test_unary_ranges(backend, op, attrs, limit):
    """The tolerance follows the largest output, so each magnitude is tested by itself."""
    values = np.linspace(limit / 100 if op in ROOTS else -limit, limit, 1001, dtype=np.float32)
    check(single_operator(op, values.shape, **attrs), backend, [values])


def test_softmax_lengths(backend):
    for length in (*CHANNEL_COUNTS, 1001):
        check(single_operator("SOFTMAX", (3, length)), backend)


@pytest.mark.parametrize("shape", [(9,), (2, 3, 9), (1, 30, 30, 2), (2, 1, 2, 3, 9), (0, 9)], ids=str)
def test_softmax_ranks(backend, shape):
    check(single_operator("SOFTMAX", shape), backend)


@pytest.mark.parametrize("beta", [0.0, 0.125, 7.0, -1.0])
def test_softmax_beta(backend, beta):
    check(single_operator("SOFTMAX", (4, 21), beta=beta), backend)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e4), (1, -1e4), (100, 0), (1e30, 0), (0, 0)])
def test_softmax_of_extreme_logits(backend, scale, offset):
    logits = (noise((4, 37)) * scale + offset).astype(np.float32)
    check(single_operator("SOFTMAX", logits.shape), backend, [logits])


@pytest.mark.parametrize(
    ("op", "exact", "error"),
    [
        ("LOGISTIC", lambda x: 1 / (1 + math.exp(-x)), lambda x, y: y * (4e-7 + 8e-8 * abs(x))),  # its exponent rounds
        ("GELU", lambda x: x * math.erfc(-x / math.sqrt(2)) / 2, lambda x, y: 5e-7 * abs(x)),
    ],
)
def test_smooth_activations_keep_their_small_values(cpu_acc, op, exact, error):
    x = np.r_[-80:80:801j, -6:6:2001j, 10.0 ** np.arange(-20, 0)].astype(np.float32)
    (y,) = run_claimed(single_operator(op, x.shape), cpu_acc, [x])
    expected = np.array([exact(float(each)) for each in x])
    assert (abs(y - expected) <= error(x, expected)).all()
