"""`compare` and `precision` on a detector, whose list of objects is not a continuous function of its scores."""

import numpy as np
import pytest

from helpers.detecting import anchors_for, detection_options
from helpers.faults import plant_fault
from helpers.graphs import Net
from tercel.commands.compare.function import compare
from tercel.commands.precision.function import precision
from tercel.ops.families.detection import DETECTION
from tercel.tflite.model import Model


def detector(**options):
    """Operator 0 makes the scores, of which many are equal. Operator 1 is the detection."""
    net = Net()
    scores = net.op("SIGN", net.input((1, 200, 3)))
    inputs = net.input((1, 200, 4)), scores, anchors_for(200)
    boxes, *rest = net.multi_op(DETECTION, *inputs, custom_options=detection_options(3, **options))
    net.output(net.op("MUL", boxes, 300.0), *rest)
    return Model("model", net.to_bytes())


@pytest.mark.parametrize(("error", "agrees"), [(1e-5, True), (0.1, False)])
def test_compare_judges_the_scores_where_they_reorder_the_list(monkeypatch, error, agrees):
    ramp = np.linspace(0, error, 600, dtype=np.float32).reshape(1, 200, 3)
    plant_fault(monkeypatch, lambda scores: scores + ramp, lambda sources: sources == [0])
    result = compare(detector(), seconds=0.01)
    assert result.agrees == agrees
    assert ("chosen rightly" in result.outputs[0].note) == agrees


def test_a_wrong_list_of_right_scores_is_found(monkeypatch):
    plant_fault(monkeypatch, lambda boxes: boxes[:, ::-1].copy(), lambda sources: sources == [1])
    assert [output.agrees for output in compare(detector(), seconds=0.01).outputs] == [False, True, True, True]
    assert precision(detector()).first_fault.op == DETECTION


@pytest.mark.parametrize("options", [{"max_detections": 300}, {"use_regular_nms": True}], ids=str)
def test_unused_rows_and_ties_between_classes_are_no_fault(options):
    assert compare(detector(**options), seconds=0.01).agrees
    assert precision(detector(**options)).within_bounds


@pytest.mark.parametrize("choice", ["ARG_MAX", "TOPK_V2", "GREATER"])
@pytest.mark.parametrize(("error", "culprit", "agrees"), [(1e-5, 0, True), (0.1, 0, False), (0, 1, False)])
def test_a_near_tie_is_no_fault(monkeypatch, choice, error, culprit, agrees):
    net = Net()
    scores = net.op("SIGN", net.input((50, 6)))
    net.output(*net.multi_op(choice, scores, {"ARG_MAX": 1, "TOPK_V2": 2, "GREATER": 1.0}[choice]))
    ramp = np.linspace(0, error, 6, dtype=np.float32)
    fault = (lambda x: (x == 0).astype(x.dtype)) if culprit else (lambda x: x + ramp)
    plant_fault(monkeypatch, fault, lambda sources: sources == [culprit])
    assert compare(Model("model", net.to_bytes()), seconds=0.01).agrees == agrees


@pytest.mark.parametrize("is_faulty", [False, True])
def test_rounding_that_adds_up_is_no_fault(monkeypatch, is_faulty):
    """Kernels round halves in different ways, and the second layer makes 16 steps of that one."""
    net = Net()
    weights = net.constant(np.eye(256, dtype=np.uint8), (1.0, 0))
    x = net.op(
        "FULLY_CONNECTED", net.input((4, 256), "uint8", quantization=(1.0, 0)), weights, None, quantization=(2.0, 0)
    )
    net.output(net.op("FULLY_CONNECTED", x, weights, None, quantization=(0.125, 0)))
    plant_fault(monkeypatch, lambda y: y ^ np.uint8(64), lambda sources: is_faulty and 1 in sources)
    assert compare(Model("model", net.to_bytes()), seconds=0.01).agrees != is_faulty
