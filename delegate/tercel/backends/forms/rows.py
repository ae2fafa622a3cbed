"""The groups of types that forms are written in."""

from __future__ import annotations

from tercel.backends.conditions import row
from tercel.backends.support import Row

FLOAT = ("float32",)
INT8 = ("int8",)
QUANTIZED = ("int8", "uint8")
CASTABLE = (*FLOAT, *QUANTIZED, "int32", "int64", "bool")
FIXED_SIZE = (*CASTABLE, "float16", "float64", "int16", "uint16", "uint32", "uint64")


def rows(ops: str, signature: str, *type_groups: tuple[str, ...]) -> list[Row]:
    """Each group of types has a row, so that the conditions of quantized forms stand beside those forms only."""
    return [row(op, signature, types=types) for op in ops.split() for types in type_groups]
