"""The machine and the installation."""

import os
import platform
from dataclasses import dataclass

import tercel
from tercel.backends.cpu_acc.kernels import instruction_sets
from tercel.backends.registry import BACKENDS
from tercel.errors import TercelError
from tercel.options import variable_of
from tercel.system_files import cpu_name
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
    opencl_device: str  # the one that GpuAcc would use, or why there is none


def _opencl_device() -> str:
    from tercel.backends.gpu_acc.device import open_device  # only here, since it starts the driver

    try:
        device = open_device(os.environ.get(variable_of("gpu-device"), "").strip())
    except TercelError as error:
        return f"none: {error}"
    return f"{device.name} ({device.version}{'' if device.is_gpu else '; not a GPU'})"


def info() -> Info:
    try:
        runtime = f"{load_runtime().name} {load_runtime().version}"
    except TercelError as error:
        runtime = str(error)
    return Info(
        version=tercel.__version__,
        cpu=cpu_name(),
        architecture=platform.machine(),
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        instruction_sets=list(instruction_sets()),
        backends={backend.name: backend.summary for backend in BACKENDS.values()},
        runtime=runtime,
        python=platform.python_version(),
        library=tercel.library_path(),
        opencl_device=_opencl_device(),
    )
