"""Buffers, references into them, and their places in the arena."""

from __future__ import annotations

import bisect
import functools
import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tercel.base.rounding import round_up
from tercel.base.symbols import hint, is_symbol, larger
from tercel.base.tuples import NamedTuple

NULL_SLOT, ARENA_SLOT, TABLE_SLOT, FIRST_BAND_SLOT = range(4)
BAND_SLOTS = 16
FIRST_INPUT_SLOT = FIRST_BAND_SLOT + BAND_SLOTS
OFFSET_BITS = 40
ALIGNMENT = 64
_ENDLESS = 1 << 62


@dataclass(eq=False, repr=False)
class Buffer:
    """Memory that steps use, and the span of those steps."""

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
        return (self.buffer.slot << OFFSET_BITS) + (self.buffer.offset + self.offset)


NULL = Ref(Buffer(0, NULL_SLOT))


def _release(gaps: list[tuple[int, int]], offset: int, end: int) -> None:
    first = last = bisect.bisect(gaps, (offset, end))
    if first and gaps[first - 1][1] == offset:
        first -= 1
        offset = gaps[first][0]
    if gaps[last][0] == end:
        end = gaps[last][1]
        last += 1
    gaps[first:last] = [(offset, end)]


def _keep_order(buffers: Sequence[Buffer]) -> int:
    """Makes the places hold for any sizes: each buffer begins where the highest of those beneath it ends."""
    beneath: defaultdict[Buffer, list[Buffer]] = defaultdict(list)
    live: list[Buffer] = []
    for buffer in buffers:
        live = [each for each in live if each.last_step >= buffer.first_step]
        position = bisect.bisect(live, buffer.offset, key=lambda each: each.offset)
        beneath[buffer] += live[max(position - 1, 0) : position]
        for above in live[position : position + 1]:
            beneath[above].append(buffer)
        live.insert(position, buffer)
    ends: dict[Buffer, int] = {}
    for buffer in sorted(buffers, key=lambda each: each.offset):
        lower = [ends[each] for each in beneath[buffer]]
        buffer.offset = functools.reduce(larger, lower) if lower else 0
        ends[buffer] = buffer.offset + round_up(buffer.size_bytes, ALIGNMENT)
    return functools.reduce(larger, ends.values())


def place_in_arena(buffers: Iterable[Buffer]) -> int:
    """Gives each buffer the lowest offset that is free while it lives, and returns the arena's size.

    The lowest free place is usually the one just released, which is still in cache.
    """
    live: list[tuple[int, int, int]] = []  # a heap of last step, offset and end
    gaps = [(0, _ENDLESS)]  # offset and end, in order, and none touching another
    arena_bytes = 0
    in_order = sorted(buffers, key=lambda buffer: buffer.first_step)
    in_order = [buffer for buffer in in_order if is_symbol(buffer.size_bytes) or buffer.size_bytes]
    for buffer in in_order:
        while live and live[0][0] < buffer.first_step:
            _release(gaps, *heapq.heappop(live)[1:])
        size_bytes = round_up(hint(buffer.size_bytes) or 1, ALIGNMENT)
        position = next(position for position, (offset, end) in enumerate(gaps) if end - offset >= size_bytes)
        buffer.offset, gap_end = gaps[position]
        end = buffer.offset + size_bytes
        gaps[position : position + 1] = [(end, gap_end)] if end < gap_end else []
        heapq.heappush(live, (buffer.last_step, buffer.offset, end))
        arena_bytes = max(arena_bytes, end)
    return _keep_order(in_order) if any(is_symbol(buffer.size_bytes) for buffer in in_order) else arena_bytes
