"""The machine and the installation."""

import os
import platform
from dataclasses import dataclass

from tercel.backends.plugins.discovery import Found, find_own, find_plugins
from tercel.backends.plugins.loading import start
from tercel.backends.registry import BACKENDS, ON_DEMAND
from tercel.backends.selection import read_options
from tercel.base.errors import TercelError
from tercel.base.library import library_path
from tercel.base.machine.cores import allowed_cores
from tercel.base.machine.system_files import cpu_name
from tercel.base.version import VERSION
from tercel.harness.runtime import describe_runtime
from tercel.options.table import variable_of
from tercel.options.values import Options
from tercel.plan.machine import instruction_sets


@dataclass(frozen=True)
class BackendInfo:
    name: str
    summary: str
    origin: str  # "built in", a package or a file
    unavailable: str | None  # why it cannot run


@dataclass(frozen=True)
class Info:
    version: str
    cpu: str
    architecture: str
    cores: int  # that this process may use
    instruction_sets: list[str]  # best first
    backends: dict[str, str]  # a summary by name, of those that can run
    runtime: str  # with its version, or why there is none
    python: str
    library: str
    opencl_device: str  # the one that GpuAcc would use, or why there is none
    all_backends: list[BackendInfo]
    notes: list[str]  # from the search for plug-ins


def _opencl_device() -> str:
    from tercel.backends.gpu_acc.device import open_device  # only here, since it starts the driver

    try:
        device = open_device(os.environ.get(variable_of("gpu-device"), "").strip())
    except TercelError as error:
        return f"none: {error}"
    return f"{device.name} ({device.version}{'' if device.is_gpu else '; not a GPU'})"


def _examine(found: Found, options: Options) -> BackendInfo:
    if found.backend is None:
        return BackendInfo(found.name, "", found.origin, found.fault)
    try:
        _, reason = start(found.backend, options, {}, os.environ)
    except TercelError as error:
        reason = str(error)
    return BackendInfo(found.name, str(found.backend.summary), found.origin, reason or None)


def _backends() -> tuple[list[BackendInfo], list[str]]:
    try:
        options, notes = read_options({"backends": "CpuAcc"}), []
    except TercelError as error:
        options, notes = Options(), [str(error)]
    plugins, more = find_plugins(options.dynamic_backends_path)
    own = filter(None, map(find_own, (*BACKENDS, *ON_DEMAND)))
    return [_examine(found, options) for found in (*own, *plugins)], notes + more


def info() -> Info:
    backends, notes = _backends()
    try:
        runtime = describe_runtime()
    except TercelError as error:
        runtime = str(error)
    return Info(
        version=VERSION,
        cpu=cpu_name(),
        architecture=platform.machine(),
        cores=len(allowed_cores()),
        instruction_sets=list(instruction_sets()),
        backends={backend.name: backend.summary for backend in backends if not backend.unavailable},
        runtime=runtime,
        python=platform.python_version(),
        library=library_path(),
        opencl_device=_opencl_device(),
        all_backends=backends,
        notes=notes,
    )
