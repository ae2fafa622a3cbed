"""The benchmarks of other engines and of each optimization still run."""

import importlib.util
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from PIL import Image

from helpers.language_models import counting_model
from helpers.layers import convolution
from helpers.running import ROOT

pytestmark = pytest.mark.runtime("ai-edge-litert")
BENCHMARKS = ROOT / "benchmarks"
NAME = "a<b|c"
PEERS = {"ncnn": "ncnn", "OpenVINO": "openvino"}  # and the module of each


def run(folder, script, *arguments):
    convolution((1, 24, 24, 32), 32, activation="RELU").save(folder / f"{NAME}.tflite")
    command = [sys.executable, BENCHMARKS / script, f"{NAME}.tflite", "--seconds", "0.01", "--json", "out", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    assert r"| a<b\|c |" in done.stdout
    return json.loads((folder / "out").read_text())["models"][NAME]


def assert_ran(result):
    assert result["problem"] == ""
    assert result["speed"]["median_ms"] > 0
    assert result["error"]["largest"] < 1e-4


@pytest.mark.parametrize("engine", PEERS)
def test_a_peer_runs_and_is_right(engine, tmp_path):
    if not importlib.util.find_spec(PEERS[engine]):
        pytest.skip(f"needs pip install --no-deps {PEERS[engine]}")
    assert_ran(run(tmp_path, "peers.py")[engine])


def test_stock_and_tercel_run_where_the_peers_cannot(tmp_path, monkeypatch):
    for module in PEERS.values():
        (tmp_path / f"{module}.py").write_text(f"raise ImportError('{module} is broken')")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *map(os.path.abspath, sys.path)]))
    results = run(tmp_path, "peers.py", "--svg", "chart.svg", "--option", "disable-tflite-runtime-fallback=1")
    assert list(results) == ["stock", "tercel", *PEERS]
    assert_ran(results["stock"])
    assert_ran(results["tercel"])
    assert results["stock"]["speed"]["speedup"] == 1
    for engine, module in PEERS.items():
        assert (results[engine]["speed"], results[engine]["problem"]) == (None, f"{module} is broken")
    assert NAME in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()


def test_ablation_times_only_the_plans_that_change(tmp_path):
    results = run(tmp_path, "ablation.py", "--option", "winograd=f2")
    assert {"default", "winograd"} <= results.keys()
    assert not {"batch-norm", "folded-padding"} & results.keys()
    assert all(speed["median_ms"] > 0 for speed in results.values())


def test_a_language_model_is_timed_on_its_prompt_and_on_each_token(tmp_path):
    (tmp_path / "small.tflite").write_bytes(counting_model(40))
    command = [sys.executable, BENCHMARKS / "language.py", "small.tflite", "--seconds", "0.01", "--json", "out"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=300, check=True)
    engines = json.loads((tmp_path / "out").read_text())["engines"]
    assert list(engines) == ["stock, small", "tercel, small"]
    assert all(each["prompt_ms"] > 0 < each["token_ms"] < each["call_ms"] for each in engines.values())


def test_one_command_rewrites_the_tables_that_it_can(tmp_path):
    convolution((1, 8, 8, 8), 8).save(tmp_path / "small.tflite")
    markers = [
        "measured: speed.py @small\n--seconds 0.01 --threads 2",
        "measured on another-cpu: speed.py @small",
        "measured: speed.py @absent",
        "measured: startup.py @small --repeats 1",
    ]
    page = tmp_path / "page.md"
    page.write_text("".join(f"Text\n<!-- {each} -->\nold\n<!-- end -->\n" for each in markers))
    command = [sys.executable, BENCHMARKS / "tables.py", tmp_path, "--page", page]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (done.returncode, "no folder has absent" in done.stderr) == (1, True)
    parts = page.read_text().split("Text\n")[1:]
    assert ["\n| small | " in part for part in parts] == [True, False, False, True]
    assert ["\nold\n" in part for part in parts] == [False, True, True, False]
    assert "With 2 threads each" in parts[0]


def table_of(folder, script, *arguments):
    convolution((1, 8, 8, 3), 8).save(folder / "small.tflite")
    done = subprocess.run(
        [sys.executable, BENCHMARKS / script, *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return [cell.strip() for cell in done.stdout.splitlines()[2].split("|")[1:-1]]


def test_a_stream_of_sizes_is_timed(tmp_path):
    cells = table_of(tmp_path, "streams.py", "--stream", "small.tflite", "1,8..20,8,3", "20", "--seconds", "0.01")
    assert cells[:3] == ["small", "`1,8..20,8,3`", "20"]
    assert [float(cell.rstrip("x")) >= 0 for cell in cells[3:]] == [True, True]


def test_each_method_of_calibration_is_judged(tmp_path):
    Image.radial_gradient("L").save(tmp_path / "photo.png")
    name, *ratios = table_of(tmp_path, "fidelity.py", "small.tflite", "--photos", "photo.png")
    assert (name, [float(each) > 10 for each in ratios]) == ("small", [True] * 3)
