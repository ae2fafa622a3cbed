"""Adds the delegate to the options of TfLiteInterpreterCreate, which a script calls through ctypes or cffi."""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator
from typing import Any

from tercel.base.library import create_delegate, libc

_POINTER = ctypes.c_void_p


class _Place(ctypes.Structure):
    _fields_ = (("library", ctypes.c_char_p), ("rest", _POINTER * 3))


def _library_of(function: int) -> ctypes.CDLL:
    place = _Place()
    libc().dladdr(_POINTER(function), ctypes.byref(place))
    return ctypes.CDLL(os.fsdecode(place.library), os.RTLD_NOLOAD)


@contextlib.contextmanager
def options_with_tercel(create: int, given: int | None) -> Iterator[int]:
    """`create` is the address of TfLiteInterpreterCreate, and `given` that of the script's options, if it has any."""
    library = _library_of(create)

    def call(name: str, *pointers: int) -> int:
        kind = ctypes.CFUNCTYPE(_POINTER, *[_POINTER] * len(pointers))
        return kind((f"TfLiteInterpreterOptions{name}", library))(*pointers)

    delegate = create_delegate({})
    # An old library cannot copy options, so the script's own get the delegate.
    can_copy = hasattr(library, "TfLiteInterpreterOptionsCopy")
    options = call("Create") if not given else call("Copy", given) if can_copy else given
    try:
        call("AddDelegate", options, delegate)
        yield options
    finally:
        if options != given:
            call("Delete", options)


def for_ctypes(real: Any, record: Callable[[], None]) -> Any:
    """A function like the library's own, on which the script can set `argtypes`, `restype` and `errcheck`."""
    address = ctypes.cast(real, _POINTER).value or 0

    class Create(type(real)):  # type: ignore[misc]
        _flags_, _restype_ = real._flags_, real._restype_

        def __call__(self, model: Any, given: Any) -> Any:
            record()
            kind = self.argtypes[1] if self.argtypes else _POINTER
            with options_with_tercel(address, ctypes.cast(given, _POINTER).value) as options:
                is_pointer = issubclass(kind, _POINTER | ctypes._Pointer)
                return super().__call__(model, ctypes.cast(options, kind) if is_pointer else options)

    function = Create(address)
    function.__name__ = real.__name__
    return function
