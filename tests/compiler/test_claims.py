from dataclasses import replace

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tercel
from helpers.host_models import DECLINED, REF, assert_agrees, branching, dense, mixed, through_tflite, with_xnnpack
from helpers.running import (
    Interpreter,
    OpResolverType,
    assert_close,
    check,
    delegated,
    load_delegate,
    noise,
    reference,
    run,
    single_operator,
    unclaimed,
)
from tercel.backends.cpu_ref import CpuRef
from tercel.backends.registry import BACKENDS
from tercel.backends.support import LayerSupport
from tercel.ops import builtins
from tercel.ops.builtins import BUILTIN_OPERATORS
from tercel.ops.forms import Row
from tercel.ops.operator import OPERATORS
from tercel.reports.observing import observe
from tercel.tflite.schema import BUILTIN_CODES


@pytest.fixture
def only_relu(monkeypatch):
    class OnlyRelu(CpuRef):
        name = "OnlyRelu"
        support = LayerSupport([Row("RELU", "T -> T")])

    monkeypatch.setitem(BACKENDS, OnlyRelu.name, OnlyRelu)


def test_the_operator_names_agree_with_the_schema():
    shared = {name: code for name, code in BUILTIN_CODES.items() if code < len(BUILTIN_OPERATORS)}
    assert len(shared) > 200
    assert shared == {name: BUILTIN_OPERATORS.index(name) for name in shared}


def test_claimed_and_declined_operators_work_together(backend):
    check(mixed(), backend, declined=DECLINED)


def test_xnnpack_may_take_what_is_declined(only_relu, requests):
    network = tercel.Network()
    data = network.op("RELU", network.input((3, 4)))
    network.output(network.op("RELU", network.op("ADD", through_tflite(network, data), data)))
    interpreter = delegated(network, {"backends": "OnlyRelu"}, experimental_op_resolver_type=OpResolverType.AUTO)
    for rows in (3, 5, 3):
        inputs = [noise((rows, 4))]
        assert_close(run(interpreter, inputs)[0], run(reference(network), inputs)[0])
    assert requests.count("claim") == 1
    assert unclaimed(interpreter) == DECLINED


def test_the_report_shows_nodes_partitions_and_plans():
    with observe() as reports:
        interpreter = delegated(mixed(), REF)
    [report] = reports
    assert [(node.index, node.op, node.backend, bool(node.reason)) for node in report.nodes] == [
        (0, "FULLY_CONNECTED", "CpuRef", False),
        (1, "CAST", "", True),
        (2, "CAST", "", True),
        (3, "ADD", "CpuRef", False),
    ]
    data, weights, bias = report.nodes[0].inputs
    assert (data.name, data.dtype, data.shape, bool(data.constant)) == ("input", "float32", (1, 8), False)
    assert (weights.shape, bool(weights.constant), bias) == ((6, 8), True, None)
    assert [(partition.nodes, partition.plan) for partition in report.partitions] == [((0,), None), ((3,), None)]
    interpreter.allocate_tensors()
    assert [partition.plan.steps[0].sources for partition in report.partitions] == [(0,), (3,)]
    delegated(mixed(), REF)
    assert len(reports) == 1


def test_each_operator_goes_to_the_first_backend_that_takes_it(only_relu):
    with observe() as reports:
        check(dense(), {"backends": "OnlyRelu,CpuRef"})
        check(dense(), {"backends": "CpuRef,OnlyRelu"})
    assert [[node.backend for node in report.nodes] for report in reports] == [
        ["CpuRef", "OnlyRelu", "CpuRef"],
        ["CpuRef", "CpuRef", "CpuRef"],
    ]


@pytest.mark.parametrize("choice", [False, True])
def test_each_subgraph_is_claimed(choice):
    with observe() as reports:
        check(branching(), REF, [np.array([choice]), noise((1, 8))], declined=["IF"])
    assert [sum(bool(node.backend) for node in report.nodes) for report in reports] == [2, 2, 2]


def test_the_nodes_of_another_delegate_are_passed_over(logged):
    delegates = [load_delegate(tercel.library_path(), REF | {"logging-severity": "warning"}) for _ in range(2)]
    with observe() as reports:
        interpreter = Interpreter(model_content=dense().to_bytes(), experimental_delegates=delegates)
    assert [len(report.nodes) for report in reports] == [3, 0]
    assert logged() == []
    inputs = [noise((2, 8))]
    assert_close(run(interpreter, inputs)[0], run(reference(dense()), inputs)[0])


def test_custom_unknown_and_newer_operators_are_left_to_tflite(monkeypatch):
    monkeypatch.setattr(builtins, "BUILTIN_OPERATORS", BUILTIN_OPERATORS[: BUILTIN_OPERATORS.index("GELU")])
    monkeypatch.setitem(OPERATORS, "ADD", replace(OPERATORS["ADD"], max_version=1))
    network = tercel.Network()
    data = network.op("ADD", network.op("GELU", network.op("TANH", network.input((32, 1)))), 1.0, version=2)
    options = bytes(flexbuffers.Dumps({"window_size": 8, "stride": 8, "magnitude_squared": True}))
    network.output(network.op("SOFTMAX", network.op("AudioSpectrogram", data, shape=(1, 4, 5), custom_options=options)))
    with observe() as reports:
        interpreter = with_xnnpack(network)
    assert [(node.op, node.reason) for node in reports[0].nodes if not node.backend] == [
        ("unknown (150)", "the operator is not supported"),
        ("ADD", "version 2 is newer than the supported 1"),
        ("AudioSpectrogram", "the operator is not supported"),
    ]
    for samples in (32, 64, 32):
        assert_agrees(interpreter, network, [noise((samples, 1))])


def test_a_custom_operator_is_not_taken_for_the_builtin_of_its_name():
    assert unclaimed(delegated(single_operator("RELU", (2,), shape=(2,), custom_options=b"x"), REF)) == ["RELU"]


@pytest.mark.parametrize(("stored", "shown"), [(b'\xff\xfe"\\\n:', '\ufffd\ufffd"\\\n:'), (b"\0" * 6, "")])
def test_a_tensor_may_have_any_name(stored, shown):
    network = tercel.Network()
    network.output(network.op("RELU", network.op("RELU", network.input((2,)), name="marker")))
    with observe() as reports:
        delegated(network.to_bytes().replace(b"marker", stored), REF).allocate_tensors()
    node = reports[0].nodes[0]
    assert (node.backend, node.outputs[0].name) == ("CpuRef", shown)


def test_weights_that_differ_in_one_place_are_not_confused(backend):
    alive = []
    for place in range(37):
        weights = np.zeros((1, 37), np.float32)
        weights[0, place] = 1
        alive.append(delegated(single_operator("FULLY_CONNECTED", (1, 37), weights, None), backend))
        assert run(alive[-1], [np.arange(37, dtype=np.float32)[None]])[0] == place
