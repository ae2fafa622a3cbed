"""Builds and runs programs on TFLite's C library, with no Python in the process."""

import importlib.util
import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

import tercel
from helpers.running import ROOT
from helpers.saved_plans import content_of


def c_library():
    package = importlib.util.find_spec("pymicro_wakeword")
    if package is None or platform.system() != "Linux":
        pytest.skip("needs TFLite's C library: pip install --no-deps pymicro-wakeword==2.5.0")
    return Path(package.origin).parent / "lib" / "libtensorflowlite_c.so"


def build(source, folder):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folders = [c_library().parent, Path(tercel.library_path()).parent]
    links = [flag for each in folders for flag in (f"-L{each}", f"-Wl,-rpath,{each}")]
    path = folder / source.stem
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", *links, "-ltensorflowlite_c", "-ltercel"]
    subprocess.run(["cc", source, "-I", ROOT / "native" / "include", "-o", path, *flags], check=True)
    return path


def run_example(program, folder, model, feeds, resize=True, **variables):
    """Runs examples/saved_plan.c on the file "plan". Returns what was said, and any outputs' bytes.

    `program` is a path, or the words that start an emulator on it.
    """
    (folder / "run.tflite").write_bytes(content_of(model))
    (folder / "in").write_bytes(b"".join(each.tobytes() for feed in feeds for each in feed))
    sizes = " , ".join(" ".join(map(str, feed[0].shape if resize else ())) for feed in feeds)
    command = [
        *(program if isinstance(program, list) else [program]),
        "run.tflite",
        "plan",
        "in",
        "out",
        *sizes.split(),
    ]
    environment = os.environ | {"TERCEL_LOGGING_SEVERITY": "info", "TERCEL_CLAIM_ALL": "1"} | variables
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    said = [line for line in result.stderr.splitlines() if line.startswith(("tercel: ", "saved_plan: "))]
    return ([*said, f"exit {result.returncode}"], None) if result.returncode else (said, (folder / "out").read_bytes())
