"""Reads FlexBuffers, in which custom operators keep their options. The flatbuffers package is slow to import."""

from __future__ import annotations

import struct
from typing import Any

# The format's numbers for types.
_NULL, _INT, _UINT, _FLOAT, _KEY, _STRING, _INDIRECT_INT, _INDIRECT_UINT, _INDIRECT_FLOAT, _MAP, _VECTOR = range(11)
_VECTOR_OF_INT, _VECTOR_OF_KEY, _FIRST_FIXED_VECTOR, _BLOB, _BOOL, _VECTOR_OF_BOOL = 11, 14, 16, 25, 26, 36
_MOST_DEPTH = 16


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content = content
        # Offsets may point at the same vector again and again, so a small buffer could stand for a huge value.
        self._values_left = 4 * len(content)

    def value(self, at: int, width: int, packed_type: int, depth: int = 0) -> Any:
        """What a slot of `width` bytes holds or points back at."""
        kind, inner_width = packed_type >> 2, 1 << (packed_type & 3)
        self._values_left -= 1
        if self._values_left < 0 or depth > _MOST_DEPTH:
            raise ValueError("it has too many values")
        if kind in (_NULL, _INT, _UINT, _FLOAT, _BOOL):
            return self._scalar(at, width, kind)
        start = at - self._unsigned(at, width)
        if kind in (_INDIRECT_INT, _INDIRECT_UINT, _INDIRECT_FLOAT):
            return self._scalar(start, inner_width, kind - _INDIRECT_INT + _INT)
        if kind == _KEY:
            return self._bytes(start, self._content.index(0, start) - start).decode(errors="replace")
        if kind in (_STRING, _BLOB):
            text = self._bytes(start, self._unsigned(start - inner_width, inner_width))
            return text if kind == _BLOB else text.decode(errors="replace")
        items = self._items(start, inner_width, kind, depth + 1)
        if kind != _MAP:
            return items
        keys_slot, keys_width = start - 3 * inner_width, self._unsigned(start - 2 * inner_width, inner_width)
        keys = self._items(keys_slot - self._unsigned(keys_slot, inner_width), keys_width, _VECTOR_OF_KEY, depth + 1)
        return dict(zip(keys, items, strict=True))

    def _items(self, start: int, width: int, kind: int, depth: int) -> list[Any]:
        if _FIRST_FIXED_VECTOR <= kind < _BLOB:
            extra, item = divmod(kind - _FIRST_FIXED_VECTOR, 3)
            types = bytes([(_INT + item) << 2]) * (2 + extra)
        else:
            count = self._unsigned(start - width, width)
            self._bytes(start, count * width)
            if kind in (_MAP, _VECTOR):
                types = self._bytes(start + count * width, count)
            elif kind < _FIRST_FIXED_VECTOR or kind == _VECTOR_OF_BOOL:
                # The obsolete vector of strings is read as one of keys.
                item = _BOOL if kind == _VECTOR_OF_BOOL else min(kind - _VECTOR_OF_INT + _INT, _KEY)
                types = bytes([item << 2]) * count
            else:
                raise ValueError(f"{kind} is no type")
        return [self.value(start + at * width, width, packed, depth) for at, packed in enumerate(types)]

    def _scalar(self, at: int, width: int, kind: int) -> Any:
        if width not in (1, 2, 4, 8):
            raise ValueError(f"{width} is no width")
        if kind == _FLOAT:
            return struct.unpack("<d" if width == 8 else "<f", self._bytes(at, width))[0]
        number = int.from_bytes(self._bytes(at, width), "little", signed=kind == _INT)
        return None if kind == _NULL else bool(number) if kind == _BOOL else number

    def _unsigned(self, at: int, width: int) -> int:
        return self._scalar(at, width, _UINT)

    def _bytes(self, at: int, count: int) -> bytes:
        if count < 0 or not 0 <= at <= len(self._content) - count:
            raise ValueError("an offset leads outside it")
        return self._content[at : at + count]


def read_map(content: bytes) -> dict[str, Any] | None:
    """None unless the bytes hold a well-formed map. Vectors become lists."""
    try:
        root = _Reader(content).value(len(content) - 2 - content[-1], content[-1], content[-2])
    except (ValueError, IndexError, struct.error):
        return None
    return root if isinstance(root, dict) else None
