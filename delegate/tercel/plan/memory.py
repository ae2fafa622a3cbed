"""Buffers, references into them, and their places in the arena."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from typing import NamedTuple

from tercel.records import dataclass

NULL_SLOT, ARENA_SLOT, TABLE_SLOT, FIRST_BAND_SLOT = range(4)
BAND_SLOTS = 16
FIRST_INPUT_SLOT = FIRST_BAND_SLOT + BAND_SLOTS
OFFSET_BITS = 40
ALIGNMENT = 64


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass(eq=False, slots=True)
class Buffer:
    size_bytes: int
    slot: int = ARENA_SLOT
    offset: int = 0
    first_step: int = -1
    last_step: int = -1


class Ref(NamedTuple):
    """A place in a buffer. It becomes a word of the plan once the buffer has been placed."""

    buffer: Buffer
    offset: int = 0

    def shifted(self, offset_bytes: int) -> Ref:
        return Ref(self.buffer, self.offset + offset_bytes)

    def word(self) -> int:
        return self.buffer.slot << OFFSET_BITS | self.buffer.offset + self.offset


NULL = Ref(Buffer(0, NULL_SLOT))


def place_in_arena(buffers: Iterable[Buffer]) -> int:
    """Gives each buffer the lowest offset that is free while it lives, and returns the arena's size.

    The lowest free place is usually the one just released, which is still in cache.
    """
    live: list[tuple[int, int, int]] = []  # offset, end, last step
    arena_bytes = 0
    for buffer in sorted(buffers, key=lambda buffer: buffer.first_step):
        live = [entry for entry in live if entry[2] >= buffer.first_step]
        size_bytes = round_up(buffer.size_bytes, ALIGNMENT)
        buffer.offset = 0
        for offset, end, _ in live:
            if offset - buffer.offset >= size_bytes:
                break
            buffer.offset = end
        bisect.insort(live, (buffer.offset, buffer.offset + size_bytes, buffer.last_step))
        arena_bytes = max(arena_bytes, buffer.offset + size_bytes)
    return arena_bytes
