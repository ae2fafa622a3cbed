"""A composite costs what the operators of its decomposition cost, and counts as one."""

import numpy as np
import pytest

import tercel
from helpers.composites import composite, decomposition, layers_in_composites, needs_composites
from helpers.flow import Flow
from helpers.graphs import Net, start
from helpers.host_models import size_of, through_tflite
from helpers.running import assert_close, check, delegated, noise, reference, run, unclaimed
from helpers.saved_plans import assert_as_compiled, leading_rows, loading, reasons, save
from helpers.spellings import rms_norm
from tercel.backends.cpu_acc import CpuAcc
from tercel.reports.observing import observe
from tercel.tflite.model import Model, read_model
from tercel.tflite.network import graph_of
from tercel.tflite.writer import DECOMPOSITION

pytestmark = needs_composites
DECLINED = ["STABLEHLO_COMPOSITE"]


def steps_of(net, *outputs, **arguments):
    """Checks the answers too."""
    net.output(*outputs)
    with observe() as reports:
        check(net, **arguments)
    plans = [part.plan for report in reports for part in report.partitions if part.plan]
    return [step for plan in plans for step in plan.steps if step.sources]


def halved(net, x):
    return [net.op("MUL", x, np.float32(0.5))]


def partly_unsupported(net, x):
    return [through_tflite(net, net.dense(x))]


def test_weights_that_are_passed_in_are_packed(backend):
    check(layers_in_composites(), backend, [noise((3, 8))])


def test_passes_fuse_across_nested_composites():
    net, x = start((5, 8))
    (y,) = composite(net, lambda net, x: composite(net, halved, net.op("TANH", x)), net.dense(x))
    assert [step.sources for step in steps_of(net, net.op("ADD", y, x))] == [(0, 1, 2)]


@pytest.mark.parametrize("name", ["odml.rms_norm", "test.other"])
def test_a_norm_is_one_step_by_any_name(name):
    net, x = start((5, 24))
    (y,) = composite(net, lambda net, x, gain: [rms_norm(net, x, [1], gain, None)], x, net.noise(24), name=name)
    assert [step.remark for step in steps_of(net, y)] == ["rms"]


@pytest.mark.parametrize("name", ["odml.rms_norm", "odml.group_norm", "odml.scaled_dot_product_attention"])
def test_the_decomposition_decides_and_not_the_name(name):
    net, x = start((5, 8))
    assert len(steps_of(net, *composite(net, halved, x, name=name))) == 1


def test_results_may_be_inputs_constants_or_repeated():
    def results(net, x, unread, passed):
        y = net.op("TANH", x)
        return y, passed, net.constant(net.noise(3)), y, net.op("ADD", y, y)

    net, x = start((5, 8))
    outputs = composite(net, results, x, net.input((2,)), net.op("ABS", x))
    net.output(*(net.op("NEG", each) for each in outputs))
    values = [noise((5, 8)), noise((2,))]
    y, passed, constant, again, doubled = run(interpreter := delegated(net), values)
    assert not unclaimed(interpreter)
    for actual, expected in ((y, np.tanh(values[0])), (again, -y), (doubled, -2 * y), (passed, abs(values[0]))):
        assert_close(actual, -expected)
    assert_close(constant, -Net().noise(3))


@pytest.mark.parametrize("where", ["caller", "decomposition"])
def test_weights_may_be_unpacked_on_either_side(where):
    def layer(net, x, weights):
        weights = net.op("DEQUANTIZE", weights) if where == "decomposition" else weights
        return [net.op("FULLY_CONNECTED", x, weights, None)]

    net, x = start((5, 8))
    stored = net.constant(net.noise(6, 8), dtype="float16")
    outputs = composite(net, layer, x, net.op("DEQUANTIZE", stored) if where == "caller" else stored)
    assert len(steps_of(net, *outputs)) == 1


def test_each_side_has_its_own_quantization():
    inner, net = Net(), Net()
    own = inner.input((4, 8), "int8", quantization=(0.5, 3))
    inner.output(inner.op("ADD", inner.op("DEQUANTIZE", own), np.float32(1)))
    weights = net.constant(noise((4, 8), dtype="int8"), (0.1, 0))
    (offsets,) = net.composite("test.bytes", inner, weights)
    (x,) = net.composite("test.bytes", inner, net.input((4, 8), "int8", quantization=(0.1, 0)))
    assert steps_of(net, net.op("ADD", x, offsets), declined=DECLINED)


def test_a_composite_in_a_loop_and_a_loop_in_a_composite():
    def step(net, at, x):
        return composite(net, lambda net, x: [net.op("TANH", net.dense(x))], x)

    net = Flow()
    x = net.input((3, 8))
    inner = net.subgraph(lambda net, x: net.repeat(3, [x], step), [x])
    assert len(steps_of(net, *net.composite("test.loop", inner, net.op("ABS", x)))) > 1


def test_sizes_change_and_pass_through_composites(requests):
    net, x = start((-1, 8))
    (rows,) = composite(net, lambda net, x: [size_of(net, x, 0)], x)
    folded = decomposition(
        lambda net, x, rows: [net.op("RESHAPE", x, net.op("PACK", rows, 2, 4), shape=(-1, 2, 4))], x, rows
    )
    net.output(net.op("TANH", *net.composite("test.fold", folded, x, rows)))
    interpreter = delegated(net)
    assert not unclaimed(interpreter)
    for length in range(2, 12):
        values = noise((length, 8))  # TFLite's own kernel fails on such a model
        assert_close(run(interpreter, [values])[0], np.tanh(values).reshape(length, 2, 4))
    assert requests.count("compile") <= 4


def test_a_size_from_data_ends_a_segment_within_a_composite():
    net, x = start((6, 4))
    (rows,) = composite(net, lambda net, x: [leading_rows(net, net.op("TANH", x))], x)
    assert steps_of(net, net.dense(rows))


def test_one_that_fails_to_compile_runs_on_cpu_ref(monkeypatch):
    def lower(self, node, plan, honest=CpuAcc.lower):
        if node.op == "SOFTMAX":
            raise KeyError("bug")
        honest(self, node, plan)

    monkeypatch.setattr(CpuAcc, "lower", lower)
    net, x = start((5, 8))
    (y,) = composite(net, lambda net, x: halved(net, net.op("SOFTMAX", x, beta=1.0)), net.dense(x))
    assert {(step.sources, step.backend) for step in steps_of(net, y)} == {((0,), "CpuAcc"), ((1,), "CpuRef")}


@pytest.mark.usefixtures("gpu")
def test_a_gpu_takes_the_operators_of_a_decomposition():
    net, x = start()
    (y,) = composite(net, lambda net, x: halved(net, net.conv(x)), x)
    assert {step.backend for step in steps_of(net, y, options={"backends": "GpuAcc"})} == {"GpuAcc"}


def test_one_is_declined_with_the_inner_reason():
    net, x = start((5, 8))
    net.output(*composite(net, lambda net, x: composite(net, partly_unsupported, x), x))
    check(net, declined=DECLINED)
    explanation = tercel.explain(Model("nested", net.to_bytes()))
    reason = explanation.subgraphs[0].operators[0].reason
    assert reason.startswith("operator 0 STABLEHLO_COMPOSITE of subgraph 1 is declined: operator 1 ")
    assert explanation.subgraphs[2].operators[0].steps, "the rest of the decomposition is still claimed"


def test_one_that_calls_itself_is_declined():
    net, x = start((5, 8))
    inner = decomposition(lambda net, x: composite(net, halved, net.op("ADD", x, np.float32(1))), x)
    graph_of(inner).nodes[-1].attrs[DECOMPOSITION] = graph_of(inner)
    net.output(*net.composite("test.endless", inner, x))
    assert unclaimed(delegated(net)) == DECLINED


def test_a_tensor_that_is_kept_leaves_its_composite_to_tflite():
    net, x = start((5, 8))
    (y,) = composite(net, lambda net, x: halved(net, net.op("TANH", x, name="inner")), x)
    net.output(net.dense(y))
    check(net, {"keep-tensors": "inner"}, declined=DECLINED)
    interpreter = delegated(net, {"keep-tensors": y.name})
    run(interpreter, [values := noise((5, 8))])
    index = next(each["index"] for each in interpreter.get_tensor_details() if each["name"] == y.name)
    assert not unclaimed(interpreter)
    assert_close(interpreter.get_tensor(index), np.tanh(values) / 2)


@pytest.mark.parametrize(
    ("function", "name", "counts"),
    [(halved, "test.half", (1, 1)), (partly_unsupported, "odml.scaled_dot_product_attention", (0, 1))],
)
def test_a_decomposition_that_does_not_run_is_not_counted(function, name, counts, tmp_path, logged):
    net, x = start((5, 8))
    net.output(*composite(net, function, x, name=name))
    check(net, {"logging-severity": "info"}, declined=DECLINED * (not counts[0]))
    said = [text for _, text in logged() if text.startswith("tercel: claimed")]
    assert [text.split(" operators")[0] for text in said] == ["tercel: claimed {} of {}".format(*counts)]
    if counts[0]:
        net.save(path := tmp_path / "model.tflite")
        for result in (tercel.explain(path), tercel.compile(path, tmp_path / "plan")):
            assert (result.claimed, result.operators) == counts


def test_a_decomposition_that_comes_before_its_caller_is_not_counted():
    net = Flow()
    x = net.input((5, 8))
    net.output(net.dense(x))
    inner, other = net.subgraph(partly_unsupported, [x]), net.signature("other")
    other.output(*other.composite("odml.scaled_dot_product_attention", inner, other.input((5, 8))))
    with observe() as reports:
        delegated(net)
    assert [len(report.nodes) for report in reports] == [1, 0, 1]


def test_a_saved_plan_knows_the_decomposition(tmp_path, requests, logged):
    path, inputs = tmp_path / "plan", [noise((3, 8))]
    save(layers_in_composites(), path, inputs)
    requests.clear()
    assert_as_compiled(loading(layers_in_composites(), path), layers_in_composites(), requests, inputs)
    assert "compile" not in requests
    other = layers_in_composites(slope=0.7)
    assert_close(run(loading(other, path), inputs)[0], run(reference(other), inputs)[0])
    assert "it was made for another model" in reasons(logged)


def test_files_keep_their_composites(tmp_path):
    net, x = start((4, 8))
    inner = decomposition(halved, x)
    net.output(net.dense(*net.composite("test.half", inner, net.dense(x), attributes=b"\x00\xff\x01")))
    net.save(path := tmp_path / "model.tflite")
    np.save(tmp_path / "samples.npy", noise((16, 4, 8)))
    tercel.quantize(path, tmp_path / "int8.tflite", calibration=tmp_path / "samples.npy")
    for model in (read_model(path), read_model(tmp_path / "int8.tflite")):
        (node,) = (each for each in model.graph().nodes if each.op == "STABLEHLO_COMPOSITE")
        assert (node.attrs["name"], node.attrs["composite_attributes"]) == ("test.half", (0, 255, 1))
        assert [each.op for each in model.graph(node.attrs[DECOMPOSITION]).nodes] == ["MUL"]
        check(model.content, steps=1, tolerance=0.05)


def test_the_builder_refuses_a_composite_that_does_not_fit():
    net, x = start((4, 8))
    with pytest.raises(tercel.TercelError, match="takes 1 inputs, not 2"):
        net.composite("test.half", decomposition(halved, x), x, x)
    with pytest.raises(tercel.TercelError, match="another network that has outputs"):
        net.composite("test.empty", Net(), x)
