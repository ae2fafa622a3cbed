"""Finds the native library and opens its C interface."""

import ctypes
import functools
import os

import tercel
from tercel.errors import TercelError

_FILE_NAME = "libtercel.so"


@functools.cache
def library_path() -> str:
    """The path to give to `load_delegate`."""
    # An editable install spreads the package over two folders.
    for folder in tercel.__path__:
        path = os.path.abspath(os.path.join(folder, _FILE_NAME))
        if os.path.isfile(path):
            return path
    raise TercelError(f"{_FILE_NAME} is missing from {tercel.__path__[0]}: build it with `pip install .` in a clone")


@functools.cache
def native() -> ctypes.CDLL:
    """The library's own C interface, declared in native/runtime/c_api.cc."""
    return ctypes.CDLL(library_path())
