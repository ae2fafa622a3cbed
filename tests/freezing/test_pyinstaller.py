"""A frozen application."""

import os
import subprocess
import sys

import pytest

from helpers.saved_plans import convolutions
from tercel.testing.lstm import Cell

APPLICATION = """
import sys
import tercel
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter, load_delegate

options = {"logging-severity": "info", "disable-tflite-runtime-fallback": True}
for model in sys.argv[1:]:
    interpreter = Interpreter(model, experimental_delegates=[load_delegate(tercel.library_path(), options)])
    interpreter.allocate_tensors()
    interpreter.invoke()
CompiledModel.from_file(sys.argv[1], environment=tercel.litert_environment(options))
print("tercel.compiler" in sys.modules)
"""


@pytest.mark.runtime("ai-edge-litert")
def test_it_finds_the_library_and_the_compiler_with_no_flag(tmp_path):
    pytest.importorskip("PyInstaller", reason="needs pip install pyinstaller")
    (tmp_path / "app.py").write_text(APPLICATION)
    convolutions().save(tmp_path / "a.tflite")
    Cell().network().save(tmp_path / "b.tflite")
    variables = os.environ | {"PYINSTALLER_CONFIG_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "PyInstaller", "app.py"], cwd=tmp_path, env=variables, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    for compiles in (True, False):
        command, variables = ["dist/app/app", "a.tflite", "b.tflite"], {"TERCEL_CACHE_DIR": "cache"}
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert (done.stdout, done.stderr.count("on CpuAcc")) == (f"{compiles}\n", 3), done.stderr
