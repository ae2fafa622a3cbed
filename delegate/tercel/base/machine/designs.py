"""What the cost models need to know of a core. `root` goes before the system's paths."""

from __future__ import annotations

from collections.abc import Collection

from tercel.base.machine.system_files import read_lines, read_words
from tercel.base.tuples import NamedTuple


class Design(NamedTuple):
    l2_kib: int = 512
    multiply_cycles: float = 0.5  # for a multiply-add of whole vectors of floats, when many are independent
    part: int = 0  # Arm's number for it


# The chip's maker chooses the L2, so this is only the most common size, and sysfs comes first.
ARM_CORES = {
    "cortex-a7": Design(512, 4, 0xC07),
    "cortex-a53": Design(512, 1, 0xD03),
    "cortex-a55": Design(256, 1, 0xD05),
    "cortex-a57": Design(1024, 1, 0xD07),
    "cortex-a72": Design(1024, 1, 0xD08),
    "cortex-a73": Design(1024, 1, 0xD09),
    "cortex-a76": Design(512, 0.5, 0xD0B),
    "cortex-a78": Design(256, 0.5, 0xD41),
    "cortex-a78ae": Design(256, 0.5, 0xD42),
    "neoverse-n1": Design(1024, 0.5, 0xD0C),
    "neoverse-n2": Design(1024, 0.5, 0xD49),
    "neoverse-v1": Design(1024, 0.25, 0xD40),
    "neoverse-v2": Design(1024, 0.25, 0xD4F),
}
_ARM_LTD = "0x41"
_UNITS = {"K": 1, "M": 1024}


def _l2_kib_in_sysfs(core: int, root: str) -> int:
    for index in range(4):
        folder = f"{root}/sys/devices/system/cpu/cpu{core}/cache/index{index}"
        size = "".join(read_words(f"{folder}/size")) if read_words(f"{folder}/level") == ["2"] else ""
        if size[:-1].isdecimal() and size[-1] in _UNITS:
            return int(size[:-1]) * _UNITS[size[-1]]
    return 0


def _known_designs(cores: Collection[int], root: str) -> list[Design]:
    by_part, numbers = {f"{each.part:#x}": each for each in ARM_CORES.values()}, set(map(str, cores))
    facts, found = {}, []
    for line in read_lines(f"{root}/proc/cpuinfo"):
        name, _, value = map(str.strip, line.partition(":"))
        facts[name] = value
        is_known = name == "CPU part" and value in by_part and facts.get("CPU implementer") == _ARM_LTD
        if is_known and facts.get("processor") in numbers:
            found.append(by_part[value])
    return found


def design_of(cores: Collection[int], root: str = "") -> Design:
    """That of the best among them, since threads go to the big cores."""
    known = min(_known_designs(cores, root), key=lambda each: (each.multiply_cycles, -each.l2_kib), default=Design())
    return known._replace(l2_kib=max(_l2_kib_in_sysfs(core, root) for core in (min(cores), max(cores))) or known.l2_kib)
