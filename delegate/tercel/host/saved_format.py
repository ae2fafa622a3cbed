"""The file of a saved plan. docs/saved-plans.md gives its layout, and native/plugin/saved_file.h what each member is.

Only the native loader decides whether a file can be trusted. `read` is for one that it has accepted.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import struct
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tercel.graph.constant import Array
from tercel.library import native
from tercel.plan.memory import ALIGNMENT, round_up

MAGIC = b"TERCELPL"
FORMAT_VERSION = 1
# The magic, the version, a checksum up to the weights, the size, the build, the weights' offset and their checksum.
HEADER = struct.Struct("<8s6Q")
_CHECKED_FROM = 24
MAY_BE_LEFT_OUT, REQUIRED, WITHOUT_EFFECT = range(3)


class SavedPlan(NamedTuple):
    threads: int
    key: Sequence[Sequence[int]]
    refusal: str = ""
    words: Sequence[int] = ()
    table_refs: Sequence[int] = ()
    output_shapes: Sequence[Sequence[int]] = ()
    output_values: Sequence[Sequence[int]] = ()


class SavedPartition(NamedTuple):
    nodes: Sequence[int]
    leaving: Sequence[int]
    inputs: Sequence[int]
    value_inputs: Sequence[int]
    unread: Sequence[int]
    outputs: Sequence[int]
    early_outputs: Sequence[int]
    spent: Sequence[int]
    inner: Sequence[int]
    plans: list[SavedPlan]


class SavedMessage(NamedTuple):
    kind: int
    once: str
    text: str


class SavedSubgraph(NamedTuple):
    position: int
    graph_digest: int
    weights_digest: int
    stored_digest: int
    parameters: Sequence[bytes]
    dynamic: str
    nodes: Sequence[int]
    kept_nodes: Sequence[int]
    kept_tensors: Sequence[int]
    messages: Sequence[SavedMessage]
    partitions: list[SavedPartition]


class Spelling(NamedTuple):
    text: str
    note: str = ""


class SavedOption(NamedTuple):
    name: str
    kind: int
    spellings: Sequence[Spelling]


class Block(NamedTuple):
    offset: int
    size_bytes: int


class Index(NamedTuple):
    release: str
    instruction_set: str
    kernel_count: int
    is_automatic: int
    options: Sequence[SavedOption]
    blocks: Sequence[Block]
    subgraphs: Sequence[SavedSubgraph]


def _encode(value: Any) -> Iterator[int]:
    if isinstance(value, str | bytes):
        content = value.encode(errors="replace") if isinstance(value, str) else value
        yield len(content)
        yield from np.frombuffer(content + bytes(-len(content) % 8), np.int64).tolist()
        return
    if not hasattr(value, "_fields"):
        yield len(value)
    for item in value:
        if isinstance(item, int | np.integer):
            yield int(item)
        else:
            yield from _encode(item)


_members = functools.cache(typing.get_type_hints)


def _decode(kind: Any, words: Iterator[int]) -> Any:
    if kind is int:
        return next(words)
    if hasattr(kind, "_fields"):
        return kind(*[_decode(member, words) for member in _members(kind).values()])
    count = next(words)
    if kind not in (str, bytes):
        return [_decode(typing.get_args(kind)[0], words) for _ in range(count)]
    content = np.fromiter(words, np.int64, round_up(count, 8) // 8).tobytes()[:count]
    return content.decode(errors="replace") if kind is str else content


def _digest(content: Array) -> int:
    prototype = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p, ctypes.c_size_t)
    return prototype(("tercel_digest", native()))(content.ctypes.data, content.size)


def with_sizes(graph_digest: int, parameters: Sequence[bytes]) -> int:
    """The digest of a graph as a file has it. It vouches for how much of each node's parameters may be read."""
    return ctypes.c_int64(_digest(np.array([graph_digest, *map(len, parameters)], np.int64).view(np.uint8))).value


def seal(content: bytearray) -> None:
    """Sets the checksums."""
    *first, weights_offset, _ = HEADER.unpack_from(content)
    view = np.frombuffer(content, np.uint8)
    HEADER.pack_into(content, 0, *first, weights_offset, _digest(view[weights_offset:]))
    struct.pack_into("<Q", content, _CHECKED_FROM - 8, _digest(view[_CHECKED_FROM:weights_offset]))


def without_repeats(weights: Mapping[int, Array]) -> tuple[list[Array], dict[int, int]]:
    """The distinct blocks, and the number among them for each key."""
    blocks: list[Array] = []
    numbers, first = {}, dict[int, int]()
    for key, memory in weights.items():
        number = first.setdefault(_digest(memory), len(blocks))
        if number == len(blocks) or not np.array_equal(blocks[number], memory):
            number = len(blocks)
            blocks.append(memory)
        numbers[key] = number
    return blocks, numbers


def write(index: Index, weights: Sequence[Array]) -> bytearray:
    """The index's blocks are filled in from `weights`, which are bytes."""
    blocks, end = [], 0
    for memory in weights:
        blocks.append(Block(end, memory.size))
        end += round_up(memory.size, ALIGNMENT)
    words = np.fromiter(_encode(index._replace(blocks=blocks)), np.int64).view(np.uint8)
    weights_offset = round_up(HEADER.size + words.size, ALIGNMENT)
    content = bytearray(weights_offset + end)
    build = ctypes.CFUNCTYPE(ctypes.c_uint64)(("tercel_build_digest", native()))()
    HEADER.pack_into(content, 0, MAGIC, FORMAT_VERSION, 0, len(content), build, weights_offset, 0)
    view = np.frombuffer(content, np.uint8)
    view[HEADER.size :][: words.size] = words
    for block, memory in zip(blocks, weights, strict=True):
        view[weights_offset + block.offset :][: memory.size] = memory
    seal(content)
    return content


def read(content: bytes | mmap.mmap) -> tuple[Index, list[Array]]:
    """The inverse of `write`."""
    weights_offset = HEADER.unpack_from(content)[5]
    view = np.frombuffer(content, np.uint8)
    index = _decode(Index, iter(view[HEADER.size : weights_offset].view(np.int64).tolist()))
    return index, [view[weights_offset + block.offset :][: block.size_bytes] for block in index.blocks]
