"""TFLite_Detection_PostProcess."""

import itertools

import numpy as np
import pytest

from helpers.detecting import anchors_for, detector
from helpers.running import assert_claimed, assert_same_bits, delegated, noise, reference, run, unclaimed
from tercel.ops.families.detection import DETECTION

TYPES = list(itertools.product(("float32", "uint8"), repeat=2))
MODES = {
    "fast": {},
    "several classes": {"max_classes_per_detection": 3},
    "many classes": {"max_classes_per_detection": 8, "max_detections": 4},
    "regular": {"use_regular_nms": True, "max_detections": 25},
    "few in a class": {"use_regular_nms": 1, "detections_per_class": 2, "max_classes_per_detection": 2},
}

# In regular NMS, TFLite 2.14 puts the later class first on a tie.
TIED_MODES = [
    pytest.param(mode, marks=[pytest.mark.runtime("ai-edge-litert")] * ("use_regular_nms" in options))
    for mode, options in MODES.items()
]


def inputs_for(interpreter, levels=256, seed=0):
    """With few levels, many scores are equal."""
    encodings, scores = interpreter.get_input_details()[:2]
    stored = noise(tuple(scores["shape"]), seed, "uint8") & np.uint8(256 - 256 // levels)
    values = stored if scores["dtype"] == np.uint8 else np.float32(stored / 256)
    return [noise(tuple(encodings["shape"]), seed, encodings["dtype"]), values]


def expected_of(model, inputs):
    """TFLite leaves unused rows as they were, so they are cleared for it. Its own kernel is the only one."""
    interpreter = reference(model)
    run(interpreter, inputs)
    for detail in interpreter.get_output_details():
        if all(detail["shape"]):
            interpreter.tensor(detail["index"])().fill(0)
    return run(interpreter, inputs)


def check(model, options, *runs):
    """Returns the number of detections in each run."""
    interpreter, counts = delegated(model, options), []
    assert_claimed(interpreter)
    for inputs in runs or [inputs_for(interpreter, levels) for levels in (256, 4, 2)]:
        outputs = run(interpreter, inputs)
        assert_same_bits(outputs, expected_of(model, inputs))
        counts.append(outputs[3].item())
    return counts


@pytest.mark.parametrize("mode", TIED_MODES)
@pytest.mark.parametrize("dtypes", TYPES, ids="-".join)
def test_it_gives_the_bits_of_tflite_with_ties(backend, dtypes, mode):
    for classes, background, length in [(1, 0, 4), (2, 1, 4), (7, 0, 10), (37, 1, 4)]:
        assert all(check(detector(70, classes, dtypes, background, length, **MODES[mode]), backend))


@pytest.mark.parametrize("mode", TIED_MODES)
def test_unused_rows_are_zero_whatever_came_before(backend, mode):
    model = detector(30, 2, **MODES[mode])
    encodings, scores = inputs_for(reference(model))
    one = np.where(np.arange(scores.size).reshape(scores.shape) == 7, np.float32(0.3), np.float32(0))
    assert check(model, backend, [encodings, scores], [encodings, one], [encodings, 0 * one])[1:] == [1, 0]


@pytest.mark.parametrize(
    "changes",
    [
        {"nms_score_threshold": None},
        {"nms_score_threshold": -1, "nms_iou_threshold": 1, "max_detections": 200},
        {"nms_iou_threshold": 1e-9, "max_detections": 200.9},
        {"use_regular_nms": True, "max_detections": 150, "nms_iou_threshold": 1.0, "nms_score_threshold": 0},
        {"max_detections": 0},
        {"y_scale": 10, "_output_quantized": True},
    ],
    ids=str,
)
def test_options_of_other_types_and_their_defaults(backend, changes):
    check(detector(130, 1, **changes), backend)


@pytest.mark.parametrize("mode", ["fast", "regular"])
def test_the_number_of_boxes_may_change(backend, mode):
    model = detector(8, 3, anchors="input", **MODES[mode])
    runs = [[noise((1, n, 4)), noise((1, n, 4), 1), anchors_for(n + 1)] for n in (8, 50, 1, 300, 77)]
    check(model, backend, *runs)


@pytest.mark.parametrize("mode", MODES)
def test_nan_and_infinity_are_survived_and_a_nan_score_never_wins(backend, mode):
    model = detector(40, 20, **MODES[mode])
    inputs = inputs_for(reference(model))
    for array, step in zip(inputs, (5, 2), strict=True):
        array.flat[::step] = np.resize([np.nan, np.inf, -np.inf, 1e38, -np.nan], array.size)[::step]
    results = [run(delegated(model, options), inputs) for options in (backend, {"backends": "CpuRef"})]
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert results[0][2][0, 0] == np.inf


@pytest.mark.parametrize(
    "changes",
    [
        {"nms_iou_threshold": 0.0},
        {"nms_iou_threshold": 1.5},
        {"max_classes_per_detection": None},
        {"use_regular_nms": True, "detections_per_class": 0},
    ],
    ids=str,
)
def test_options_that_tflite_refuses_are_left_to_it(changes):
    interpreter = delegated(detector(5, 2, **changes))
    assert unclaimed(interpreter) == [DETECTION]
    with pytest.raises(RuntimeError, match="failed to invoke"):
        run(interpreter, inputs_for(interpreter))


@pytest.mark.parametrize(
    ("encodings", "scores", "sign", "message"),
    [
        ((2, 5, 4), (2, 5, 3), 1, r"must have the shape \[1, boxes, 4 or more\]"),
        ((1, 5, 3), (1, 5, 3), 1, r"must have the shape \[1, boxes, 4 or more\]"),
        ((1, 5, 4), (1, 4, 3), 1, "do not fit 5 boxes of 2 classes"),
        ((1, 5, 4), (1, 5, 4), 1, "do not fit 5 boxes of 2 classes"),
        ((1, 5, 4), (1, 5, 1), 1, "do not fit 5 boxes of 2 classes"),
        ((1, 5, 4), (5, 3), 1, "must have 3 dimensions"),
        ((1, 5, 4), (1, 5, 3), -1, "anchor has a negative height or width"),
    ],
)
def test_inputs_that_tflite_refuses_are_errors(backend, encodings, scores, sign, message):
    model = detector(5, 2, anchors=anchors_for(5) * np.float32([1, 1, 1, sign]))
    inputs = [noise(encodings), -np.abs(noise(scores))]  # no box is a candidate
    with pytest.raises(RuntimeError):
        run(reference(model), inputs)
    with pytest.raises(RuntimeError, match=message):
        run(delegated(model, backend), inputs)


def test_too_few_anchors_are_an_error(backend):
    """TFLite reads past them."""
    with pytest.raises(RuntimeError, match="too few for 6 boxes"):
        run(delegated(detector(5, 2), backend), [noise((1, 6, 4)), noise((1, 6, 3))])
