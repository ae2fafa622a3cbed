"""Lets go of the model file's pages once their weights are packed, so that the process does not hold them twice."""

from __future__ import annotations

import ctypes
import functools
import mmap
from collections.abc import Callable

from tercel.plan.memory import round_up

# A fault maps the 64 KiB around it, so less would come back with the neighbours.
_LEAST_BYTES = 128 << 10


def _drop(begin: int, end: int) -> None:
    ctypes.CDLL(None).madvise(ctypes.c_void_p(begin), ctypes.c_size_t(end - begin), mmap.MADV_DONTNEED)


class ModelPages:
    """It holds for as long as the model does."""

    @functools.cached_property
    def _shared_ranges(self) -> list[list[int]]:
        """Only a shared mapping is sure to get its contents back. A model given as bytes would turn to zeros."""
        try:
            with open("/proc/self/maps", "rb") as file:
                entries = [line.split(maxsplit=2) for line in file if b" r--s " in line]
        except OSError:
            return []
        return [[int(each, 16) for each in span.split(b"-")] for span, access, _ in entries if access == b"r--s"]

    def releaser(self, address: int, size_bytes: int) -> Callable[[], None] | None:
        """What to call once these bytes have been read, if that is safe and worth it. They can still be read again."""
        end = address + size_bytes
        if size_bytes < _LEAST_BYTES or not any(low <= address and end <= high for low, high in self._shared_ranges):
            return None
        return functools.partial(_drop, round_up(address, mmap.PAGESIZE), end - end % mmap.PAGESIZE)
