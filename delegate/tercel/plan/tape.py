"""Turns what a Recorder has kept into the tape of native/program/tape.h."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tercel.base.library import native_table
from tercel.base.symbols import Recorder, Symbol
from tercel.plan.records import Tape


@functools.cache
def _codes() -> dict[str, int]:
    return {name: code for code, name in enumerate(native_table("tape"))}


def _patches(numbers: Sequence[object]) -> list[tuple[int, int]]:
    return [
        (position, each.register) for position, each in enumerate(numbers) if isinstance(each, Symbol) and each.is_free
    ]


def write_tape(recorder: Recorder, key: Sequence[object], words: Sequence[object], results: Sequence[object]) -> Tape:
    """Keeps the guards, and the operations that lead to them or to a symbol among the words and the results."""
    word_patches, result_patches = _patches(words), _patches(results)
    needed = {register for _, register in (*word_patches, *result_patches)}
    kept: list[tuple[tuple[str, int, int], Symbol | None]] = []
    for entry, symbol in reversed(recorder.operations.items()):
        if symbol is None or symbol.register in needed:
            needed.update(entry[1:])
            kept.append((entry, symbol))
    constants = {register: word for word, register in recorder.constants.items() if register in needed}
    numbers = {register: number for number, register in enumerate([*range(len(key)), *constants])}
    codes, operations = _codes(), list[int]()
    for number, ((name, a, b), symbol) in enumerate(reversed(kept), len(numbers)):
        operations += codes[name], numbers[a], numbers[b]
        if symbol is not None:
            numbers[symbol.register] = number

    def renumbered(patches: list[tuple[int, int]]) -> list[int]:
        return [each for position, register in patches for each in (position, numbers[register])]

    free = [position for position, _ in _patches(key)]
    return Tape(free, list(constants.values()), operations, renumbered(word_patches), renumbered(result_patches))


def with_guards_of(tape: Tape, other: Tape, key_size: int) -> Tape:
    """Computes what `tape` does, but fits only the keys that both fit."""
    own, others = len(tape.constants), len(other.constants)

    def moved(register: int) -> int:
        return register + others * (register >= key_size + own)

    def moved_other(register: int) -> int:
        return register + own * (register >= key_size) + len(tape.operations) // 3 * (register >= key_size + others)

    def renumbered(words: Sequence[int], width: int, move: Callable[[int], int]) -> list[int]:
        """In each group of `width` words, all but the first are registers."""
        return [move(word) if at % width else word for at, word in enumerate(words)]

    return Tape(
        [position for position in tape.free if position in other.free],
        [*tape.constants, *other.constants],
        renumbered(tape.operations, 3, moved) + renumbered(other.operations, 3, moved_other),
        renumbered(tape.word_patches, 2, moved),
        renumbered(tape.result_patches, 2, moved),
    )
