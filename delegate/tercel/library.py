"""Finds the native library and opens its C interface."""

import ctypes
import functools
from pathlib import Path

import tercel
from tercel.errors import TercelError

_FILE_NAME = "libtercel.so"


@functools.cache
def library_path() -> str:
    """The path to give to `load_delegate`."""
    # An editable install spreads the package over two folders.
    for folder in tercel.__path__:
        path = Path(folder, _FILE_NAME).absolute()
        if path.is_file():
            return str(path)
    raise TercelError(f"{_FILE_NAME} is missing from {tercel.__path__[0]}: build it with `pip install .` in a clone")


@functools.cache
def native() -> ctypes.CDLL:
    """The library's own C interface, declared in native/runtime/c_api.cc."""
    return ctypes.CDLL(library_path())
