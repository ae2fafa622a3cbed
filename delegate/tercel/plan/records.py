"""What the runtime is told of a partition, in a reply or in a saved file. native/program/records.h has the members."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tercel.base.tuples import NamedTuple

Lists = Sequence[Sequence[int]]
RUN, LOOP, BRANCH, SWAP, WRITE_ROW, STORE = range(6)


class Tape(NamedTuple):
    free: Sequence[int] = ()
    constants: Sequence[int] = ()
    operations: Sequence[int] = ()
    word_patches: Sequence[int] = ()
    result_patches: Sequence[int] = ()


class PlanRecord(NamedTuple):
    threads: int
    key: Lists
    refusal: str = ""
    words: Sequence[int] = ()
    table_refs: Sequence[int] = ()
    output_shapes: Lists = ()
    output_values: Lists = ()
    subgraph_shapes: Lists = ()
    segment: int = 0
    run_cycles: int = 0
    compile_cycles: int = 0
    size_bytes: int = 0
    tape: Tape = Tape()


class Instruction(NamedTuple):
    kind: int
    numbers: Sequence[int] = ()
    reads: Sequence[int] = ()
    sizes: Sequence[int] = ()
    writes: Sequence[int] = ()


class Schedule(NamedTuple):
    item_bytes: Sequence[int] = ()
    variables: Sequence[int] = ()
    blocks: Sequence[Sequence[Instruction]] = ()


class Variable(NamedTuple):
    shape: Sequence[int]
    content: bytes


def encode(value: Any) -> Iterator[int]:
    """As native/base/words.h reads it. A list or a text begins with its length, and a record does not."""
    if isinstance(value, str | bytes):
        content = value.encode(errors="replace") if isinstance(value, str) else value
        yield len(content)
        yield from np.frombuffer(content + bytes(-len(content) % 8), np.int64).tolist()
    elif isinstance(value, int):
        yield value
    elif not hasattr(value, "_fields") and (not len(value) or isinstance(value[0], int)):
        yield len(value)
        yield from value
    else:
        yield from () if hasattr(value, "_fields") else (len(value),)
        for item in value:
            yield from encode(item)


def flat(lists: Lists) -> list[int]:
    """Each list with its length before it. A tape counts positions in this."""
    return [number for numbers in lists for number in (len(numbers), *numbers)]


def unflat(numbers: Sequence[Any]) -> list[tuple[Any, ...]]:
    items = iter(numbers)
    return [tuple(itertools.islice(items, count)) for count in items]


def results_of(shapes: Lists, values: Lists, run_cycles: int) -> list[int]:
    """What a tape's result patches point into."""
    return [*flat([*shapes, *values]), run_cycles]
