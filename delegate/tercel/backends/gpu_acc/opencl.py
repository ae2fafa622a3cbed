"""The few OpenCL 1.2 calls that GpuAcc makes, through ctypes."""

from __future__ import annotations

import ctypes
import os
import weakref
from ctypes import c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from tercel.base.errors import TercelError, is_out_of_memory
from tercel.base.library import native

# The ICD loader, and then the drivers of Mali boards, which often come without one.
LIBRARIES = ("libOpenCL.so.1", "libOpenCL.so", "libmali.so.1", "libmali.so", "libMali.so", "libGLES_mali.so")

DEVICE_TYPE_GPU, DEVICE_TYPE_ALL = 4, 0xFFFFFFFF
DEVICE_TYPE, DEVICE_MAX_WORK_ITEM_SIZES, DEVICE_MAX_MEM_ALLOC_SIZE = 0x1000, 0x1005, 0x1010
DEVICE_GLOBAL_MEM_SIZE, DEVICE_NAME, DRIVER_VERSION = 0x101F, 0x102B, 0x102D
DEVICE_VERSION, DEVICE_EXTENSIONS = 0x102F, 0x1030
CONTEXT_PLATFORM = 0x1084
QUEUE_PROFILING_ENABLE = 2
MEM_READ_WRITE, MEM_READ_ONLY, MEM_COPY_HOST_PTR = 1, 4, 32
PROGRAM_BINARY_SIZES, PROGRAM_BINARIES, PROGRAM_BUILD_LOG = 0x1165, 0x1166, 0x1183
KERNEL_WORK_GROUP_SIZE = 0x11B0
PROFILING_START, PROFILING_END = 0x1282, 0x1283

_TYPES: dict[str, Any] = {"p": c_void_p, "u": c_uint32, "z": c_size_t, "q": c_uint64}
# Those named clCreate... return a handle, and write their status through one more pointer.
_PARAMETERS = {
    "clBuildProgram": "pupppp",
    "clCreateBuffer": "pqzp",
    "clCreateCommandQueue": "ppq",
    "clCreateContext": "puppp",
    "clCreateKernel": "pp",
    "clCreateProgramWithBinary": "pupppp",
    "clCreateProgramWithSource": "pupp",
    "clEnqueueNDRangeKernel": "ppupppupp",
    "clEnqueueReadBuffer": "ppuzzpupp",
    "clEnqueueWriteBuffer": "ppuzzpupp",
    "clFinish": "p",
    "clFlush": "p",
    "clGetDeviceIDs": "pqupp",
    "clGetDeviceInfo": "puzpp",
    "clGetEventProfilingInfo": "puzpp",
    "clGetKernelWorkGroupInfo": "ppuzpp",
    "clGetPlatformIDs": "upp",
    "clGetProgramBuildInfo": "ppuzpp",
    "clGetProgramInfo": "puzpp",
    "clReleaseCommandQueue": "p",
    "clReleaseContext": "p",
    "clReleaseEvent": "p",
    "clReleaseKernel": "p",
    "clReleaseMemObject": "p",
    "clReleaseProgram": "p",
    "clSetKernelArg": "puzp",
}
_OUT_OF_HOST_MEMORY = -6


class OpenClError(TercelError):
    """The driver is missing, or has refused something."""


def _check(name: str, status: int) -> None:
    if status:
        words = ctypes.CFUNCTYPE(c_char_p, c_int32)(("tercel_opencl_error", native()))(status)
        kind = MemoryError if status == _OUT_OF_HOST_MEMORY else OpenClError
        raise kind(f"{name} failed: {words.decode()} (OpenCL error {status})")


def _open_functions() -> dict[str, Any]:
    for file_name in LIBRARIES:
        try:
            library = ctypes.CDLL(file_name)
            functions = {name: library[name] for name in _PARAMETERS}
        except (OSError, AttributeError) as error:  # some builds of Mali's library have OpenGL alone
            if is_out_of_memory(error):
                raise
            continue
        for name, function in functions.items():
            creates = name.startswith("clCreate")
            function.argtypes = [_TYPES[letter] for letter in _PARAMETERS[name] + "p" * creates]
            function.restype = c_void_p if creates else c_int32
        return functions
    raise OpenClError(f"there is no OpenCL library (looked for {', '.join(LIBRARIES)})")


class Owned:
    """A handle that is released with this object. The driver may be gone at exit, and is broken in a forked child."""

    def __init__(self, driver: Driver, handle: int, release: str) -> None:
        self.handle = handle
        finalizer: Any = weakref.finalize(self, driver.release, release, handle)
        finalizer.atexit = False


class Driver:
    def __init__(self) -> None:
        self._functions = _open_functions()
        self.process = os.getpid()

    def address(self, name: str) -> int:
        return ctypes.cast(self._functions[name], c_void_p).value or 0

    def call(self, name: str, *args: object) -> None:
        _check(name, self._functions[name](*args))

    def create(self, name: str, release: str, *args: object) -> Owned:
        status = c_int32()
        handle = self._functions[name](*args, ctypes.byref(status))
        _check(name, status.value)
        return Owned(self, handle, release)

    def release(self, name: str, handle: int) -> None:
        if os.getpid() == self.process:
            self._functions[name](handle)

    def handles(self, name: str, *args: object) -> list[int]:
        """The platforms or devices. Drivers report an empty list as an error."""
        count = c_uint32()
        if self._functions[name](*args, 0, None, ctypes.byref(count)) or not count.value:
            return []
        found = (c_void_p * count.value)()
        self.call(name, *args, count, found, None)
        return list(found)

    def info(self, name: str, *args: object) -> bytes:
        size = c_size_t()
        self.call(name, *args, 0, None, ctypes.byref(size))
        value = ctypes.create_string_buffer(size.value)
        self.call(name, *args, size, value, None)
        return value.raw

    def text(self, name: str, *args: object) -> str:
        return self.info(name, *args).partition(b"\0")[0].decode(errors="replace").strip()

    def number(self, kind: Any, name: str, *args: object) -> int:
        value = kind()
        self.call(name, *args, ctypes.sizeof(value), ctypes.byref(value), None)
        return value.value
