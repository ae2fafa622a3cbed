"""Every form of every operator that tercel defines. CpuRef takes them all, and another backend those that it names."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tercel.backends.conditions import row
from tercel.backends.quantization import WEIGHTED_OPS
from tercel.backends.support import Condition, Row

FLOAT = ("float32",)
INT8 = ("int8",)
QUANTIZED = ("int8", "uint8")
CASTABLE = (*FLOAT, *QUANTIZED, "int32", "int64", "bool")
FIXED_SIZE = (*CASTABLE, "float16", "float64", "int16", "uint16", "uint32", "uint64")


def _rows(ops: str, signature: str, *type_groups: tuple[str, ...]) -> list[Row]:
    """Each group of types has a row, so that the conditions of quantized forms stand beside those forms only."""
    return [row(op, signature, types=types) for op in ops.split() for types in type_groups]


_WEIGHTED = " ".join(WEIGHTED_OPS)
_ROWS = (
    *_rows(_WEIGHTED, "T, T, T? -> T", FLOAT),
    *_rows(_WEIGHTED, "T, T, int32? -> T", QUANTIZED),
    *_rows(_WEIGHTED, "T, int8, T? -> T", FLOAT),
    *_rows("BATCH_MATMUL", "T, T -> T", FLOAT, INT8),
    *_rows("BATCH_MATMUL", "T, int8 -> T", FLOAT),
    *_rows("AVERAGE_POOL_2D MAX_POOL_2D", "T -> T", FLOAT, QUANTIZED),
    *_rows("GELU HARD_SWISH LEAKY_RELU LOGISTIC RELU RELU6 SOFTMAX TANH", "T -> T", FLOAT, QUANTIZED),
    *_rows("RSQRT SQRT", "T -> T", FLOAT, INT8),
    *_rows("SQUARE", "T -> T", FLOAT),
    *_rows("ADD DIV MAXIMUM MINIMUM MUL SUB", "T, T -> T", (*FLOAT, "int32"), QUANTIZED),
    *_rows("FLOOR_DIV SQUARED_DIFFERENCE", "T, T -> T", (*FLOAT, "int32"), INT8),
    *_rows("PRELU", "T, T -> T", FLOAT, QUANTIZED),
    *_rows("CAST", f"T -> {'|'.join(CASTABLE)}", CASTABLE),
    *_rows("DEQUANTIZE", "T -> float32", ("float16",), QUANTIZED),
    *_rows("QUANTIZE", "T -> int8|uint8", FLOAT, QUANTIZED),
    *_rows("ARG_MAX", "T, int32|int64 -> int32|int64", (*FLOAT, *QUANTIZED, "int32", "bool")),
    *_rows("MEAN RESIZE_BILINEAR", "T, int32 -> T", FLOAT, QUANTIZED),
    *_rows("CONCATENATION PACK", "T... -> T", FIXED_SIZE),
    *_rows("GATHER_ND", "T, int16|int32|int64 -> T", FIXED_SIZE),
    *_rows("PAD", "T, int32|int64 -> T", FIXED_SIZE),
    *_rows("RESHAPE", "T, int32? -> T", FIXED_SIZE),
    *_rows("RESIZE_NEAREST_NEIGHBOR TRANSPOSE", "T, int32 -> T", FIXED_SIZE),
    *_rows("UNPACK", "T -> T...", FIXED_SIZE),
)


def forms(
    ops: Collection[str] | None = None, *conditions: Condition, types: Collection[str] | None = None
) -> list[Row]:
    """The rows of these operators, or of all, with T narrowed to these types and with a backend's conditions added."""
    rows = []
    for form in _ROWS:
        kept = tuple(dtype for dtype in form.types if types is None or dtype in types)
        if kept and (ops is None or form.op in ops):
            rows.append(replace(form, types=kept, conditions=(*form.conditions, *conditions)))
    return rows
