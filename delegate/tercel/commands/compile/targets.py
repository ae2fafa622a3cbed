"""The machines that `tercel compile --target` knows by name. The flags import this, so it imports nothing slow."""

from typing import NamedTuple

from tercel.base.errors import TercelError


class Cpu(NamedTuple):
    architecture: str
    instruction_set: str
    has_half: bool = False
    boards: tuple[str, ...] = ()  # other names for it


CPUS = {
    "armv7": Cpu("armv7l", "neon", boards=("cortex-a7", "cortex-a9", "raspberry-pi-2")),
    "cortex-a53": Cpu("aarch64", "neon", boards=("armv8", "raspberry-pi-3", "raspberry-pi-zero-2")),
    "cortex-a55": Cpu("aarch64", "dotprod", True, boards=("rk3566", "rk3568")),
    "cortex-a57": Cpu("aarch64", "neon", boards=("jetson-nano",)),
    "cortex-a72": Cpu("aarch64", "neon", boards=("raspberry-pi-4", "rk3399")),
    "cortex-a73": Cpu("aarch64", "neon", boards=("odroid-n2",)),
    "cortex-a76": Cpu("aarch64", "dotprod", True, boards=("raspberry-pi-5", "rk3588")),
    "cortex-a78": Cpu("aarch64", "dotprod", True, boards=("jetson-orin",)),
    "neoverse-n1": Cpu("aarch64", "dotprod", True, boards=("graviton2", "ampere-altra")),
    "neoverse-n2": Cpu("aarch64", "i8mm", True),
    "neoverse-v1": Cpu("aarch64", "i8mm", True, boards=("graviton3",)),
    "neoverse-v2": Cpu("aarch64", "i8mm", True, boards=("graviton4",)),
    "x86-64": Cpu("x86_64", "portable", boards=("x86-64-v1",)),
    "x86-64-v2": Cpu("x86_64", "sse4"),
    "x86-64-v3": Cpu("x86_64", "avx2"),
    "x86-64-v3-vnni": Cpu("x86_64", "avxvnni", boards=("alder-lake", "n100")),
    "x86-64-v4": Cpu("x86_64", "avx512"),
    "x86-64-v4-vnni": Cpu("x86_64", "avx512vnni"),
}


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def name_of_target(text: str) -> str:
    """Its key in CPUS. Case, spaces, dashes and underscores do not count."""
    for name, cpu in CPUS.items():
        if _letters(text) in map(_letters, (name, *cpu.boards)):
            return name
    raise TercelError(f"unknown target {text!r}: expected one of {', '.join(CPUS)}, or a board such as raspberry-pi-5")
