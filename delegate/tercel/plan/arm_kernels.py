"""The kernel tables of the libraries for Arm, for a plan that is made on another machine.

They have the same kernels as this library's narrowest table, with other tiles and a few more. tests/emulated holds
them against the real libraries.
"""

from __future__ import annotations

import re
from typing import Any

from tercel.plan.kernels import InstructionSet
from tercel.plan.machine import described_set, described_sets

# For each architecture, in the order of native/runtime/isa.cc.
_POSITIONS = {"aarch64": ("i8mm", "dotprod", "neon"), "armv7l": ("neon",)}
# The rows and the columns of a tile on each, for the first pattern that matches a kernel's name.
_TILES = {
    r"depthwise_strips_float32": ((8, 4), (4, 4)),
    r"depthwise_strips_int8": ((4, 8), (2, 8)),
    r"depthwise_(single|pixels)_float32": ((1, 4), (1, 4)),
    r"depthwise_(single|pixels)_int\d+": ((1, 8), (1, 8)),
    r"depthwise_.*float32": ((8, 4), (4, 4)),
    r"depthwise_.*": ((8, 8), (4, 8)),
    r"(gemm|winograd)_.*": ((6, 16), (4, 8)),
}
_NEON_STAGE, _STAGE_BEFORE = "split_pairs_int32", "center_int8"
_HALF_PRODUCT, _HALF_TILE = "gemm_float16", (6, 32, 1)
_DOT_DEPTHS = {"dotprod": 4, "i8mm": 8}
_DOT_PRODUCTS = ("int8", "dynamic", "int4_int8", "int4_dynamic", "int4_blocks", "int8_blocks")


def described_arm_kernels(architecture: str, name: str, has_half: bool) -> list[list[Any]]:
    """As native/python/exports.cc writes them."""
    narrowest = next(each for each in reversed(described_sets()) if each["name"] in ("portable", "neon"))
    side, kernels = list(_POSITIONS).index(architecture), []
    for kernel, layout, rows, columns, depth in narrowest["kernels"]:
        tiles = (each[side] for pattern, each in _TILES.items() if rows and re.fullmatch(pattern, kernel))
        if kernel not in (_NEON_STAGE, _HALF_PRODUCT):
            kernels.append([kernel, layout, *next(tiles, (rows, columns)), depth])
        if kernel == _STAGE_BEFORE:
            kernels.append([_NEON_STAGE, layout, 0, 0, 0])
    layout, *tile, _ = next(rest for kernel, *rest in kernels if kernel == "gemm_int8")
    for kind in _DOT_PRODUCTS if name in _DOT_DEPTHS else ():
        kernels.append([f"dot_{kind}", layout, *tile, 4 if kind.endswith("blocks") else _DOT_DEPTHS[name]])
    return kernels + [[_HALF_PRODUCT, layout, *_HALF_TILE]] * has_half


def arm_instruction_set(architecture: str, name: str, has_half: bool) -> InstructionSet:
    entry = {"name": name, "lanes": 4, "kernels": described_arm_kernels(architecture, name, has_half)}
    return described_set(_POSITIONS[architecture].index(name), entry)
