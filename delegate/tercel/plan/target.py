"""All that the compiler knows of the machine that a plan is for."""

from __future__ import annotations

from typing import Protocol

from tercel.base.machine.designs import Design
from tercel.base.tuples import NamedTuple
from tercel.options.values import Options
from tercel.plan.kernels import InstructionSet


class Target(NamedTuple):
    isa: InstructionSet
    core: Design
    memory_bytes: int
    threads: int = 1
    cores: tuple[int, ...] = ()  # every thread may use any of these; none leaves it to the system

    @property
    def l2_bytes(self) -> int:
        """Of one core."""
        return self.core.l2_kib << 10

    @property
    def multiply_adds_per_cycle(self) -> float:
        """Of floats, on one core."""
        return self.isa.lanes / self.core.multiply_cycles


class Board(Protocol):
    """A machine other than this one."""

    @property
    def architecture(self) -> str: ...

    def target(self, options: Options, threads: int = 1) -> Target: ...
