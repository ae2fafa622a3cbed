"""What native/opencl/commands.cc reads. Every member has the size of a pointer."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from tercel.backends.gpu_acc import opencl as cl
from tercel.backends.gpu_acc.buffers import DeviceBuffer
from tercel.backends.gpu_acc.device import Device
from tercel.backends.gpu_acc.programs import new_kernel
from tercel.base.rounding import round_up

UPLOAD, DOWNLOAD, LAUNCH, WAIT = range(4)
COMMAND = np.dtype(
    [
        *((name, np.uintp) for name in ("kind", "position", "queue", "name", "object", "size_bytes")),
        ("global", np.uintp, 3),
        ("local", np.uintp, 3),
        ("event", np.uintp),
    ]
)
_FUNCTIONS = (
    "clEnqueueWriteBuffer",
    "clEnqueueReadBuffer",
    "clEnqueueNDRangeKernel",
    "clFinish",
    "clFlush",
    "clGetEventProfilingInfo",
    "clReleaseEvent",
)

Argument = DeviceBuffer | int | float | None
Extents = tuple[int, ...]  # always three


class Queue:
    def __init__(self, device: Device, is_timed: bool) -> None:
        self._owned = device.new_queue(is_timed)
        functions = map(device.driver.address, _FUNCTIONS)
        self._words = np.array([*functions, self._owned.handle, device.driver.process, is_timed], np.uintp)
        self.address = self._words.ctypes.data


def _value_of(argument: Argument) -> ctypes.c_void_p | ctypes.c_float | ctypes.c_int32:
    if argument is None or isinstance(argument, DeviceBuffer):
        return ctypes.c_void_p(argument.handle if argument else None)
    if isinstance(argument, float | np.floating):
        return ctypes.c_float(argument)
    if not -(1 << 31) <= argument < 1 << 31:
        raise cl.OpenClError(f"{argument} is too large for a kernel's argument")
    return ctypes.c_int32(argument)


class Launch:
    """One kernel with its arguments."""

    def __init__(
        self, device: Device, program: str, name: str, options: str, size: Sequence[int], args: Sequence[Argument]
    ) -> None:
        self.device = device
        self.kernel = new_kernel(device, program, name, options)
        self.size: Extents = (*map(int, size), 1, 1, 1)[:3]
        self.args = list(args)
        self._name = f"{program}.{name}"
        self._options = options
        query = ("clGetKernelWorkGroupInfo", self.kernel.handle, device.handle, cl.KERNEL_WORK_GROUP_SIZE)
        self.most_items = device.driver.number(ctypes.c_size_t, *query)

    def bind(self) -> None:
        """Sets the arguments, once the buffers have their memory."""
        for position, value in enumerate(map(_value_of, self.args)):
            args = (self.kernel.handle, position, ctypes.sizeof(value), ctypes.byref(value))
            self.device.driver.call("clSetKernelArg", *args)

    def rounded_size(self, group: Extents) -> Extents:
        return tuple(map(round_up, self.size, group))

    def description(self) -> str:
        """Tuning files hold this text. Launches that agree in it do the same work, on whatever values."""
        numbers = ",".join(str(each) for each in self.args if isinstance(each, int | np.integer))
        return " ".join([self._name, "x".join(map(str, self.size)), f"({numbers})", *self._options.split()[1:]])
