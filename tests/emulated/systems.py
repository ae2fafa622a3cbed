"""The systems that `.ci/emulated` builds."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent.parent
SYSTEMS = TESTS.parent / "build" / "emulated"
EMULATORS = {"aarch64": "qemu-aarch64", "armv7l": "qemu-arm", "x86_64": "qemu-x86_64"}


def emulator(architecture, cpu):
    """The words that go before a program."""
    root, program = SYSTEMS / architecture, shutil.which(EMULATORS[architecture])
    if program is None or not (root / "site" / "tercel").is_dir():
        pytest.skip(f"needs qemu and an emulated {architecture} system, which .ci/emulated installs")
    return [program, "-cpu", cpu, "-L", root]


def python_on(architecture, cpu, *arguments):
    root = SYSTEMS / architecture
    environment = {"PYTHONHOME": str(root / "usr"), "PYTHONPATH": os.pathsep.join([str(root / "site"), str(TESTS)])}
    command = [*emulator(architecture, cpu), root / "usr/bin/python3.11", *arguments]
    environment["TERCEL_CACHE_DIR"] = "off"
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, f"stopped at {result.stdout.splitlines()[-1:]}:\n{result.stderr}"
    return result.stdout
