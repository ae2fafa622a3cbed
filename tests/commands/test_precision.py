"""`precision` finds the faults that are planted in the backend, and none where there are none."""

import functools
import math

import numpy as np
import pytest

import tercel
from helpers.faults import plant_fault
from helpers.host_models import branching, dense, loop, mixed, size_of, unique
from helpers.lstm_states import ARITHMETICS
from helpers.narrow_weights import BLOCKS, INT4, add_look_up
from helpers.running import RUNTIME, noise
from tercel.cli.arguments import parse_arguments
from tercel.commands.precision import terminal as command
from tercel.commands.precision.function import precision
from tercel.harness import probe
from tercel.harness.session import REFERENCE
from tercel.plan import builder
from tercel.testing.lstm import Cell
from tercel.tflite.model import Model
from tercel.tflite.network import graph_of
from tercel.tflite.writer import Signature, write_model

DTYPES = ("float32", "int8")


def examine(model, **arguments):
    return precision(Model("model", model if isinstance(model, bytes) else model.to_bytes()), **arguments)


def residual(dtype):
    """Four convolutions. Operator 3 is an ADD, which is fused with operator 2."""
    net, quantized = tercel.Network(), dtype != "float32"
    affine = {"quantization": (0.05, 128 if dtype == "uint8" else 3)} if quantized else {}

    def convolution(x, seed):
        filters, bias = noise((8, 1, 1, 8), seed) / 4, np.zeros(8, np.float32)
        if quantized:
            stored = np.rint(filters * 100) + affine["quantization"][1] // 128 * 128
            filters = net.constant(stored.astype(dtype), (0.01, 128 if dtype == "uint8" else 0))
            bias = net.constant(bias.astype(np.int32), (0.0005, 0))
        return net.op("CONV_2D", x, filters, bias, **affine)

    first = convolution(net.input((1, 6, 6, 8), dtype, **affine), 0)
    net.output(convolution(net.op("ADD", convolution(convolution(first, 1), 2), first, **affine), 3))
    return net


def wrong_value(values):
    values = values.copy()
    values.flat[5] += 0.01 if values.dtype.kind == "f" else (-3 if values.flat[5] > 0 else 3)
    return values


def wrong_order(values):
    return values[..., ::-1].copy()


@pytest.fixture
def plant(monkeypatch):
    return functools.partial(plant_fault, monkeypatch)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spoil", [wrong_value, wrong_order])
def test_the_faulty_layer_is_named_and_later_ones_are_not(plant, spoil, dtype):
    sound = examine(residual(dtype))
    plant(spoil, lambda sources: sources == [1])
    result = examine(residual(dtype))
    assert sound.within_bounds and not result.within_bounds
    assert (result.first_fault.kind, result.first_fault.operators) == ("layer", [1])
    assert [row.operator for row in result.tensors if row.problem] == [1]
    assert ("order is wrong" in result.first_fault.problem) == (spoil is wrong_order)
    after = result.tensors[3]
    assert after.accumulated_error > after.own_error <= after.bound
    if spoil is wrong_order:
        before, spoilt = sound.tensors[2].statistics, result.tensors[2].statistics
        assert (spoilt.mean, spoilt.std, spoilt.max) == pytest.approx((before.mean, before.std, before.max))
        assert spoilt.ave_grow_rate != pytest.approx(before.ave_grow_rate, rel=0.01)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spoil", [wrong_value, wrong_order])
def test_a_fault_that_only_fusion_shows(plant, spoil, dtype):
    plant(spoil, lambda sources: len(sources) > 1)
    result = examine(residual(dtype))
    assert not any(row.problem for row in result.tensors)
    assert [row.operator for row in result.tensors if row.fused_away] == [2]
    fault = result.first_fault
    assert (fault.kind, fault.operators, fault.op) == ("fused step", [2, 3], "CONV_2D+ADD")


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_fault_that_only_the_whole_plan_shows(monkeypatch, dtype):
    monkeypatch.setattr(builder, "place_in_arena", lambda buffers: max((b.size_bytes for b in buffers), default=0))
    assert examine(residual(dtype)).first_fault.kind == "whole plan"


def test_a_fault_in_a_loop_is_laid_to_the_loop(plant, tmp_path):
    model = loop(lambda net, x: net.op("TANH", net.op("FULLY_CONNECTED", x, noise((8, 8)), None)), (1, 8))
    np.savez(tmp_path / "x.npz", np.int32(2), noise((1, 8)))
    assert examine(model, input_file=tmp_path / "x.npz").within_bounds
    plant(wrong_order, lambda sources: len(sources) > 1)
    assert examine(model, input_file=tmp_path / "x.npz").first_fault.op == "WHILE"


def test_stock_is_the_oracle_of_a_dynamic_range_layer(tmp_path):
    """Without a zero point, each of these inputs is off by half a step in the same direction."""
    network, x = tercel.Network(), np.full((1, 4096), 100.49, np.float32)
    x[0, 0] = 127
    weights = network.constant(np.full((3, 4096), 127, np.int8), (0.01, 0))
    network.output(network.op("FULLY_CONNECTED", network.input(x.shape), weights, None))
    np.save(tmp_path / "x.npy", x)
    result = examine(network, input_file=tmp_path / "x.npy")
    layer = result.tensors[-1]
    assert result.within_bounds and layer.accumulated_error > layer.bound
    assert "stock TFLite is further" in layer.note if RUNTIME.name == "tflite-runtime" else layer.own_error < 1e-6


def test_a_fault_in_a_dynamic_range_layer(plant):
    plant(wrong_order, lambda sources: True)
    assert examine(dynamic_range()).first_fault.operators == [0]


def test_the_command_names_the_fault_and_exits_with_1(plant, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TERCEL_LOGGING_SEVERITY", "error")
    residual("int8").save(tmp_path / "model.tflite")
    plant(wrong_value, lambda sources: sources == [1])
    assert command.run(parse_arguments(["precision", str(tmp_path / "model.tflite")])) == 1
    output, complaint = capsys.readouterr()
    assert "First out of bounds: operator 1 (CONV_2D)." in output and "1 of 288 values are off" in output
    assert complaint == "tercel: operator 1 (CONV_2D) is out of bounds\n"


def test_statistics(tmp_path):
    net = tercel.Network()
    net.output(net.op("QUANTIZE", net.op("ABS", [1.0, -2.0, 4.0]), quantization=(0.5, -7)))
    net.output(net.op("NEG", net.input((6,))))
    np.save(tmp_path / "x.npy", [-1, -2, np.nan, -4, np.inf, -1])
    *_, quantized, negated = examine(net, input_file=tmp_path / "x.npy").tensors
    assert (quantized.statistics.min, quantized.statistics.max, quantized.unit) == (1, 4, "steps")
    assert (negated.op, negated.shape, negated.dtype) == ("NEG", (6,), "float32")
    expected = [2, math.sqrt(1.5), 1, 4, (1 + 1 - 0.75) / 3, 1, 1]
    assert list(vars(negated.statistics).values()) == pytest.approx(expected, rel=1e-4)


def test_the_reference_kernels_run_once(monkeypatch):
    session, seen = probe.Session, []
    monkeypatch.setattr(probe, "Session", lambda model, **k: seen.append(k["kernels"]) or session(model, **k))
    examine(residual("float32"))
    assert seen.count(REFERENCE) == 1


def chain(shape, *steps, dtype="float32"):
    net = tercel.Network()
    x = net.input(shape, dtype)
    for step in steps:
        x = step(net, x)
    net.output(x)
    return net


def dynamic_range():
    weights = noise((16, 64), dtype="int8").clip(-127)
    return chain((3, 64), lambda net, x: net.op("FULLY_CONNECTED", x, net.constant(weights, (0.01, 0)), None))


def half_weights(net, x):
    return net.op("FULLY_CONNECTED", x, net.op("DEQUANTIZE", noise((4, 8), dtype="float16")), None)


def flatten(net, x):
    return net.op("RESHAPE", x, net.op("PACK", size_of(net, x, 0), np.int32(-1), values_count=2, axis=0), shape=(1, 6))


def centred_mean(net, x):
    return net.op("MEAN", net.op("SUB", x, net.op("MEAN", x, [1], keep_dims=True)), [1])


def winograd(net, x):
    return net.op("CONV_2D", x, noise((16, 3, 3, 16)), np.zeros(16))


def logarithm(net, x):
    return net.op("LOG", net.op("ADD", x, np.float32(0.995)))


SOUND = {
    "uint8": lambda: residual("uint8"),
    "dynamic range": dynamic_range,
    "half weights": lambda: chain((2, 8), half_weights),
    "declined": mixed,
    "branches": branching,
    "shape arithmetic": lambda: chain((-1, 2, 3), flatten, lambda net, x: net.op("TANH", x)),
    "sized at run time": lambda: chain((9,), unique, lambda net, x: net.op("TANH", x)),
    "sums that cancel": lambda: chain((4, 500), centred_mean),
    "NaN": lambda: chain((1, 12, 12, 16), logarithm, winograd, lambda net, x: net.op("ARG_MAX", x, np.int32(3))),
    "empty": lambda: chain((2, 3), lambda net, x: net.op("TANH", net.op("SLICE", x, [0, 0], [0, 3]))),
    "strings": lambda: chain((3,), lambda net, x: net.op("GATHER", x, [2, 0], shape=(2,)), dtype="string"),
    "wrong reference": lambda: chain(
        (1, 2, 2, 8), lambda net, x: net.op("LOCAL_RESPONSE_NORMALIZATION", x, radius=2, bias=1.0, alpha=1.0, beta=0.5)
    ),
    **{f"{arithmetic} LSTM": Cell(arithmetic).network for arithmetic in ARITHMETICS},
}


@pytest.mark.parametrize("kind", SOUND)
def test_no_false_alarm(kind, tmp_path):
    result = examine(SOUND[kind](), options={"winograd": "f4"}, dump=tmp_path)
    assert result.first_fault is None
    assert len(list(tmp_path.glob("*/*.npy"))) == len(result.tensors) > 1
    assert all(row.bound is not None for row in result.tensors if row.backend == "CpuAcc")


def test_signatures_and_shapes():
    graphs = [graph_of(network) for network in (dense(), mixed(1))]
    model = write_model(graphs, [Signature("first", 0), Signature("second", 1)])
    result = examine(model, signature="second", shapes=(5, 8))
    assert result.within_bounds
    assert [(row.op, row.backend, row.shape) for row in result.tensors[1:]] == [
        ("FULLY_CONNECTED", "CpuAcc", (5, 6)),
        ("CAST", "TFLite", (5, 6)),
        ("CAST", "TFLite", (5, 6)),
        ("ADD", "CpuAcc", (5, 6)),
    ]
    with pytest.raises(tercel.TercelError, match="no signature 'third'"):
        examine(model, signature="third")


@pytest.mark.runtime("ai-edge-litert")
@pytest.mark.parametrize("form", [INT4[1], BLOCKS[0], BLOCKS[3]], ids=str)
def test_narrow_tables_and_weights_are_held_to_their_bounds(form):
    network = tercel.Network()
    rows, _ = add_look_up(network, form, (256, 96), network.op("CAST", network.input((5,), "uint8"), dtype="int32"))
    network.output(network.op("FULLY_CONNECTED", rows, form.add_to(network, (19, 96))[0], None))
    result = examine(network, options={"backends": "CpuAcc,CpuRef", "claim-all": True})
    table, layer = result.tensors[-2:]
    assert result.within_bounds and (table.own_error, table.bound) == (0, 1e-5)
    assert layer.own_error <= layer.bound < 0.05 or "rounds this layer in another way" in layer.note
