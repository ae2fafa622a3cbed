"""RFFT2D, and what else takes complex numbers."""

import numpy as np
import pytest

import tercel
from helpers.running import (
    assert_same_bits,
    check,
    check_thread_counts,
    delegated,
    noise,
    reference,
    run,
    run_claimed,
    single_operator,
)
from tercel.ops.families.fourier import COMPLEX_PARTS
from tercel.ops.forms import CASTABLE


def _transforms(*cases):
    network = tercel.Network()
    network.output(*(network.op("RFFT2D", network.input(shape), lengths) for shape, lengths in cases))
    return network


@pytest.mark.parametrize("frames", [1, 19])
def test_frames_of_each_length_as_they_are_cropped_and_padded(backend, frames):
    lengths = [2 << bits for bits in range(13)]
    check(_transforms(*(((frames, 1, n), [1, length]) for length in lengths for n in (length, 3, length + 5))), backend)


def test_two_dimensions(backend):
    sizes = [[1, 16], [2, 2], [4, 8], [8, 32], [16, 512], [32, 4], [1024, 16]]
    check(_transforms(*((shape, lengths) for shape in ((2, 3, 9, 21), (1, 40)) for lengths in sizes)), backend)


def test_an_empty_matrix_is_padded_with_zeros(backend):
    check(_transforms(((2, 0, 5), [1, 4]), ((2, 3, 0), [2, 4]), ((2, 0, 5), [2, 512]), ((0, 1, 4), [1, 4])), backend)


def test_a_long_transform_is_as_accurate_as_the_manual_says(cpu_acc):
    check(_transforms(((1, 1 << 17), [1, 1 << 17]), ((256, 256), [256, 256])), cpu_acc, tolerance=1e-6)


def test_threads_share_frames_and_columns(cpu_acc):
    cases = ((901, 1, 4), [1, 4]), ((37, 1, 512), [1, 512]), ((3, 60, 70), [64, 64]), ((301, 3, 4), [4, 4])
    check_thread_counts(_transforms(*cases), cpu_acc)


@pytest.mark.parametrize("length", [16, 512])
def test_nan_and_infinity_stay_in_their_frames(backend, length):
    model, clean = _transforms(((20, 1, length + 2), [1, length])), noise((20, 1, length + 2))
    spoilt = clean.copy()
    spoilt[0, 0, 3], spoilt[9, 0, 5], spoilt[..., length:] = np.nan, np.inf, np.nan
    [expected], [actual] = (run_claimed(model, backend, [each]) for each in (clean, spoilt))
    assert not np.isfinite(actual[[0, 9]]).any()
    assert_same_bits([np.delete(actual, [0, 9], 0)], [np.delete(expected, [0, 9], 0)])


@pytest.mark.parametrize("lengths", [[1, 16], [1, 512], [4, 32]], ids=str)
def test_the_real_bins_and_silence_have_the_phase_of_the_reference(backend, lengths):
    network = tercel.Network()
    bins = network.op("RFFT2D", network.input((9, *lengths)), lengths)
    network.output(network.op("ATAN2", network.op("IMAG", bins), network.op("REAL", bins)))
    signal = noise((9, *lengths))
    signal[4] = 0
    check(network, backend, [signal], tolerance=1e-4)


def test_lengths_from_data(backend):
    network = tercel.Network()
    network.output(network.op("RFFT2D", network.input((3, 2, 20)), network.input((2,), "int32"), shape=(3, -1, -1)))
    for lengths in ([1, 16], [4, 32]):
        check(network, backend, [noise((3, 2, 20)), np.int32(lengths)])
    with pytest.raises(RuntimeError, match=r"fft_length \[1, 12\] must be two powers of two"):
        run(delegated(network, backend), [noise((3, 2, 20)), np.int32([1, 12])])


def test_a_width_of_one_is_left_to_tflite(backend):
    check(_transforms(((2, 1, 3), [1, 1])), backend, declined=["RFFT2D"])


@pytest.mark.parametrize("op", COMPLEX_PARTS)
def test_parts(backend, op):
    for shape in ((), (3, 37), (5000,)):
        check(single_operator(op, shape, input_dtype="complex64"), backend)


def test_the_magnitude_neither_overflows_nor_vanishes(backend):
    parts = np.float32([0, 3e-38, -1e-25, 1, 4e19, -2e38, 3e38, np.inf, -np.inf, np.nan])
    numbers = np.stack(np.meshgrid(parts, parts), -1).view(np.complex64)
    model = single_operator("COMPLEX_ABS", numbers.shape, input_dtype="complex64")
    np.testing.assert_allclose(run_claimed(model, backend, [numbers]), run(reference(model), [numbers]), rtol=3e-7)


@pytest.mark.parametrize("dtype", [*CASTABLE, "complex64"])
def test_casts(backend, dtype):
    numbers = (np.abs(noise((3, 37))) * 20 + 1j * noise((3, 37), 1)).astype(np.complex64)
    numbers.real[0] = 0
    check(single_operator("CAST", (3, 37), input_dtype="complex64", dtype=dtype), backend, [numbers], tolerance=0)
    check(single_operator("CAST", (3, 37), input_dtype=dtype, dtype="complex64"), backend, tolerance=0)


def test_moves(backend):
    """TFLite moves complex numbers in only a few operators, so numpy is the oracle."""
    net, z = tercel.Network(), noise((2, 5, 7), dtype="complex64")
    x, margins = net.input(z.shape, "complex64"), [[0, 1], [0, 0], [2, 1]]
    moves = [
        (net.op("RESHAPE", x, [10, 7]), z.reshape(10, 7)),
        (net.op("TRANSPOSE", x, [0, 2, 1]), z.transpose(0, 2, 1)),
        (net.op("STRIDED_SLICE", x, [0, 1, 0], [2, 4, 7], [1, 1, 2]), z[:, 1:4, ::2]),
        (net.op("CONCATENATION", x, x, axis=2), np.concatenate([z, z], 2)),
        (net.op("PAD", x, margins), np.pad(z, margins)),
        (net.op("GATHER", x, [4, 0], axis=1), z[:, [4, 0]]),
        (net.op("TILE", x, [1, 2, 1]), np.tile(z, [1, 2, 1])),
    ]
    net.output(*(tensor for tensor, _ in moves))
    assert_same_bits(run_claimed(net, backend, [z]), [expected for _, expected in moves])
