"""The command, and what it says about models that it cannot convert."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import tercel
from helpers.onnx_graphs import Graph, onnx
from tercel.cli.arguments import parse_arguments
from tercel.commands.convert.converter import elementwise

EXTERNAL = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0}


def small(folder, opset=17, shape=("batch", 3, 4, 4), **options):
    g = Graph(opset)
    return g.save(folder, g.Tanh(g.conv(g.input(*shape), 3, 2), out="y\x1b[2J"), **options)


def refusal(path, **keywords):
    before = set(path.parent.iterdir())
    with pytest.raises(tercel.TercelError) as caught:
        tercel.convert(path, path.with_name("out.tflite"), **keywords)
    assert set(path.parent.iterdir()) == before
    return str(caught.value)


def command(*words):
    return subprocess.run([sys.executable, "-m", "tercel", "convert", *map(str, words)], capture_output=True, text=True)


def test_the_command_reports_for_people_and_as_json(tmp_path, capsys):
    path, out = small(tmp_path, shape=("n", 3, "h", "w"), **EXTERNAL), tmp_path / "out.tflite"
    arguments = parse_arguments(["convert", str(path), "-o", str(out), "--shape", "3,5,6"])
    assert arguments.command(arguments) == 0
    text = capsys.readouterr().out
    assert "Input x: float32 Nx3x5x6" in text and "at batches of 1 and 3" in text and "\x1b" not in text
    report = json.loads(command(path, "-o", out, "--shape", "x=1,3,5,6", "--nhwc", "--json").stdout)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": [1, 5, 6, 3]}]
    assert report["size_bytes"] == out.stat().st_size and report["max_error"] < 1e-5
    failed = command(path, "-o", out, "--shape", "4,5,6")
    assert (failed.returncode, failed.stdout) == (2, "") and "4x5x6 does not fit" in failed.stderr


def test_everything_unsupported_is_listed_at_once(tmp_path):
    g = Graph()
    x = g.Atan(g.Atan(g.input(1, 2, 4, 4)))
    x = g.Conv(x, g.input(2, 2, 1, 1, name="filters"))
    x = g.Resize(g.Mystery(x, domain="acme"), "", [1.0, 1.0, 2.0, 2.0], mode="cubic")
    message = refusal(g.save(tmp_path, g.Relu(g.Sinh(x))))
    for problem in ("Atan (2 nodes", "Conv with weights computed", "acme.Mystery", "Resize with mode=cubic", "Sinh"):
        assert problem in message
    assert "Relu" not in message


def test_a_batch_that_cannot_stay_dynamic_gets_advice(tmp_path):
    g = Graph()
    path = g.save(tmp_path, g.Reshape(g.input("n", 2, 3), [1, 6]))
    assert "--shape x=1,2,3" in refusal(path)
    assert tercel.convert(path, tmp_path / "out.tflite", shapes=[(1, 2, 3)]).outputs[0].shape == (1, 6)


def test_a_wrong_result_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setitem(elementwise._FUNCTIONS, "Tanh", "LOGISTIC")
    assert "differs from onnxruntime's" in refusal(small(tmp_path))


def test_a_size_that_must_be_known_gets_advice(tmp_path):
    g = Graph()
    path = g.save(tmp_path, g.Pad(g.input("n", "length"), [0, 2, 0, 2], mode="edge"))
    assert re.search("Pad with a dynamic size .* --shape x=1,224", refusal(path))


@pytest.mark.parametrize(("shape", "nhwc"), [((2, 3, 5, 6), False), ((2, 3, 5, 6), True), ((2, 5, 6, 3), True)])
def test_the_check_takes_the_users_input(tmp_path, shape, nhwc):
    g = Graph()
    path = g.save(tmp_path, g.Sqrt(g.Sub(g.input("n", 3, "h", "w"), 2.0)))
    assert "--input" in refusal(path)
    np.save(tmp_path / "x.npy", np.full(shape, 6.0))
    (check,) = tercel.convert(path, tmp_path / "out.tflite", input_file=tmp_path / "x.npy", nhwc=nhwc).checks
    assert (check.batch, check.input_shapes) == (2, [(2, 3, 5, 6)])


def test_an_output_near_zero_is_no_measure_of_its_error(tmp_path):
    g = Graph()
    x = g.input(1, 99)
    path = g.save(tmp_path, g.Sub(g.Mul(g.Div(x, 3.0), 3.0), x))
    assert 0 < tercel.convert(path, tmp_path / "out.tflite").max_error < 1e-6


def test_an_old_opset(tmp_path):
    assert "opset 11 or later" in refusal(small(tmp_path, opset=10))


@pytest.mark.parametrize("shapes", [[(4, 4)], [(1, 3, 5, 4)], [(0, 3, 4, 4)], {"other": (3, 4, 4)}, [(3, 4, 4)] * 2])
def test_shapes_that_do_not_fit(tmp_path, shapes):
    assert re.search("'x'|inputs are x", refusal(small(tmp_path), shapes=shapes))


def test_damaged_files_are_refused_or_converted(tmp_path):
    path = small(tmp_path)
    content, random = path.read_bytes(), np.random.default_rng(0)
    for damaged in (b"", b"not a model", content[:100], content[:-8]):
        path.write_bytes(damaged)
        assert str(path) in refusal(path)
    for position in range(len(content)):
        path.write_bytes(content[:position] + random.bytes(1) + content[position + 1 :])
        try:
            assert tercel.convert(path, tmp_path / "out.tflite").relative_error <= 1e-3
        except tercel.TercelError as error:
            assert str(error)


def test_weight_files_must_be_whole_and_beside_the_model(tmp_path):
    path, weights = small(tmp_path, **EXTERNAL), tmp_path / "weights.data"
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.data"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/model.onnx").write_bytes(model.SerializeToString())
    assert "outside its folder" in refusal(tmp_path / "inner/model.onnx")
    weights.write_bytes(b"short")
    assert "weights" in refusal(path)
    weights.unlink()
    assert "not beside it: weights.data" in refusal(path)


@pytest.mark.parametrize("name", ["model.onnx", "weights.data"])
def test_no_input_is_overwritten(tmp_path, name):
    with pytest.raises(tercel.TercelError, match="it is an input"):
        tercel.convert(small(tmp_path, **EXTERNAL), tmp_path / name)


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_package_gets_its_command(tmp_path, monkeypatch, package):
    path = small(tmp_path)
    monkeypatch.setitem(sys.modules, package, None)
    assert "pip install onnx onnxruntime" in refusal(path)
