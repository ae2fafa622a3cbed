"""All that the compiler knows of the machine that a plan is for."""

from __future__ import annotations

from typing import Protocol

from tercel.base.tuples import NamedTuple
from tercel.options.values import Options
from tercel.plan.kernels import InstructionSet


class Target(NamedTuple):
    isa: InstructionSet
    l2_bytes: int  # of one core
    memory_bytes: int
    threads: int = 1
    cores: tuple[int, ...] = ()  # every thread may use any of these; none leaves it to the system


class Board(Protocol):
    """A machine other than this one."""

    @property
    def architecture(self) -> str: ...

    def target(self, options: Options, threads: int = 1) -> Target: ...
