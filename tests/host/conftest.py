import logging
import os
import subprocess
import sys
import textwrap

import pytest

from support import RUNTIME
from tercel.host import log, plugin


@pytest.fixture
def requests(monkeypatch):
    """The names of the requests that the native plugin makes of Python, apart from those that free something."""
    seen = []

    def recording(name, handler):
        return lambda request: seen.append(name) or handler(request)

    for name, handler in list(plugin._HANDLERS.items()):
        if name != "release":
            monkeypatch.setitem(plugin._HANDLERS, name, recording(name, handler))
    return seen


@pytest.fixture
def logged(caplog, monkeypatch):
    """A function that returns the level and text of each line logged, as in a process that has seen no model."""
    monkeypatch.setattr(log, "_warned_about", set())
    return lambda: [
        (logging.getLevelName(level), text) for name, level, text in caplog.record_tuples if name == "tercel"
    ]


@pytest.fixture
def run_script(tmp_path):
    """Runs Python in a new process that has `Interpreter` and `load_delegate`, and the model in model.tflite."""

    def run(source, network):
        network.save(tmp_path / "model.tflite")
        script = f"from {RUNTIME.Interpreter.__module__} import Interpreter, load_delegate\n{textwrap.dedent(source)}"
        folders = [os.path.abspath(folder) for folder in sys.path]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
        command = [sys.executable, "-c", script]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result

    return run
