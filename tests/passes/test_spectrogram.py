"""Framing, window, transform and magnitude become one step."""

import numpy as np
import pytest

from helpers.compiling import compiled_plans, faults_of_ranges
from helpers.graphs import Compiled, start
from helpers.host_models import assert_agrees
from helpers.running import assert_claimed, check_thread_counts, delegated, noise, run
from helpers.saved_plans import loading, save
from helpers.sound import frames_of, short_time_transform, transform_rows

# A frame's width, the hop and the transform's length.
FRAMINGS = [(12, 5, 16), (32, 40, 32), (400, 160, 512), (1024, 278, 1024), (600, 100, 512)]
PARTS = {
    "complex": lambda net, bins: bins,
    "magnitude": lambda net, bins: net.op("COMPLEX_ABS", bins),
    "power": lambda net, bins: net.op("SQUARE", net.op("COMPLEX_ABS", bins)),
    "cast": lambda net, bins: net.op("CAST", bins, dtype="float32"),
    "imaginary": lambda net, bins: net.op("IMAG", bins),
}


def _kernels(compiled):
    return [step.kernel.partition("_")[0] for step in compiled.steps if step.sources]


def _mel(net, bins, last):
    matrix = np.abs(noise((10, bins.channels)))
    matrix[:, last + 1 :] = 0
    return net.op("FULLY_CONNECTED", bins, matrix, None, keep_num_dims=True)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("framing", FRAMINGS, ids=str)
def test_one_step(cpu_acc, framing, part):
    net, x = start((2, 2003))
    result = PARTS[part](net, short_time_transform(net, x, *framing))
    assert _kernels(Compiled(net, result, options=cpu_acc)) == ["fourier"]


def test_indices_that_the_model_computes_are_never_made(cpu_acc):
    net, x = start((-1, -1))
    result = net.op("COMPLEX_ABS", short_time_transform(net, x, 1024, 3, 1024))
    assert _kernels(Compiled(net, result, options=cpu_acc, inputs=[noise((1, 1900))])) == ["fourier"]


def test_what_others_read_is_still_written(cpu_acc):
    net, x = start((2, 300))
    frames = frames_of(net, x, 32, 12)
    windowed = net.op("MUL", net.input((32,)), frames)
    bins = transform_rows(net, windowed, 32)
    compiled = Compiled(net, frames, net.op("REAL", bins), net.op("IMAG", bins), options=cpu_acc)
    assert _kernels(compiled).count("gather") == 1
    assert [step.remark for step in compiled.steps if "fourier" in step.kernel] == ["32 window"]


@pytest.mark.parametrize(
    "indices", [[[0, 1], [2, 3], [5, 6]], [[0, 2], [1, 3]], [[4, 5], [2, 3]]], ids=["uneven", "apart", "backwards"]
)
def test_other_gathers_stay(cpu_acc, indices):
    net, x = start((9, 8))
    frames = net.op("RESHAPE", net.op("GATHER", x, indices), [-1, 16])
    assert _kernels(Compiled(net, transform_rows(net, frames, 16), options=cpu_acc)) == ["gather", "fourier"]


def test_a_frame_beyond_the_signal_is_an_error(cpu_acc):
    net, x = start((5, 8))
    net.output(transform_rows(net, net.op("RESHAPE", net.op("GATHER", x, [[0, 1], [2, 3], [4, 5]]), [-1, 16]), 16))
    with pytest.raises(RuntimeError, match="out of range"):
        run(delegated(net, cpu_acc), [noise((5, 8))])


@pytest.mark.parametrize(
    "before",
    [
        lambda net, x: net.op("PAD", x, [[0, 0], [2, 2]]),
        lambda net, x: net.op("PAD", x, [[0, 1], [0, 4]]),
        lambda net, x: net.op("MUL", x, noise((12, 1))),
        lambda net, x: net.op("MUL", x, noise((12,)), fused_activation_function="RELU"),
    ],
    ids=["centred", "more frames", "a factor for each frame", "clamped"],
)
def test_other_paddings_and_products_stay(cpu_acc, before):
    net, x = start((12, 12))
    assert len(Compiled(net, transform_rows(net, before(net, x), 16), options=cpu_acc).groups) == 2


@pytest.mark.parametrize("part", ["magnitude", "power", "cast"])
@pytest.mark.parametrize(("length", "last", "kept"), [(32, 4, 8), (512, 100, 104), (512, 255, 256), (512, 256, 257)])
def test_bins_that_meet_only_zeros_are_left_out(cpu_acc, part, length, last, kept):
    net, x = start((1, 20 * length))
    bins = net.op("RESHAPE", PARTS[part](net, short_time_transform(net, x, length, length, length)), [4, 5, -1])
    compiled = Compiled(net, _mel(net, bins, last), options=cpu_acc)
    assert sum(step.multiply_adds for step in compiled.steps) == 20 * 10 * kept


def test_bins_that_are_an_output_too_are_kept(cpu_acc):
    net, x = start((1, 640))
    bins = net.op("COMPLEX_ABS", short_time_transform(net, x, 32, 32, 32))
    compiled = Compiled(net, bins, _mel(net, bins, 4), options=cpu_acc)
    assert sum(step.multiply_adds for step in compiled.steps) == 20 * 10 * 17


def _mel_spectrogram(shape, framing):
    net, x = start(shape)
    bins = net.op("COMPLEX_ABS", short_time_transform(net, x, *framing))
    net.output(_mel(net, bins, 5))
    return net.to_bytes()


@pytest.mark.parametrize("framing", FRAMINGS[:3:2], ids=str)
def test_threads_share_the_frames(cpu_acc, framing):
    check_thread_counts(_mel_spectrogram((2, 9001), framing), cpu_acc)


@pytest.mark.parametrize("framing", FRAMINGS[:3:2], ids=str)
def test_one_plan_serves_clips_of_many_lengths(cpu_acc, framing):
    model = _mel_spectrogram((-1, -1), framing)
    with compiled_plans() as plans, faults_of_ranges() as faults:
        interpreter = delegated(model, cpu_acc)
        assert_claimed(interpreter)
        for samples in (3000, 3333, 3517, 3840, 3001, 4000):
            assert_agrees(interpreter, model, [noise((2, samples))])
        assert len(plans) == 2
        for shape in ((1, framing[0]), (3, framing[0] + framing[1]), (1, 2000)):
            assert_agrees(interpreter, model, [noise(shape)])
    assert not faults


def test_from_a_saved_plan(tmp_path, requests):
    model, inputs = _mel_spectrogram((1, 2000), FRAMINGS[2]), [noise((1, 2000))]
    save(model, tmp_path / "plan", inputs)
    requests.clear()
    assert_agrees(loading(model, tmp_path / "plan"), model, inputs)
    assert requests == []
