"""Estimates with llvm-mca how well the hot loops of the 64-bit Arm kernels keep the multipliers busy.

    python benchmarks/arm_loops.py [--compiler COMMAND] [--mca COMMAND]

A share is the cycles of a loop's multiply-adds alone over those of the whole loop, with every load in L1. These are
a scheduling model's figures, not timings. The exit code is 1 if a share is under its bound or a loop spills.
"""

from __future__ import annotations

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

NATIVE = Path(__file__).resolve().parent.parent / "native"
FLAGS = "-std=c++17 -fPIC -O2 -ffp-contract=off -fwrapv -fno-math-errno -fno-strict-aliasing -fno-exceptions"
DEFINITIONS = "-DTERCEL_ISA=neon -DTERCEL_BASE_ISA=neon -DTERCEL_ISA_NEON"
BOUNDS = {"neoverse-n1": 0.85, "cortex-a55": 0.70}
MULTIPLY_ADD = re.compile(r"(fmla|smlal2?|sdot|smmla)\s")


class Kernel(NamedTuple):
    name: str
    source: str
    features: str
    functions: str  # a pattern for the mangled names of those with hot loops
    cpus: tuple[str, ...] = tuple(BOUNDS)
    is_bounded: bool = False


KERNELS = (
    Kernel("float product", "kernels/products/panel_float.cc", "", "MultiplyTiles", is_bounded=True),
    Kernel("dot product", "kernels/extensions/gemm_bytes.cc", "+dotprod", "MultiplyTiles", is_bounded=True),
    Kernel("widening product", "kernels/products/panel_integer.cc", "", "MultiplyTiles"),
    Kernel("half product", "kernels/extensions/gemm_half.cc", "+fp16", "MultiplyHalfTile"),
    Kernel("i8mm product", "kernels/extensions/gemm_bytes.cc", "+dotprod+i8mm", "MultiplyTiles", ("neoverse-n2",)),
    Kernel(
        "float depthwise 3x3", "kernels/layers/depthwise.cc", "", r"ComputeRun.*FloatTapsELi3ELi\dELi8ELNS1_6BorderE0"
    ),
    Kernel(
        "int8 depthwise 3x3", "kernels/layers/depthwise.cc", "", r"ComputeRun.*Int8TapsELi3ELi\dELi8ELNS1_6BorderE0"
    ),
)


def _run(command: list[str], text: str = "") -> str:
    try:
        return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not installed; on Debian: apt install g++-aarch64-linux-gnu llvm-19")
    except subprocess.CalledProcessError as error:
        sys.exit(f"{shlex.join(command)} failed:\n{error.stderr}")


def _assembly(compiler: str, kernel: Kernel) -> str:
    architecture = f"-march=armv8.2-a{kernel.features}" if kernel.features else "-march=armv8-a"
    options = shlex.split(f"{compiler} {FLAGS} {DEFINITIONS} {architecture}")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "kernel.s")  # zig cannot write to standard output
        _run([*options, f"-I{NATIVE}", "-S", "-o", str(output), str(NATIVE / kernel.source)])
        return output.read_text()


def _inner_loops(assembly: str, functions: str) -> Iterator[list[str]]:
    """Each run of instructions from a label to a branch back to it, with no other branch between."""
    function, labels, instructions, has_frame = "", {}, [], False
    for raw in assembly.splitlines():
        line = raw.split("//")[0].strip()
        if line.endswith(":"):
            if line.startswith("_Z"):
                function, has_frame = line, False
            labels[line[:-1]] = len(instructions)
        elif line and not line.startswith((".", "#")):
            # x29 points into the stack only where it is set up to.
            has_frame |= bool(re.match(r"(mov|add)\s+x29, sp\b", line))
            instructions.append(line.replace("[x29", "[sp") if has_frame else line)
            if re.match(r"(b\.?\w\w|[ct]bn?z|b)\s", line) and not line.startswith(("bic", "bfi", "bsl", "bit", "bif")):
                start = labels.get(line.split()[-1])
                if start is not None and re.search(functions, function):
                    yield instructions[start:]
                labels = {}


def _multiply_adds(loop: list[str]) -> list[str]:
    return [line for line in loop if MULTIPLY_ADD.match(line)]


def _spills(loop: list[str]) -> int:
    return sum(bool(re.search(r"\[sp\b", line)) for line in loop)


def _cycles(mca: str, cpu: str, loop: list[str]) -> float:
    text = "top:\n" + "\n".join(re.sub(r"\.L\w+$", "top", line) for line in loop)
    report = _run([mca, "-mtriple=aarch64", f"-mcpu={cpu}", "-iterations=100", "-all-views=0", "-summary-view"], text)
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 100


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compiler", default="aarch64-linux-gnu-g++")
    parser.add_argument("--mca", default="llvm-mca-19", help="version 14 models the N1 as an A57")
    args = parser.parse_args()
    failed, rows = False, []
    for kernel in KERNELS:
        loops = [
            loop for loop in _inner_loops(_assembly(args.compiler, kernel), kernel.functions) if _multiply_adds(loop)
        ]
        if not loops:
            sys.exit(f"found no hot loop in {kernel.source}")
        # The widest tile does nearly all the work. Spills are counted in the tiles of every size.
        loop = max(loops, key=lambda each: (len(_multiply_adds(each)), -len(each)))
        spills = sum(map(_spills, loops))
        for cpu in kernel.cpus:
            cycles = _cycles(args.mca, cpu, loop)
            share = _cycles(args.mca, cpu, _multiply_adds(loop)) / cycles
            bound = f"{BOUNDS[cpu]:.0%}" if kernel.is_bounded else ""
            failed |= spills > 0 or (kernel.is_bounded and share < BOUNDS[cpu])
            rows.append(
                [kernel.name, cpu, str(len(_multiply_adds(loop))), f"{cycles:.0f}", f"{share:.0%}", bound, str(spills)]
            )
    header = ["Loop", "Core", "Multiply-adds", "Cycles", "Share", "Bound", "Spills"]
    for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows):  # it runs where only the compiler is installed
        print(f"| {' | '.join(row)} |")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
