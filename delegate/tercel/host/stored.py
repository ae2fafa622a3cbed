"""The bytes of a subgraph's constants, which lie in the model's own memory and may change under an interpreter.

Packed weights are shared by digest, so a digest must be that of the bytes that were packed. It is taken when the
first subgraph that has them is compiled, and checked again after each use.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import mmap
from collections.abc import Iterable

from tercel.base.errors import ModelChangedError
from tercel.base.library import Digest, digest_at, libc
from tercel.base.rounding import round_up
from tercel.graph.constant import Array, array_at

# A fault maps the 64 KiB around it, so less would come back with the neighbours.
_LEAST_RELEASED_BYTES = 128 << 10
_LEAST_BYTES_IN_PARTS = 8 << 20
_MADV_POPULATE_READ = 22  # since Linux 5.14


def _changed(what: str) -> ModelChangedError:
    remedy = "replace a model's file with mv and not cp, and set weights before allocate_tensors"
    return ModelChangedError(f"the model has changed since its tensors were first allocated ({what}): {remedy}")


def _advise(begin: int, end: int, advice: int) -> bool:
    return libc().madvise(ctypes.c_void_p(begin), ctypes.c_size_t(end - begin), advice) == 0


class StoredBytes:
    """One constant's. Nothing is read until somebody asks."""

    def __init__(self, index: int, address: int, size_bytes: int, mappings: _Mappings) -> None:
        self.index = index
        self.address = address
        self.size_bytes = size_bytes
        self.known: Digest | None = None  # what they are taken to be
        self.is_unconfirmed = False  # they have been read since they were last digested
        self._mappings = mappings

    @property
    def is_read_in_parts(self) -> bool:
        end = self.address + self.size_bytes
        return self.size_bytes >= _LEAST_BYTES_IN_PARTS and self._mappings.is_shared(self.address, end)

    def view(self, shape: tuple[int, ...], dtype: str) -> Array:
        self.is_unconfirmed = True
        return array_at(self.address, shape, dtype)

    def start(self) -> bytes:
        return ctypes.string_at(self.address, min(self.size_bytes, 64))

    def digest(self) -> Digest:
        self.known = self.known or digest_at(self.address, self.size_bytes, self.is_read_in_parts)
        return self.known

    def confirm(self) -> None:
        now = digest_at(self.address, self.size_bytes, self.is_read_in_parts)
        if now != (self.known or now):
            raise _changed(f"tensor {self.index} has other values")
        self.known, self.is_unconfirmed = now, False

    def release(self) -> None:
        """Lets go of the file's pages, so that the process does not hold the weights twice. They can be read again."""
        end = self.address + self.size_bytes
        if self.size_bytes >= _LEAST_RELEASED_BYTES and self._mappings.is_shared(self.address, end):
            _advise(round_up(self.address, mmap.PAGESIZE), end - end % mmap.PAGESIZE, mmap.MADV_DONTNEED)


class _Mappings:
    @functools.cached_property
    def _shared_ranges(self) -> list[list[int]]:
        try:
            with open("/proc/self/maps", "rb") as file:
                entries = [line.split(maxsplit=2) for line in file if b" r--s " in line]
        except OSError:
            return []
        return [[int(each, 16) for each in span.split(b"-")] for span, access, _ in entries if access == b"r--s"]

    def is_shared(self, begin: int, end: int) -> bool:
        """Only a shared mapping is sure to get its contents back. A model given as bytes would turn to zeros."""
        return any(low <= begin and end <= high for low, high in self._shared_ranges)


class StoredConstants:
    """It holds for as long as the model does."""

    def __init__(self, of_model: dict[tuple[int, int], Digest]) -> None:
        """`of_model` has the digests that any subgraph of the interpreter has taken, by address and size."""
        self._of_model = of_model
        self.by_index: dict[int, StoredBytes] = {}
        self._mappings = _Mappings()
        self._of_claim: set[int] = set()
        self._to_digest: list[StoredBytes] | None = None
        self._is_expected = False
        self._end = 0

    def add(self, index: int, address: int, size_bytes: int) -> StoredBytes:
        if index not in self.by_index:  # a subgraph is read once for each call of it
            self.by_index[index] = StoredBytes(index, address, size_bytes, self._mappings)
        self._end = max(self._end, address + size_bytes) if size_bytes else self._end
        return self.by_index[index]

    def end_claim(self, packed: Iterable[int]) -> None:
        """`packed` are the tensors that the plans will hold in some form."""
        self._of_claim = {index for index, each in self.by_index.items() if each.is_unconfirmed or each.known}
        self._to_digest = [self.by_index[index] for index in packed if index in self.by_index]

    def expect(self, digests: dict[int, Digest]) -> None:
        """For a subgraph whose saved plans may have run already."""
        for index, digest in digests.items():
            self.by_index[index].known = digest
        self._is_expected = True
        self.end_compiling()

    def check_length(self) -> None:
        """Reading past the end of a mapped file would end the process."""
        last_page = (self._end - 1) // mmap.PAGESIZE * mmap.PAGESIZE
        if self._end and not _advise(last_page, self._end, _MADV_POPULATE_READ) and ctypes.get_errno() == errno.EFAULT:
            raise _changed("its file is shorter")

    def begin_compiling(self) -> None:
        """A partition that is compiled much later than the first must still be of the same model."""
        self.check_length()
        if self._to_digest is not None:
            for each in () if self._is_expected else self.by_index.values():
                each.known, each.is_unconfirmed = None, False  # a script may have set them since the claim
            for each in self._to_digest:
                place = each.address, each.size_bytes
                each.known = each.known or self._of_model.get(place)  # signatures share their weights
                self._of_model[place] = each.digest()
            self._to_digest = None

    def end_compiling(self) -> None:
        """Packing has confirmed the weights. This is for the rest, such as axes and scalars."""
        for each in [each for each in self.by_index.values() if each.is_unconfirmed]:
            each.is_unconfirmed = False
            each.confirm()

    def digests(self) -> list[tuple[int, bool, Digest]]:
        """For each that has been read: its index, whether the claim depends on it, and its digest."""
        read = (each for index, each in self.by_index.items() if each.known or index in self._of_claim)
        return [(each.index, each.index in self._of_claim, each.digest()) for each in read]
