"""The machine and the installation."""

import contextlib
import os
import platform
from dataclasses import dataclass
from pathlib import Path

import tercel
from tercel.backends.cpu_acc.kernels import instruction_sets
from tercel.backends.registry import BACKENDS
from tercel.errors import TercelError
from tercel.tools.runtime import load_runtime


@dataclass(frozen=True)
class Info:
    version: str
    cpu: str
    architecture: str
    cores: int  # that this process may use
    instruction_sets: list[str]  # best first
    backends: dict[str, str]  # a summary by name
    runtime: str  # with its version, or why there is none
    python: str
    library: str


def info() -> Info:
    try:
        runtime = f"{load_runtime().name} {load_runtime().version}"
    except TercelError as error:
        runtime = str(error)
    return Info(
        version=tercel.__version__,
        cpu=_cpu_name(),
        architecture=platform.machine(),
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        instruction_sets=list(instruction_sets()),
        backends={backend.name: backend.summary for backend in BACKENDS.values()},
        runtime=runtime,
        python=platform.python_version(),
        library=tercel.library_path(),
    )


def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text(errors="replace").splitlines())
        entries = {key.strip(): value.strip() for key, _, value in lines}
        # Arm kernels name the board, not the processor.
        for key in ("model name", "Model", "Hardware"):
            if entries.get(key):
                return entries[key]
    return platform.processor() or platform.machine()
