"""examples/saved_plan.c, on TFLite's C library and with no Python in the process."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tercel
from helpers.c_programs import build, run_example
from helpers.detecting import add_pooling_pair
from helpers.flow import Flow
from helpers.graphs import Net
from helpers.host_models import dense, flattened, framed, loop, mixed, sized_at_run_time, through_tflite, with_xnnpack
from helpers.packed_constants import WEIGHTS, layer
from helpers.running import ROOT, assert_close, noise, reference, run, seeded_inputs
from helpers.saved_plans import OPTIONS, RESIZABLE, STATIC_MODELS, content_of, leading_rows, loading
from tercel.plan import file
from tercel.plan.records import PlanRecord
from tercel.testing.lstm import Cell

EXAMPLE = ROOT / "examples" / "saved_plan.c"
EXACT = {"disabled-optimizations": "shape-ranges"}
EXACT_IN_C = {"TERCEL_DISABLED_OPTIMIZATIONS": "shape-ranges"}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(EXAMPLE, tmp_path_factory.mktemp("c"))


@pytest.fixture
def run_all_in_c(program, tmp_path):
    """Checks the outputs, and returns what tercel said. Unless a plan was missed, the bits are Python's."""

    def run_all_in_c(model, feeds, resize=True, **variables):
        said, content = run_example(program, tmp_path, model, feeds, resize, **variables)
        if content is None:
            return said
        is_ours = any(line.startswith("tercel: claimed") for line in said) and not misses(said)
        options = {name.removeprefix("TERCEL_"): value for name, value in variables.items()}
        interpreter = loading(model, tmp_path / "plan", options) if is_ours else reference(model)
        for expected in (output for feed in feeds for output in run(interpreter, feed)):
            actual, content = content[: expected.nbytes], content[expected.nbytes :]
            assert actual == expected.tobytes() or not is_ours
            assert_close(np.frombuffer(actual, expected.dtype).reshape(expected.shape), expected)
        assert content == b""
        return said

    return run_all_in_c


@pytest.fixture
def run_in_c(run_all_in_c):
    def run_in_c(network, inputs=None, resize=False, **variables):
        return run_all_in_c(network, [inputs or seeded_inputs(reference(network))], resize, **variables)

    return run_in_c


@pytest.fixture
def compile_plan(tmp_path):
    def compile_plan(model, options=None, **arguments):
        (tmp_path / "compiled.tflite").write_bytes(content_of(model))
        options = OPTIONS | (options or {})
        return tercel.compile(tmp_path / "compiled.tflite", tmp_path / "plan", options=options, **arguments)

    return compile_plan


def misses(said):
    return [line.split(" because ")[1] for line in said if "is not used" in line]


def assert_declined(said, reason):
    assert reason in said[-1]
    assert said[-1].removesuffix(" of subgraph 0").endswith("TFLite runs every operator")


@pytest.mark.parametrize("name", STATIC_MODELS)
def test_a_saved_plan_runs(name, run_in_c, compile_plan):
    result = compile_plan(STATIC_MODELS[name]())
    assert result.needs_python is None
    assert result.claimed > 0
    assert f"claimed {result.claimed} of {result.operators} operators" in run_in_c(STATIC_MODELS[name]())[-1]


@pytest.mark.runtime("ai-edge-litert")
def test_a_saved_plan_runs_operators_that_only_xnnpack_has(run_in_c, compile_plan):
    net = Net()
    net.output(*add_pooling_pair(net, net.input((1, 4, 6, 5))))
    compile_plan(net)
    assert "claimed 2 of 2 operators" in run_in_c(net)[-1]


@pytest.mark.parametrize("make", [dense, mixed])
def test_a_caller_may_bring_its_own_buffers(make, compile_plan, tmp_path):
    compile_plan(make(), shapes=[(1, 8), (2, 8)])
    command = [build(Path(__file__).with_name("own_buffers.c"), tmp_path), "compiled.tflite", "plan"]
    environment = os.environ | {"TERCEL_LOGGING_SEVERITY": "info", "TERCEL_CLAIM_ALL": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert b"not used" not in result.stderr
    assert result.stdout == run(with_xnnpack(make()), [np.arange(16, dtype=np.float32).reshape(2, 8)])[0].tobytes()


def test_only_the_saved_ranges_and_threads_are_claimed(run_in_c, compile_plan):
    compile_plan(mixed(), shapes=[(1, 8), (3, 8)])
    assert "claimed 2 of 4" in run_in_c(mixed(), [noise((3, 8))], resize=True)[-1]
    assert "claimed 2 of 4" in run_in_c(mixed(), [noise((20, 8))], resize=True)[-1]
    assert_declined(run_in_c(mixed(), [noise((2, 1, 8))], resize=True), "other shapes than [2, 1, 8]")
    compile_plan(mixed(), shapes=(3, 8), threads=2)
    assert_declined(run_in_c(mixed(), TERCEL_NUMBER_OF_THREADS="2"), "other shapes than [1, 8]")
    assert_declined(run_in_c(mixed(), [noise((3, 8))], resize=True), "made for 2 threads, not 1")
    assert "claimed 2 of 4" in run_in_c(mixed(), [noise((3, 8))], resize=True, TERCEL_NUMBER_OF_THREADS="2")[-1]


def test_nothing_is_claimed_without_a_plan_that_fits(run_in_c, compile_plan, tmp_path):
    assert_declined(run_in_c(dense()), "there is no such file")
    compile_plan(dense())
    assert run_in_c(dense(), TERCEL_LOGGING_SEVERITY="warning") == []
    assert_declined(run_in_c(dense(1)), "other weights")
    assert_declined(run_in_c(dense(), TERCEL_WINOGRAD="off"), "the option winograd")
    message, *_, code = run_in_c(dense(), TERCEL_NUMBER_OF_THREADS="many")
    assert ("bad value 'many'" in message, code) == (True, "exit 1")
    assert "TFLite refuses the delegate" in run_in_c(sized_at_run_time())[-1]
    content = (tmp_path / "plan").read_bytes()
    (tmp_path / "plan").write_bytes(content[:-1] + b"\xff")
    assert_declined(run_in_c(dense()), "its weights are damaged")


@pytest.mark.parametrize("name", [name for name in RESIZABLE if name != "sizes from data"])
def test_a_program_resizes_within_a_range(name, run_all_in_c, compile_plan):
    make, shape = RESIZABLE[name]
    result = compile_plan(make(), shapes=shape("1..40"))
    said = run_all_in_c(make(), [[noise(shape(length))] for length in (7, 40, 1, 2, 2, 23)])
    assert (result.claimed > 0, misses(said)) == (True, [])
    assert any(line.startswith("tercel: claimed") for line in said)


@pytest.mark.parametrize("name", RESIZABLE)
def test_tflite_runs_the_shapes_that_have_no_plan(name, run_all_in_c, compile_plan):
    """Variables keep their values all the way, as they do without the delegate."""
    make, shape = RESIZABLE[name]
    compile_plan(make(), EXACT, shapes=[shape(1), shape(3)])
    said = run_all_in_c(make(), [[noise(shape(length))] for length in (3, 5, 5, 3, 3, 9, 1)], **EXACT_IN_C)
    assert "it was made for other shapes than" in misses(said)[0]
    assert not said[-1].startswith("exit")


@pytest.mark.parametrize(
    "model",
    [sized_at_run_time(), flattened(cut=False), flattened(cut=True), loop(lambda net, x: net.op("TANH", x), (4,))],
    ids=["unique", "computed shape", "value inputs", "while"],
)
def test_a_model_with_dynamic_tensors_runs(model, run_in_c, compile_plan, tmp_path):
    inputs = [np.array(np.abs(each) % 5, each.dtype) for each in seeded_inputs(reference(model))]
    np.savez(tmp_path / "inputs.npz", *inputs)
    assert compile_plan(model, input_file=tmp_path / "inputs.npz").needs_python is None
    said = run_in_c(model, inputs)
    assert (said[-1].startswith("tercel: claimed"), misses(said)) == (True, [])
    assert_declined(run_in_c(model, inputs, TERCEL_NUMBER_OF_THREADS="2")[:1], "made for 1 thread, not 2")


def test_a_shape_that_the_model_rejects_is_an_error(run_all_in_c, compile_plan):
    compile_plan(framed(computed=True), shapes=(1, "4..64"))
    assert misses(run_all_in_c(framed(computed=True), [[noise((1, length))] for length in (64, 8)]))[1:] == []
    assert run_all_in_c(framed(computed=True), [[noise((1, length))] for length in (8, 99)])[-1] == "exit 1"


def shared_float16():
    """The second partition reads weights that the first one's operator unpacks."""
    net = Net()
    weights = WEIGHTS["sparse float16"](net)
    first = layer(net, weights)
    net.output(net.op("FULLY_CONNECTED", through_tflite(net, net.dense(first, weights.shape[1])), weights, None))
    return net


def passed_through():
    """A loop returns a value unchanged, and only a claimed operator reads that."""
    net = Flow()
    x = net.input((3, 4))
    result, same = net.repeat(2, [x, net.op("TANH", x)], lambda net, at, x, y: (net.op("MUL", x, y), y))
    net.output(net.op("SUB", result, same))
    return net


WITHOUT_PLANS = STATIC_MODELS | {"shared float16": shared_float16, "passed through": passed_through}


@pytest.mark.parametrize("name", WITHOUT_PLANS)
def test_tflite_can_run_any_partition(name, run_all_in_c, compile_plan, tmp_path):
    model = WITHOUT_PLANS[name]()
    compile_plan(model)
    index, weights = file.read((tmp_path / "plan").read_bytes())
    for partition in index.subgraphs[0].partitions:
        keys = [(plan.segment, [[0, *each] for each in plan.key]) for plan in partition.plans]
        partition.plans[:] = [PlanRecord(1, key, "it fits nothing", segment=segment) for segment, key in keys]
    index.subgraphs[0] = index.subgraphs[0]._replace(dynamic="the test says so")
    (tmp_path / "plan").write_bytes(file.write(index, weights))
    said = run_all_in_c(model, [seeded_inputs(reference(model), seed) for seed in range(3)], resize=False)
    assert said[-1].endswith("TFLite runs every operator that has no plan for its shapes")


def test_a_state_advances_once_when_a_later_plan_is_missing(run_all_in_c, compile_plan):
    net, cell = Net(), Cell()
    steps = cell.add(net, cell.operands(net, cell.input(net)))
    net.output(leading_rows(net, net.op("RESHAPE", steps, [cell.steps, cell.cells])))
    compile_plan(net, EXACT)
    said = run_all_in_c(net, [[noise(cell.input_shape, seed)] for seed in range(12)], resize=False, **EXACT_IN_C)
    assert "with the sizes" in misses(said)[0]
    assert not said[-1].startswith("exit")
