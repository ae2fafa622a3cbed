"""Builds the programs in kernels/, once in a process, and keeps their binaries on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from tercel.backends.gpu_acc import opencl as cl
from tercel.backends.gpu_acc.device import Device, pointers
from tercel.backends.gpu_acc.opencl import OpenClError, Owned
from tercel.base.errors import TercelError
from tercel.base.files import write_atomically
from tercel.base.user_cache import user_cache_folder

KERNELS = Path(__file__).parent / "kernels"
_DIGEST_BYTES = 32
_MOST_LOG_CHARACTERS = 500

_lock = threading.Lock()
_programs: dict[tuple[Device, str, str], Owned | str] = {}  # or why it does not build


@functools.cache
def _source(name: str) -> bytes:
    return (KERNELS / "common.cl").read_bytes() + b"\n#line 1\n" + (KERNELS / f"{name}.cl").read_bytes()


def build_options(defines: Mapping[str, int]) -> str:
    return " ".join(["-cl-std=CL1.2", *(f"-D{name}={value:d}" for name, value in sorted(defines.items()))])


def _cache_file(device: Device, source: bytes, options: str) -> Path | None:
    """None if there is no place for it."""
    folder = user_cache_folder("opencl")
    key = sha256(repr((source, options, device.name, device.version, device.driver_version)).encode()).hexdigest()
    return Path(folder, key) if folder else None


def _seal(path: Path, binary: bytes) -> bytes:
    """A driver may crash on a damaged binary, so it never sees one."""
    return sha256(path.name.encode() + binary).digest()


def _build(device: Device, program: Owned, options: str) -> None:
    device.driver.call("clBuildProgram", program.handle, 1, pointers([device.handle]), options.encode(), None, None)


def _load(device: Device, path: Path, options: str) -> Owned | None:
    with contextlib.suppress(OSError, OpenClError):
        content = path.read_bytes() if path.is_file() else b""
        seal, binary = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if seal == _seal(path, binary):
            size, start = ctypes.c_size_t(len(binary)), ctypes.c_char_p(binary)
            args = (1, pointers([device.handle]), ctypes.byref(size), ctypes.byref(start), None)
            program = device.create("clCreateProgramWithBinary", "clReleaseProgram", *args)
            _build(device, program, options)
            return program
    return None


def _store(device: Device, program: Owned, path: Path) -> None:
    with contextlib.suppress(OSError, TercelError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if size := device.driver.number(ctypes.c_size_t, "clGetProgramInfo", program.handle, cl.PROGRAM_BINARY_SIZES):
            binary = ctypes.create_string_buffer(size)
            places = pointers([ctypes.addressof(binary)])
            args = (program.handle, cl.PROGRAM_BINARIES, ctypes.sizeof(places), places, None)
            device.driver.call("clGetProgramInfo", *args)
            write_atomically(path, _seal(path, binary.raw) + binary.raw)


def _make(device: Device, name: str, options: str) -> Owned | str:
    source = _source(name)
    path = _cache_file(device, source, options)
    if path and (loaded := _load(device, path, options)):
        return loaded
    text = ctypes.byref(ctypes.c_char_p(source))
    program = device.create("clCreateProgramWithSource", "clReleaseProgram", 1, text, None)
    try:
        _build(device, program, options)
    except OpenClError as error:
        log = device.driver.text("clGetProgramBuildInfo", program.handle, device.handle, cl.PROGRAM_BUILD_LOG)
        return f"{name}.cl does not build for {device.name}: {' '.join(log.split())[:_MOST_LOG_CHARACTERS] or error}"
    if path:
        _store(device, program, path)
    return program


def new_kernel(device: Device, program: str, name: str, options: str) -> Owned:
    """A kernel holds its arguments, so each launch of each plan has its own."""
    key = device, program, options
    with _lock:
        if key not in _programs:
            _programs[key] = _make(device, program, options)
        built = _programs[key]
        if isinstance(built, str):
            raise OpenClError(built)
        return device.driver.create("clCreateKernel", "clReleaseKernel", built.handle, name.encode())
