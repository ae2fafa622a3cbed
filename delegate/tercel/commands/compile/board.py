"""Describes a named machine to the compiler."""

import contextlib
from collections.abc import Iterator

from tercel.base.errors import TercelError
from tercel.base.machine.designs import ARM_CORES, Design
from tercel.base.machine.memory import memory_bytes
from tercel.commands.compile.targets import CPUS
from tercel.host.delegation import chosen_board
from tercel.options.values import Options
from tercel.plan.arm_kernels import arm_instruction_set
from tercel.plan.machine import architecture, instruction_set
from tercel.plan.target import Target

_X86_CORES = dict.fromkeys(("avxvnni", "avx512", "avx512vnni"), Design(1024))  # the least L2 that is usual there


class NamedBoard:
    def __init__(self, name: str) -> None:
        cpu = CPUS[name]
        self._core = ARM_CORES.get(name) or _X86_CORES.get(cpu.instruction_set, Design())
        self.architecture = cpu.architecture
        if cpu.architecture != "x86_64":
            self._isa = arm_instruction_set(cpu.architecture, cpu.instruction_set, cpu.has_half)
        elif architecture() == cpu.architecture:
            self._isa = instruction_set(cpu.instruction_set)
        else:
            raise TercelError(f"a plan for {name} can be made only on an x86-64 machine")

    def target(self, options: Options, threads: int = 1) -> Target:
        cores = () if isinstance(options.affinity, str) else options.affinity
        return Target(self._isa, self._core, memory_bytes(), threads, cores)


@contextlib.contextmanager
def compiling_for(name: str | None) -> Iterator[None]:
    """For the interpreters that are constructed meanwhile. None stands for this machine."""
    token = chosen_board.set(None if name is None else NamedBoard(name))
    try:
        yield
    finally:
        chosen_board.reset(token)
