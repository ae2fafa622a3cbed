"""Hands the delegate to LiteRT when that asks native/litert/accelerator.cc for one."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from tercel.base.library import built_file, native

_OK = 0


class Offer(NamedTuple):
    delegate: Callable[[], int]
    refuse: Callable[[str], None]  # tells the user why LiteRT does not get it


# For the next model that this thread compiles. LiteRT does not say which environment is asking.
offer: ContextVar[Offer | None] = ContextVar("offer", default=None)


class _Header(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint16) for name in ("size_bytes", "major", "minor", "reserved")]


class _RuntimeContext(ctypes.Structure):
    """The start of LiteRT's. Within a major version it only grows at the end."""

    _fields_ = (
        ("header", _Header),
        ("others", ctypes.c_void_p * 17),
        ("wrap_delegate", ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)),
    )


@ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5)  # type: ignore[untyped-decorator]
def _create_delegate(context: int, _environment: int, _accelerator: int, _options: int, wrapper: int) -> int:
    """With a null wrapper, LiteRT goes on without the accelerator."""
    ctypes.c_void_p.from_address(wrapper).value = None
    if (offered := offer.get()) is None:
        return _OK
    header, needed = _Header.from_address(context), ctypes.sizeof(_RuntimeContext)
    if header.major != 1 or header.size_bytes < needed:
        found = f"version {header.major}.{header.minor} with {header.size_bytes} bytes"
        offered.refuse(f"its interface for accelerators is {found}, and tercel needs version 1 with at least {needed}")
        return _OK
    destroy = native().tflite_plugin_destroy_delegate
    return _RuntimeContext.from_address(context).wrap_delegate(offered.delegate(), destroy, wrapper)


@functools.cache
def accelerator_folder() -> str:
    """An environment with this as its `runtime_path` has the accelerator, in place of one for the GPU."""
    path = built_file("litert/libLiteRtGpuAccelerator.so")
    ctypes.CDLL(path).tercel_connect_accelerator(_create_delegate)
    return os.path.dirname(path)
