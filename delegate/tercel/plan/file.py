"""The file of a saved plan. docs/contributing.md gives its layout, and native/program/saved_file.h each member.

Only the native loader decides whether a file can be trusted. `read` is for one that it has accepted, and
`read_outdated` for the shapes in one that it has not.
"""

from __future__ import annotations

import functools
import itertools
import math
import mmap
import os
import struct
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tercel.base.errors import TercelError
from tercel.base.library import Digest, build_digest, digest_at
from tercel.base.rounding import round_up
from tercel.base.tuples import NamedTuple
from tercel.base.version import VERSION
from tercel.graph.constant import Array
from tercel.plan.memory import ALIGNMENT
from tercel.plan.records import RUN, PlanRecord, Schedule, Variable, encode

MAGIC = b"TERCELPL"
FORMAT_VERSION = 3
MAX_PLANS, MAX_PLAN_BYTES = 1024, 32 << 20  # for each segment, beside the weights
MAY_BE_LEFT_OUT, REQUIRED = range(2)
MODEL_NAME = "model"  # among the options of a cached plan, for `tercel cache` to show


class Words(NamedTuple):
    """A digest."""

    low: int
    high: int


class Header(NamedTuple):
    magic: int
    version: int
    checksum: Words  # from the next member up to the weights
    size_bytes: int
    build: Words
    weights_offset: int
    weights_checksum: Words


HEADER_BYTES, _CHECKED_FROM = 80, 32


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
    plans: list[PlanRecord]
    schedule: Schedule = Schedule()


class SavedMessage(NamedTuple):
    kind: int
    once: str
    text: str


class SavedConstant(NamedTuple):
    tensor: int
    decides_claim: int
    digest: Words


class SavedSubgraph(NamedTuple):
    position: int
    graph_digest: Words
    stored_digest: Words
    parameters: Sequence[bytes]
    dynamic: str
    nodes: Sequence[int]
    kept_nodes: Sequence[int]
    kept_tensors: Sequence[int]
    messages: Sequence[SavedMessage]
    partitions: list[SavedPartition]
    inputs: Sequence[int] = ()
    constants: Sequence[SavedConstant] = ()
    inner_parameters: Sequence[bytes] = ()
    variables: Sequence[Variable] = ()
    is_taken: int = 0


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


_NEW_IN_3 = """
    PlanRecord.segment PlanRecord.run_cycles PlanRecord.compile_cycles PlanRecord.size_bytes PlanRecord.tape
    SavedPartition.schedule SavedSubgraph.inner_parameters SavedSubgraph.variables SavedSubgraph.is_taken
""".split()  # noqa: SIM905
_NEW_IN_2 = ["PlanRecord.subgraph_shapes", "SavedSubgraph.inputs", "SavedSubgraph.constants"]
# For each older version: its header's size, and the types of the members that differ. None is one that it lacks.
_OLDER: dict[int, tuple[int, dict[str, Any]]] = {
    # Its three digests have one word each.
    1: (56, {"SavedSubgraph.graph_digest": int, **dict.fromkeys(_NEW_IN_2 + _NEW_IN_3)}),
    2: (HEADER_BYTES, dict.fromkeys(_NEW_IN_3)),
}
_members = functools.cache(typing.get_type_hints)


def _decode(kind: Any, words: Iterator[int], changes: Mapping[str, Any]) -> Any:
    if kind is int:
        return next(words)
    if hasattr(kind, "_fields"):
        members = {name: changes.get(f"{kind.__name__}.{name}", member) for name, member in _members(kind).items()}
        return kind(**{name: _decode(member, words, changes) for name, member in members.items() if member})
    count = next(words)
    if kind not in (str, bytes):
        return [_decode(typing.get_args(kind)[0], words, changes) for _ in range(count)]
    content = struct.pack(f"<{-(-count // 8)}q", *itertools.islice(words, -(-count // 8)))[:count]
    return content.decode(errors="replace") if kind is str else content


def _words_of(content: bytes | bytearray | mmap.mmap, begin: int, end: int) -> Iterator[int]:
    return iter(np.frombuffer(content, np.uint8)[begin:end].view(np.int64).tolist())


def _digest(content: Array) -> Words:
    return Words(*digest_at(content.ctypes.data, content.nbytes))


def with_sizes(graph_digest: Digest, parameters: Sequence[bytes]) -> Words:
    """The digest of a graph as a file has it. It vouches for how much of each node's parameters may be read."""
    return _digest(np.array([*graph_digest, *map(len, parameters)], np.int64))


def read_header(content: bytes | bytearray | mmap.mmap) -> Header:
    return _decode(Header, _words_of(content, 0, HEADER_BYTES), {})


def seal(content: bytearray, header: Header) -> None:
    """Writes the header, with the checksums."""
    view, end = np.frombuffer(content, np.uint8), header.weights_offset
    header = header._replace(weights_checksum=_digest(view[end:]))
    view[:HEADER_BYTES].view(np.int64)[:] = list(encode(header))
    view[:HEADER_BYTES].view(np.int64)[:] = list(encode(header._replace(checksum=_digest(view[_CHECKED_FROM:end]))))


def without_repeats(weights: Mapping[int, Array]) -> tuple[list[Array], dict[int, int]]:
    """The distinct blocks, and the number among them for each key."""
    blocks: list[Array] = []
    numbers, first = {}, dict[Words, int]()
    for key, memory in weights.items():
        number = first.setdefault(_digest(memory), len(blocks))
        if number == len(blocks) or not np.array_equal(blocks[number], memory):
            number = len(blocks)
            blocks.append(memory)
        numbers[key] = number
    return blocks, numbers


def write(index: Index, weights: Sequence[Array], architecture: str = "") -> bytearray:
    """The index's blocks are filled in from `weights`, which are bytes. By default it is for this machine."""
    blocks, end = [], 0
    for memory in weights:
        blocks.append(Block(end, memory.size))
        end += round_up(memory.size, ALIGNMENT)
    words = np.fromiter(encode(index._replace(blocks=blocks)), np.int64).view(np.uint8)
    weights_offset = round_up(HEADER_BYTES + words.size, ALIGNMENT)
    content = bytearray(weights_offset + end)
    view = np.frombuffer(content, np.uint8)
    view[HEADER_BYTES:][: words.size] = words
    for block, memory in zip(blocks, weights, strict=True):
        view[weights_offset + block.offset :][: memory.size] = memory
    magic, unset = int.from_bytes(MAGIC, "little"), Words(0, 0)
    build = Words(*build_digest(architecture))
    seal(content, Header(magic, FORMAT_VERSION, unset, len(content), build, weights_offset, unset))
    return content


def read(content: bytes | mmap.mmap) -> tuple[Index, list[Array]]:
    """The inverse of `write`."""
    weights_offset = read_header(content).weights_offset
    index = _decode(Index, _words_of(content, HEADER_BYTES, weights_offset), {})
    view = np.frombuffer(content, np.uint8)
    return index, [view[weights_offset + block.offset :][: block.size_bytes] for block in index.blocks]


def _as_numbers(shape: Sequence[int], content: Sequence[int]) -> list[int]:
    item_bytes = len(content) // max(math.prod(shape), 1) or 1
    return np.frombuffer(bytes(content), f"<i{item_bytes}").tolist()


def _upgrade(partition: SavedPartition) -> None:
    """Before version 3, shape arithmetic was stored as bytes."""
    for position, plan in enumerate(partition.plans):
        key = list(plan.key)
        for at in range(len(partition.inputs) + 1, len(key), 2):
            key[at] = _as_numbers(key[at - 1], key[at])
        values = list(map(_as_numbers, plan.output_shapes, plan.output_values))
        partition.plans[position] = plan._replace(key=key, output_values=values)


def _check_segments(partition: SavedPartition) -> None:
    """Raises ValueError unless each plan has one."""
    runs = [each.numbers for block in partition.schedule.blocks for each in block if each.kind == RUN]
    if not {plan.segment for plan in partition.plans} <= {segment for (segment,) in runs}:
        raise ValueError("a plan has no segment")


def read_outdated(path: str) -> tuple[Index, bool]:
    """The index of a file of any version so far, and whether another build has made it. Raises TercelError."""
    from tercel.base.files import open_to_read  # which brings pathlib

    with open_to_read(path) as file:
        start = file.read(HEADER_BYTES)
        version = int.from_bytes(start[8:16], "little")
        if not start.startswith(MAGIC):
            raise TercelError(f"{path} is not a saved plan")
        if version != FORMAT_VERSION and version not in _OLDER:
            raise TercelError(f"the format of {path} is version {version}, which this release does not know")
        header_bytes, changes = _OLDER.get(version, (HEADER_BYTES, {}))
        try:
            # The offset of the weights comes last but for their checksum.
            end = struct.unpack_from("<Q", start, header_bytes - (16 if version == 1 else 24))[0]
            content = start + file.read(max(min(end, os.fstat(file.fileno()).st_size) - len(start), 0))
            # Version 1 had another checksum.
            if version > 1 and _digest(np.frombuffer(content, np.uint8)[_CHECKED_FROM:]) != read_header(start).checksum:
                raise TercelError(f"{path} is damaged")
            index = _decode(Index, _words_of(content, header_bytes, end), changes)
            for subgraph in index.subgraphs if version == FORMAT_VERSION else ():
                for partition in subgraph.partitions:
                    _check_segments(partition)
            for subgraph in index.subgraphs if version < 3 else ():
                for partition in subgraph.partitions:
                    _upgrade(partition)
        except (StopIteration, TypeError, ValueError, OverflowError, struct.error):
            raise TercelError(f"{path} is damaged") from None
    is_current = version == FORMAT_VERSION and read_header(start).build == build_digest()
    return index, not (is_current and index.release == VERSION)
