"""Looks at this machine, to make the Target of a plan that will run on it."""

from __future__ import annotations

import functools
import re
from typing import Any

from tercel.base.library import native_table
from tercel.base.machine.cores import allowed_cores, place
from tercel.base.machine.designs import Design, design_of
from tercel.base.machine.memory import memory_bytes
from tercel.options.values import Options
from tercel.plan.builder import KernelId, Word
from tercel.plan.kernels import InstructionSet, Kernel
from tercel.plan.memory import NULL
from tercel.plan.target import Target


@functools.cache  # most kernels share theirs with many others
def _parse_layout(declaration: str) -> dict[str, Word]:
    return {
        name.strip(): NULL if kind == "Ref" else 0
        for kind, names in re.findall(r"(Ref|Int|Real) ([^;]+);", declaration)
        for name in names.split(",")
    }


@functools.cache
def _machine() -> dict[str, Any]:
    return native_table("machine")


def architecture() -> str:
    """That of the library, which under a 64-bit kernel may not be the system's."""
    return _machine()["architecture"]


def described_sets() -> list[dict[str, Any]]:
    """All of this library's, as native/python/exports.cc writes them."""
    return _machine()["instruction_sets"]


def described_set(position: int, entry: dict[str, Any]) -> InstructionSet:
    kernels = {
        kernel: Kernel(KernelId(position, number, f"{kernel}_{entry['name']}"), _parse_layout(layout), *tile)
        for number, (kernel, layout, *tile) in enumerate(entry["kernels"])
    }
    return InstructionSet(entry["name"], entry["lanes"], kernels)


def instruction_sets() -> list[str]:
    """Those that this CPU can run. The default is first, and those that only the isa option chooses are last."""
    usable = [entry for entry in described_sets() if entry["usable"]]
    return [entry["name"] for entry in sorted(usable, key=lambda entry: not entry["automatic"])]


@functools.cache
def instruction_set(name: str) -> InstructionSet:
    """The named one, or the best for "auto"."""
    name = instruction_sets()[0] if name == "auto" else name
    isa, entry = next(item for item in enumerate(described_sets()) if item[1]["name"] == name)
    return described_set(isa, entry)


@functools.cache
def core_design() -> Design:
    reported = _machine()["l2_bytes"]  # sysconf tells on x86 alone
    return Design(reported >> 10) if reported > 0 else design_of(allowed_cores())


def this_machine(options: Options, threads: int = 1) -> Target:
    """`threads` are those asked for. A quota may leave fewer."""
    placement = place(threads, options.affinity, allowed_cores())
    return Target(instruction_set(options.isa), core_design(), memory_bytes(), *placement)
