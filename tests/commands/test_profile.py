"""The profiler: what its rows say, that they add up, and that it disturbs nothing."""

import json
import subprocess
import sys

import numpy as np
import pytest

import tercel
from helpers.host_models import branching, dense, loop, mixed, through_tflite, with_xnnpack
from helpers.int16_layers import int16_layer
from helpers.narrow_weights import INT4
from helpers.running import assert_same_bits, noise, run, seeded_inputs
from tercel.base.errors import TercelError
from tercel.commands.explain.function import explain
from tercel.commands.profile.function import profile
from tercel.reports.observing import observe
from tercel.reports.profile.tables import lines
from tercel.testing.lstm import Cell
from tercel.tflite.model import Model

HOSTILE_NAME = "[red]y\x1b[2J\n"
PROFILING = {"enable-internal-profiling": True}


def model_of(network):
    return Model("model", network if isinstance(network, bytes) else network.to_bytes())


def residual_block():
    net = tercel.Network()
    x = net.input((1, 12, 12, 8))
    y = net.op(
        "CONV_2D", x, noise((16, 3, 3, 8)), noise((16,)), stride_h=2, stride_w=2, fused_activation_function="RELU"
    )
    z = net.op("DEPTHWISE_CONV_2D", y, noise((1, 3, 3, 16)), noise((16,)))
    net.output(net.op("ADD", z, y, name=HOSTILE_NAME))
    return net


def test_a_row_describes_its_step():
    result = profile(model_of(residual_block()), runs=7, warm_up=2)
    convolution, depthwise, between = result.rows
    assert (result.runs, result.warm_up_runs) == (7, 2)
    assert (convolution.op, convolution.remark) == ("CONV_2D", "3x3 s2 p1 bias relu")
    assert (convolution.backend, convolution.precision, convolution.layout) == ("CpuAcc", "float32", "NHWC")
    assert convolution.input_shapes == ((1, 12, 12, 8),)
    assert (convolution.filter_shape, convolution.output_shapes) == ((16, 3, 3, 8), ((1, 6, 6, 16),))
    assert convolution.giga_operations == pytest.approx(2 * 6 * 6 * 16 * 3 * 3 * 8 / 1e9)
    assert (depthwise.op, depthwise.operators, depthwise.name) == ("DEPTHWISE_CONV_2D+ADD", (1, 2), HOSTILE_NAME)
    assert between.backend == "TFLite"
    for row in result.rows:
        assert row.calls == 7
        assert row.min_ms <= min(row.mean_ms, row.last_ms) <= max(row.mean_ms, row.last_ms) <= row.max_ms
    rate = convolution.giga_operations / convolution.mean_ms * 1e3
    assert convolution.giga_operations_per_second == pytest.approx(rate)
    assert convolution.peak_share == pytest.approx(rate / result.peak.giga_operations_per_second["float32"])
    assert [phase.name for phase in result.creation] == ["claiming", "passes", "lowering", "packing", "planning"]
    assert result.arena_bytes >= 6 * 6 * 16 * 4
    assert result.weight_bytes >= (16 * 3 * 3 * 8 + 3 * 3 * 16) * 4


def test_a_16x8_layer_is_held_against_the_peak_of_its_own_kernel():
    network, _, output = int16_layer("CONV_2D", (1, 8, 8, 8), 16).start()
    network.output(output)
    result = profile(model_of(network), runs=3)
    layer, peak = result.rows[0], result.peak.giga_operations_per_second["int16"]
    assert layer.precision == "int16"
    assert layer.peak_share == pytest.approx(layer.giga_operations_per_second / peak)


def nothing_claimed():
    net = tercel.Network()
    net.output(through_tflite(net, net.input((1, 4))))
    return net


@pytest.mark.parametrize("make", [dense, mixed, branching, nothing_claimed, lambda: loop(through_tflite, (1, 4))])
def test_the_rows_add_up_to_the_invoke(make):
    result = profile(model_of(make()), runs=8)
    assert sum(row.ms_per_run for row in result.rows) == pytest.approx(result.invoke_ms)
    assert sum(group.share for group in result.summary) == pytest.approx(1)


def test_tflite_has_rows_of_its_own_in_their_places():
    result = profile(model_of(mixed()), runs=2)
    assert [(row.op, row.backend, row.operators) for row in result.rows[:-1]] == [
        ("FULLY_CONNECTED", "CpuAcc", (0,)),
        ("CAST", "TFLite", (1,)),
        ("CAST", "TFLite", (2,)),
        ("ADD", "CpuAcc", (3,)),
    ]
    assert [event.row for event in result.timeline] == [0, 1, 2, 3]


def with_declined_product():
    net = tercel.Network()
    x = through_tflite(net, net.input((64, 256)))
    net.output(net.op("FULLY_CONNECTED", x, net.input((256, 256)), None))
    return net


def test_xnnpack_has_a_row():
    net = tercel.Network()
    x = through_tflite(net, net.op("FULLY_CONNECTED", net.input((1, 256)), noise((256, 256)), None))
    net.output(through_tflite(net, net.op("LOGISTIC", net.op("ADD", x, x))))  # too light to be claimed
    rows = profile(model_of(net), runs=2).rows
    assert ("ADD+LOGISTIC", "TFLite", "XNNPACK") in [(row.op, row.backend, row.kernel) for row in rows]


def test_a_loop_of_tflites_counts_each_pass_and_its_own_time_apart(tmp_path):
    np.savez(tmp_path / "x.npz", np.int32(5), noise((1, 4)))
    model = model_of(loop(lambda net, x: through_tflite(net, net.op("SIN", x)), (1, 4)))
    result = profile(model, runs=3, input_file=tmp_path / "x.npz")
    rows = {row.op: row for row in result.rows}
    assert (rows["WHILE"].calls, rows["SIN"].calls, rows["SIN"].subgraph) == (3, 15, 2)
    assert next(group.calls_per_run for group in result.summary if group.op == "SIN") == 5
    outer = next(event for event in result.timeline if result.rows[event.row].op == "WHILE")
    inner = [event for event in result.timeline if result.rows[event.row].op == "SIN"]
    assert len(inner) == 5
    assert all(outer.start_ms <= event.start_ms <= outer.start_ms + outer.duration_ms for event in inner)


def test_a_loop_that_is_taken_counts_each_pass(tmp_path):
    np.savez(tmp_path / "x.npz", np.int32(5), noise((1, 4)))
    result = profile(model_of(loop(lambda net, x: net.op("SIN", x), (1, 4))), runs=3, input_file=tmp_path / "x.npz")
    rows = {row.op: row for row in result.rows}
    assert [(rows[op].calls, rows[op].subgraph) for op in ("TANH", "GREATER", "SIN")] == [(3, 0), (18, 1), (15, 2)]
    assert sum(row.share for row in result.rows) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("make", [mixed, branching, lambda: Cell().network()])
def test_profiling_changes_no_result_and_no_state(make):
    model = make()
    with observe():
        plain, profiled = with_xnnpack(model), with_xnnpack(model, PROFILING)
    for seed in range(3):
        inputs = seeded_inputs(plain, seed)
        assert_same_bits(run(profiled, inputs), run(plain, inputs))


def test_nothing_is_recorded_unless_asked_for():
    with observe() as reports:
        run(with_xnnpack(mixed()), [noise((1, 8))])
    assert reports[0].recording is None
    assert all(partition.plan.graph is None for partition in reports[0].partitions)


SCRIPT = """
    import numpy as np, tercel
    delegate = load_delegate(tercel.library_path(), {"enable-internal-profiling": True, "logging-severity": "error"})
    interpreter = Interpreter("model.tflite", experimental_delegates=[delegate])
    Interpreter("model.tflite", experimental_delegates=[delegate])
    for rows in %s:
        interpreter.resize_tensor_input(0, (rows, 8))
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, np.ones((rows, 8), np.float32))
        interpreter.invoke()
    del interpreter
"""


@pytest.mark.parametrize(
    ("rows", "total"), [([1], "1 run after 0 warm-up runs"), ([1, 3, 1, 3, 3], "4 runs after 1 warm-up run")]
)
def test_a_script_gets_the_tables_at_exit(run_script, rows, total):
    done = run_script(SCRIPT % rows, mixed())
    assert done.stdout == ""
    assert done.stderr.count("model.tflite: ") == 1
    assert total in done.stderr
    assert "TFLite/float32/rows builtin" in done.stderr
    assert all(f"op 0: {count}x8 * 6x8 -> {count}x6" in done.stderr for count in rows)


def test_the_tables_fit_80_columns_and_hold_no_escape_code():
    net = tercel.Network()
    x = net.input((1, 2, 3, 4, 5, 6))
    for op in ("SIN", "TANH", "HARD_SWISH", "LOGISTIC", "SQUARE") * 4:
        x = net.op(op, x)
    net.output(x)
    result = profile(Model(HOSTILE_NAME * 20, net.to_bytes()), runs=1)
    text = [line.text for line in lines(result)]
    assert max(map(len, text)) <= 80
    assert all(line.isprintable() for line in text)


@pytest.mark.parametrize("arguments", [{"runs": 0}, {"warm_up": -1}, {"threads": 0}])
def test_impossible_counts_are_refused(arguments):
    with pytest.raises(TercelError, match="must be positive"):
        profile(model_of(dense()), **arguments)


def test_the_command(tmp_path):
    mixed().save(tmp_path / "m.tflite")
    command = [sys.executable, "-m", "tercel", "profile", tmp_path / "m.tflite", "--runs", "4", "--shape", "3,8"]
    result = json.loads(subprocess.run([*command, "--json"], capture_output=True, check=True).stdout)
    assert (result["runs"], result["rows"][0]["input_shapes"]) == (4, [[3, 8]])
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "\x1b" not in text
    assert "4 runs after 3 warm-up runs" in " ".join(text.split())


def test_explain_ranks_fallbacks_by_cost_and_gives_remedies():
    result = explain(model_of(with_declined_product()))
    costs = [fallback.ms_per_run for fallback in result.fallbacks]
    assert costs == sorted(costs, reverse=True)
    assert min(costs) > 0
    remedies = {each.op: each.remedy for fallback in result.fallbacks for each in fallback.operators}
    assert "it has constant weights" in remedies["FULLY_CONNECTED"]
    assert "its types are one of" in remedies["CAST"]


def test_explain_lists_fallbacks_that_did_not_run_last(tmp_path):
    np.savez(tmp_path / "x.npz", np.array([True]), noise((1, 8)))
    fallbacks = explain(model_of(branching()), input_file=tmp_path / "x.npz").fallbacks
    assert [(each.subgraph, each.kernel) for each in fallbacks[-2:]] == [(2, ""), (2, "")]
    assert explain(model_of(dense())).fallbacks == []


def test_a_row_names_narrow_weights():
    network = tercel.Network()
    weights, _ = INT4[0].add_to(network, (64, 512))
    x = network.input((1, 512), "int8", quantization=(0.02, 0))
    network.output(network.op("FULLY_CONNECTED", x, weights, None, quantization=(0.1, 0)))
    (row,) = [each for each in tercel.profile(Model("int4", network.to_bytes()), runs=2).rows if each.filter_shape]
    assert (row.precision, row.remark.split()[-1], row.bytes_moved) == ("int8", "int4", 64 * 512 // 2 + 512 + 64)
    assert row.peak_share
