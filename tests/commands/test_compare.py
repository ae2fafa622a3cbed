"""compare and explain as functions, on the real delegate."""

import dataclasses

import numpy as np
import pytest

from helpers.host_models import through_tflite
from tercel import Network
from tercel.cli.arguments import parse_arguments
from tercel.commands.compare import terminal as command
from tercel.commands.compare.demo import DEMOS
from tercel.commands.compare.function import compare
from tercel.commands.explain.function import explain
from tercel.harness import session
from tercel.harness.runtime import load_runtime
from tercel.harness.timing import interleave
from tercel.tflite.model import Model


def model(build):
    net = Network()
    net.output(build(net))
    return Model("model", net.to_bytes())


def stateful(net):
    x = net.op("RNN", net.input((1, 1)), [[1.0]], [[1.0]], [0.5], net.variable((1, 1)), shape=(1, 1))
    return net.op("MUL", x, 2.0)


def not_finite(net):
    return net.op("MUL", net.input((64,)), np.resize([np.nan, np.inf, 1.0], 64))


def indexed(net):
    return net.op("ADD", net.op("GATHER", [1.0, 2.0, 3.0], net.input((9,), "int32"), shape=(9,)), 1.0)


def quantized(net):
    x = net.op("QUANTIZE", net.op("MUL", net.input((200,)), 3.0), shape=(200,), quantization=(0.03, 1))
    return net.op("DEQUANTIZE", net.op("LOGISTIC", x))


@pytest.mark.parametrize("build", [stateful, not_finite, indexed, quantized])
def test_sound_models_agree(build):
    result = compare(model(build), seconds=0.01)
    assert result.agrees
    assert result.claimed >= 1
    assert result.outputs[0].unit == ("steps" if build is quantized else "value")
    assert result.speedup_low <= result.speedup <= result.speedup_high
    assert 0 < result.tercel.median_ms <= result.tercel.p95_ms


@pytest.mark.parametrize("build", [stateful, not_finite, indexed, quantized])
def test_a_planted_fault_is_reported(build, monkeypatch, capsys, tmp_path):
    honest = session.Session.run

    def faulty(self, feed):
        return [(y * 0.9).astype(y.dtype) if self.reports else y for y in honest(self, feed)]

    monkeypatch.setattr(session.Session, "run", faulty)
    (tmp_path / "model").write_bytes(model(build).content)
    assert command.run(parse_arguments(["compare", str(tmp_path / "model"), "--seconds", "0.01"])) == 1
    assert "DISAGREE" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("low", "high", "words"), [(1.1, 1.3, "is faster"), (0.7, 0.9, "is SLOWER"), (0.9, 1.1, "No clear difference")]
)
def test_the_speed_is_put_in_words(low, high, words, capsys):
    result = compare(model(indexed), seconds=0.01)
    command.show_comparison(dataclasses.replace(result, speedup_low=low, speedup_high=high))
    assert words in capsys.readouterr().out


def test_contenders_take_turns_after_a_warm_up():
    calls = []
    contenders = [lambda side=side: calls.append(side) or len(calls) for side in "ab"]
    first, second = interleave(contenders, 1e-9, False, lambda done: None)
    assert "".join(calls) == "aabbbbaa" * 3
    assert (first, second) == ([[8], [10], [16], [18], [24]], [[6], [12], [14], [20], [22]])


def test_explain_shows_fusion_and_fallback():
    def build(net):
        x = net.op("RELU", net.op("CONV_2D", net.input((1, 8, 8, 4)), np.ones((8, 3, 3, 4)), np.ones(8)))
        return net.op("SOFTMAX", through_tflite(net, x))

    result = explain(model(build))
    conv, relu, declined, _, softmax = result.subgraphs[0].operators
    assert (result.claimed, result.operators) == (3, 5)
    assert (conv.backend, conv.fused_with, relu.fused_with, softmax.partition) == ("CpuAcc", [1], [0], 1)
    assert conv.steps[0].kernel
    assert declined.backend is None
    assert declined.reason
    assert [partition.operators for partition in result.subgraphs[0].partitions] == [[0, 1], [4]]


@pytest.mark.parametrize(("name", "parameters"), [("ResNet-18", 11.68e6), ("MobileNetV2", 3.49e6)])
@pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")
def test_demo_activations_neither_vanish_nor_explode(name, parameters):
    content = DEMOS[name]()
    assert len(content) / 4 == pytest.approx(parameters, rel=0.01)
    interpreter = load_runtime().Interpreter(model_content=content, experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.random.default_rng(0).uniform(-1, 1, (1, 224, 224, 3)).astype(np.float32))
    interpreter.invoke()
    layers = [t["index"] for t in interpreter.get_tensor_details() if t["name"].startswith(("conv_2d", "logits"))]
    deviations = [interpreter.get_tensor(index).std() for index in layers]
    assert len(deviations) > 20
    assert 0.1 < min(deviations) < max(deviations) < 10
