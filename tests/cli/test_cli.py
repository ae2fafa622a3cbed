"""The command, run as a user runs it."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import tercel
from helpers.running import RUNTIME
from tercel.console.output import print_json

COMMAND = [sys.executable, "-m", "tercel"]
QUICK = ["--seconds", "0.01"]
HOSTILE_NAME = "[red]y[/blue]\x1b[2J\n"


def run(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=300, check=False)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = tercel.Network()
    net.output(net.op("MUL", net.input((1, 4)), [1.0, 2.0, 3.0, np.nan], name=HOSTILE_NAME))
    net.save("[b]good.tflite")
    (tmp_path / "cut.tflite").write_bytes(net.to_bytes()[:200])
    (tmp_path / "empty.tflite").touch()
    (tmp_path / "text.tflite").write_text("not a model at all")
    net.output(net.op("Unheard", net.input((1,)), shape=(1,), custom_options=b""))
    net.save("custom.tflite")


def test_version_and_info():
    assert run("--version").stdout == f"tercel {tercel.__version__}\n"
    info = json.loads(run("info", "--json").stdout)
    assert info["library"] == tercel.library_path()
    assert {"CpuAcc", "CpuRef"} <= set(info["backends"])
    assert info["library"] in run("info").stdout


def test_help_imports_no_command():
    script = (
        "import sys; from tercel.cli.arguments import parse_arguments; parse_arguments(['info']); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "tercel.commands.quantize.flags" in modules
    assert not [name for name in modules if name in ("numpy", "rich") or name.endswith((".function", ".terminal"))]


def test_compare_needs_no_model():
    done = run("compare", "--json", *QUICK)
    assert (done.returncode, done.stderr) == (0, "")
    models = json.loads(done.stdout)["models"]
    assert [model["model"] for model in models] == ["ResNet-18", "MobileNetV2"]
    assert all(model["agrees"] and model["claimed"] == model["operators"] > 30 for model in models)


def test_compare_prints_names_as_text_and_goes_on_after_an_error():
    np.save("x.npy", np.ones(4))
    done = run(
        "compare", "[b]good.tflite", "cut.tflite", *QUICK, "[b]good.tflite", "--input", "x.npy", "--threads", "2"
    )
    assert (done.returncode, done.stderr) == (2, "tercel: cut.tflite is truncated or damaged\n")
    assert done.stdout.count("[b]good.tflite: 1 of 1 operator claimed, 2 threads") == 2
    assert r"[red]y[/blue]\x1b[2J\n" in done.stdout
    assert "\x1b" not in done.stdout


def test_json_has_no_nan(capsys):
    print_json({"values": (np.nan, -np.inf, 1.5)})
    assert json.loads(capsys.readouterr().out) == {"values": [None, None, 1.5]}


def test_explain_takes_options_and_keeps_the_log_off_stdout():
    arguments = ["explain", "[b]good.tflite", "--option", "Backends = cpuref", "--option", "logging_severity=debug"]
    (operator,) = json.loads(run(*arguments, "--json").stdout)["subgraphs"][0]["operators"]
    assert (operator["op"], operator["backend"]) == ("MUL", "CpuRef")
    assert run(*arguments).stdout.splitlines()[1].split()[:4] == ["0", "MUL", "1x4", "CpuRef"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "compare, explain, "),
        (["explain"], "MODEL"),
        (["compare", "--threads", "0"], "from 1 to"),
        (["compare", "--seconds", "nan"], "positive"),
        (["compare", "--option", "isa"], "KEY=VALUE"),
        (["compare", "--option", "speed=11"], "number-of-threads"),
        (["compare", "--fast"], "--fast"),
        (["compare", "missing\n.tflite"], "No such file"),
        (["compare", "."], "directory"),
        (["explain", "empty.tflite"], "is empty"),
        (["explain", "text.tflite"], "not a TensorFlow Lite model"),
        (["explain", "custom.tflite"], "stock TFLite cannot prepare custom.tflite"),
        (["compare", "[b]good.tflite", "--input", "text.tflite"], "not a .npy file"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    done = run(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert done.stderr.count("tercel: ") == 1


def test_a_closed_pipe_gets_one_line():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "info"], stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "tercel: the output pipe was closed\n")


def test_an_interrupt_gets_one_line():
    with subprocess.Popen(
        [*COMMAND, "compare", "empty.tflite", "[b]good.tflite", "--seconds", "60"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        assert "empty" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("tercel: interrupted\n", 130)


def test_a_crash_gets_one_line():
    script = (
        "import os, sys; from tercel.cli.process import supervise;"
        "from tercel.console.status import note_activity;"
        "sys.exit(supervise(lambda: note_activity('loading') or os.kill(os.getpid(), 9)))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 3
    assert done.stderr.startswith("tercel: crashed while loading: Killed")


@pytest.mark.parametrize("words", [["compare", *QUICK], ["explain"], ["profile"], ["precision"], ["compile", "-oplan"]])
def test_a_command_says_which_runtime_it_used(words):
    name = f"{RUNTIME.name} {RUNTIME.version}"
    assert f"\nRuntime: {name}\n" in run(*words, "[b]good.tflite", "--runtime", RUNTIME.name.replace("-", "_")).stdout
    assert json.loads(run(*words, "[b]good.tflite", "--json").stdout)["runtime"] == name


@pytest.mark.runtime("ai-edge-litert")
def test_a_runtime_is_chosen_among_two(tmp_path, monkeypatch):
    (other := tmp_path / "tflite_runtime").mkdir()
    (other / "__init__.py").write_text("__version__ = '9'")
    (other / "interpreter.py").write_text("from ai_edge_litert.interpreter import *")
    assert "(--runtime chooses tflite-runtime" in run("explain", "[b]good.tflite").stdout
    assert "Runtime: tflite-runtime 9\n" in run("explain", "[b]good.tflite", "--runtime", "tflite-runtime").stdout
    (other / "__init__.py").write_text("import missing")
    for name, message in (("tflite-runtime", "pip install tflite-runtime"), ("onnx", "invalid choice")):
        done = run("explain", "[b]good.tflite", "--runtime", name)
        assert (done.returncode, done.stderr.count("\n"), message in done.stderr) == (2, 1, True)
