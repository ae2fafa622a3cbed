"""Finds the native library and opens its C interface."""

import ctypes
import functools
import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tercel.base.errors import TercelError

Digest = tuple[int, int]  # the low and the high word of native/base/digest.h, signed


def built_file(name: str) -> str:
    """The path of a file that the build puts in the package."""
    # An editable install spreads the package over two folders.
    folders = sys.modules["tercel"].__path__
    for folder in folders:
        path = os.path.abspath(os.path.join(folder, name))
        if os.path.isfile(path):
            return path
    raise TercelError(f"{name} is missing from {folders[0]}: build it with `pip install .` in a clone")


@functools.cache
def library_path() -> str:
    """The path to give to `load_delegate`."""
    return built_file("libtercel.so")


@functools.cache
def native() -> ctypes.CDLL:
    """The functions that the native code marks with TERCEL_EXPORT."""
    return ctypes.CDLL(library_path())


def native_table(name: str) -> Any:
    """One of those that native/python/exports.cc publishes as JSON."""
    return json.loads(ctypes.CFUNCTYPE(ctypes.c_char_p)((f"tercel_describe_{name}", native()))())


@functools.cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


class _DigestWords(ctypes.Structure):
    _fields_ = (("low", ctypes.c_int64), ("high", ctypes.c_int64))


@functools.cache
def _digest_function() -> Callable[[int, int, bool], _DigestWords]:
    return ctypes.CFUNCTYPE(_DigestWords, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_bool)(("tercel_digest", native()))


def digest_at(address: int, size_bytes: int, releases: bool = False) -> Digest:
    words = _digest_function()(address, size_bytes, releases)
    return words.low, words.high


def build_digest(architecture: str = "") -> Digest:
    """Tells builds apart. By default it is that of this library, and else that of its twin for another machine."""
    words = ctypes.CFUNCTYPE(_DigestWords, ctypes.c_char_p)(("tercel_build_digest", native()))(architecture.encode())
    return words.low, words.high


def create_delegate(options: Mapping[str, object]) -> int:
    """The address of a TfLiteDelegate, which is never freed. It is for a host that has no `load_delegate`."""
    errors: list[bytes] = []
    texts = ([os.fsencode(str(each)) for each in side] for side in (options.keys(), options.values()))
    keys, values = ((ctypes.c_char_p * len(options))(*each) for each in texts)
    report = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
    kind = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, report)
    delegate = kind(("tflite_plugin_create_delegate", native()))(keys, values, len(options), report(errors.append))
    if not delegate:
        raise TercelError(errors[0].decode(errors="replace").removeprefix("tercel: "))
    return delegate
