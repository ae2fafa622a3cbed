"""The onnx package's own cases for each operator: each matches or is refused with a reason, and none is wrong."""

import importlib
import re
import warnings
from unittest import mock

import numpy as np
import pytest

onnx = pytest.importorskip("onnx", reason="needs the extra `onnx`")

from tercel import TercelError  # noqa: E402
from tercel.commands.convert.converter.onnx_model import (  # noqa: E402
    Source,
    read_inputs,
)
from tercel.commands.convert.converter.translation import RULES  # noqa: E402
from tercel.commands.convert.converter.writing import build_network  # noqa: E402
from tercel.harness.session import Session  # noqa: E402
from tercel.tflite.model import Model  # noqa: E402

FOLDED = ["Constant"]
BINARY = "Add And Concat Div Equal Gemm Greater GreaterOrEqual Less LessOrEqual MatMul Max Mean Min Mod Mul Or Pow"
# How many inputs to try as inputs. onnx's casts all have a type that is taken only in constants.
LIVE_INPUTS = {
    **{op: [0] for op in (*FOLDED, "ConstantOfShape", "Range")},
    **{op: [0, 1] for op in ("Cast", "CastLike")},
    **{op: [1, 9] for op in f"{BINARY} PRelu Sub Sum Xor Clip Gather GatherElements GatherND ScatterND Where".split()},
}
WITHOUT_USABLE_CASE = {"Einsum", "LayerNormalization", "ReduceLogSumExp"}  # test_networks.py has these
MODULES = {
    "And": "and and_",
    "BatchNormalization": "batch_normalization batchnorm",
    "GreaterOrEqual": "greater_equal greater_or_equal",
    "InstanceNormalization": "instance_normalization instancenorm",
    "LessOrEqual": "less_equal less_or_equal",
    "Not": "not not_",
    "Or": "or or_",
    "Range": "range rangeop",
    "ReduceLogSum": "reduce_log_sum",
    "ReduceLogSumExp": "reduce_log_sum_exp",
    "ReduceMax": "reducemax reduce_max",
}
CLASSES = {"GreaterOrEqual": "Greater", "InstanceNormalization": "InstanceNorm", "LessOrEqual": "Less"}


def cases_of(op):
    """Making the cases of all operators takes long, and so does 3-D pooling, which is refused."""
    package = importlib.import_module("onnx.backend.test.case.node")
    names = MODULES.get(op, op.lower()).split()
    name = next(name for name in names if importlib.util.find_spec(f"{package.__name__}.{name}"))
    with mock.patch("onnx.backend.test.case.base.Base", object):  # or the import makes every case
        module = importlib.import_module(f"{package.__name__}.{name}")
    first = len(package._NodeTestCases)
    for name, export in vars(getattr(module, op, None) or getattr(module, CLASSES[op])).items():
        if name.startswith("export") and not re.search("pool_3d_(default|.*large)", name):
            np.random.seed(0)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                export()
    cases = [case for case in package._NodeTestCases[first:] if "_expanded" not in case.name]
    return [case for case in cases if [node.op_type for node in case.model.graph.node] == [op]]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def run(case, live):
    """The first `live` inputs stay inputs. This bypasses the check on onnxruntime, which would hide a wrong result."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs = case.data_sets[0][0]
    for port, value in list(zip(model.graph.input, inputs, strict=True))[live:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), port.name))
    source = Source(case.name, model, model.opset_import[0].version, [])
    content = build_network(source, read_inputs(source, None), nhwc=False).to_bytes()
    return Session(Model(case.name, content)).run([as_array(value) for value in inputs[:live]])


@pytest.mark.parametrize("op", sorted({*RULES, *FOLDED} - WITHOUT_USABLE_CASE))
def test_each_case_matches_or_is_refused(op):
    passed = 0
    for case in cases_of(op):
        for live in LIVE_INPUTS.get(op, [1]):
            try:
                outputs = run(case, live)
            except TercelError as error:
                print(error)
                assert any(reason in str(error) for reason in ("unsupported: ", "the input ", "the output "))
                continue
            for actual, expected in zip(outputs, map(as_array, case.data_sets[0][1]), strict=True):
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case.name
                np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=1e-5, err_msg=case.name)
            print(case.name, "matches")
            passed += 1
    assert passed
