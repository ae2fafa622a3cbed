"""Saved plans that hold for ranges of shapes: those that a script gathers, and those of `tercel compile`."""

import gc
import json
import subprocess
import sys

import numpy as np
import pytest

import tercel
from helpers.graphs import Net
from helpers.host_models import dense, framed
from helpers.running import assert_close, assert_same_bits, noise, reference, run
from helpers.saved_plans import OPTIONS, RESIZABLE, content_of, image, loading, reasons
from tercel.commands.compile import coverage
from tercel.host.saving import saver

SAVING = {"save-cached-network": True}
EXACT = {"disabled-optimizations": "shape-ranges"}
LENGTHS = [int(each) for each in np.random.default_rng(0).permutation(range(8, 140, 2))]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.plan"


@pytest.fixture
def written(monkeypatch):
    """The size of each file that is written."""
    sizes, write = [], saver.write_atomically
    gc.collect()
    monkeypatch.setattr(saver, "write_atomically", lambda *given: sizes.append(len(given[1])) or write(*given))
    return sizes


@pytest.fixture
def compile_model(tmp_path, path):
    def compile_model(model, shapes, options=None):
        (tmp_path / "model.tflite").write_bytes(content_of(model))
        return tercel.compile(tmp_path / "model.tflite", path, shapes=shapes, options=OPTIONS | (options or {}))

    return compile_model


def run_all(interpreter, shapes):
    return [output for shape in shapes for output in run(interpreter, [noise(shape)])]


def assert_holds(model, path, shapes, requests, options=None):
    """Returns the outputs."""
    requests.clear()
    outputs = run_all(loading(model, path, options), shapes)
    assert requests == []
    for actual, expected in zip(outputs, run_all(reference(model), shapes), strict=True):
        assert_close(actual, expected)
    return outputs


@pytest.mark.parametrize("name", RESIZABLE)
def test_many_shapes_write_the_file_a_few_times(name, path, written, requests):
    make, shape = RESIZABLE[name]
    model, shapes = content_of(make()), list(map(shape, LENGTHS))
    interpreter = loading(model, path, SAVING)
    run_all(interpreter, shapes * 2)
    del interpreter
    gc.collect()
    assert len(written) <= 5
    content = path.read_bytes()
    outputs = assert_holds(model, path, shapes, requests)
    assert_same_bits(assert_holds(model, path, shapes, requests), outputs)
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", RESIZABLE)
def test_the_plans_give_the_bits_that_they_gave_before_saving(name, path, requests):
    make, shape = RESIZABLE[name]
    model, shapes = content_of(make()), list(map(shape, (9, 12, 15, 13)))
    outputs = run_all(loading(model, path, SAVING), shapes)
    gc.collect()
    assert_same_bits(assert_holds(model, path, shapes, requests), outputs)


def test_a_plan_for_each_shape_is_not_written_each_time(path, written, requests):
    shapes = [(length, 8) for length in LENGTHS]
    interpreter = loading(dense(), path, SAVING | EXACT)
    run_all(interpreter, shapes * 2)
    del interpreter
    gc.collect()
    assert len(written) == 6
    assert sum(written) < 2.5 * path.stat().st_size
    assert_holds(dense(), path, shapes, requests, EXACT)


def test_the_last_plans_are_written_when_the_process_ends(run_script, path, requests):
    script = """
        import tercel

        options = {"cached-network-filepath": "model.plan", "save-cached-network": 1, "claim-all": 1}
        delegate = load_delegate(tercel.library_path(), options | {"disabled-optimizations": "shape-ranges"})
        interpreter = Interpreter("model.tflite", experimental_delegates=[delegate])
        for rows in range(1, 7):
            interpreter.resize_tensor_input(0, (rows, 8))
            interpreter.allocate_tensors()
    """
    run_script(script, dense())
    assert_holds(dense(), path, [(rows, 8) for rows in range(1, 7)], requests, EXACT)


def test_a_full_file_drops_its_oldest_plans(path, requests, logged, monkeypatch):
    monkeypatch.setattr(saver, "MAX_PLANS", 2)
    run_all(loading(dense(), path, SAVING | EXACT), [(rows, 8) for rows in (1, 2, 3)])
    assert_holds(dense(), path, [(2, 8), (3, 8)], requests, EXACT)
    run_all(loading(dense(), path, EXACT), [(1, 8)])
    assert reasons(logged) == ["it was made for other shapes than [1, 8]"]


@pytest.mark.parametrize("name", [name for name in RESIZABLE if name != "sizes from data"])
def test_compile_covers_each_shape_of_a_range(name, compile_model, path, requests):
    make, shape = RESIZABLE[name]
    result = compile_model(make(), shape("1..70"))
    [covered] = result.ranges
    assert (covered.count, covered.covered, covered.rejected, result.shapes) == (70, 70, 0, [])
    assert result.plans < 30
    assert_holds(content_of(make()), path, list(map(shape, range(70, 0, -1))), requests)


def test_compile_says_that_sizes_from_data_may_lack_a_plan(compile_model):
    make, shape = RESIZABLE["sizes from data"]
    [limit] = compile_model(make(), shape("2..9")).ranges[0].limits
    assert "depend on the data" in limit


def test_ranges_vary_together_between_inputs_and_apart_within_one(compile_model, path, requests):
    net = Net()
    net.output(net.op("ADD", net.input((-1, -1)), net.input((-1, -1))))
    [covered] = compile_model(net, ("1..5", "1..5")).ranges
    assert (covered.shapes, covered.count, covered.covered, covered.limits) == (["[1..5, 1..5]"] * 2, 25, 25, [])
    requests.clear()
    interpreter = loading(net, path)
    for x in (noise((rows, columns)) for rows in range(1, 6) for columns in range(1, 6)):
        assert_same_bits(run(interpreter, [x, x]), [x + x])
    assert requests == []


@pytest.mark.parametrize("computed", [False, True])
def test_shapes_that_the_model_rejects_are_counted(computed, compile_model, path, requests):
    [covered] = compile_model(framed(computed), (1, "4..24")).ranges
    assert (covered.covered, covered.rejected) == (6, 15)
    assert covered.limits[0] == "TFLite's kernels refuse 15 shapes, such as [1, 5]"
    assert_holds(framed(computed), path, [(1, length) for length in range(4, 25, 4)], requests)


def test_a_range_that_is_too_wide_is_sampled(compile_model, monkeypatch):
    monkeypatch.setattr(coverage, "MOST_ALLOCATED", 20)
    [covered] = compile_model(image(), (1, "8..90", "8..90", 3)).ranges
    assert (covered.count, covered.covered) == (83 * 83, 20)
    assert covered.limits == ["Only a sample of 20 shapes was tried, so some others may have no plan"]


def test_compile_stops_when_the_file_is_full(compile_model, path, requests, monkeypatch):
    monkeypatch.setattr(saver, "MAX_PLANS", 3)
    [covered] = compile_model(dense(), ("1..9", 8), EXACT).ranges
    assert (covered.covered, covered.limits) == (4, ["The file is full, so the shapes from [5, 8] on may have no plan"])
    assert_holds(dense(), path, [(rows, 8) for rows in range(1, 5)], requests, EXACT)


def test_the_command_tells_what_it_covers(tmp_path, path):
    dense().save(tmp_path / "model.tflite")
    command = [sys.executable, "-m", "tercel", "compile", tmp_path / "model.tflite", "-o", path]
    command += ["--shape", "8..256,8", "--shape", "1,8"]
    lines = subprocess.run(command, capture_output=True, check=True, text=True).stdout.splitlines()
    assert lines[2:-1] == ["Input shapes: 1x8", "Input shapes: [8..256, 8], with plans for all 249"]
    result = json.loads(subprocess.run([*command, "--json"], capture_output=True, check=True).stdout)
    assert result["ranges"] == [{"shapes": ["[8..256, 8]"], "count": 249, "covered": 249, "rejected": 0, "limits": []}]
