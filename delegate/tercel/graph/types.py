"""The types of tensors."""

from __future__ import annotations

from typing import Literal

from tercel.base.library import native_table
from tercel.base.tuples import NamedTuple

# The plugin needs the sizes without Python, so native/tflite/types.h holds them, in the order of TfLiteType.
_BITS: dict[str, int] = dict(native_table("types"))


class Type(NamedTuple):
    name: str  # numpy's, or TFLite's in lower case where numpy has none
    kind: Literal["float", "signed", "unsigned", "bool", "complex", "opaque"]
    schema_code: int | None  # in a file's TensorType
    in_numpy: bool = True
    is_stepped: bool = False  # with a scale and a zero point, its values stand for real ones
    is_computed: bool = False  # tercel has quantized arithmetic for it

    @property
    def bits(self) -> int:
        """0 if its values have no fixed size."""
        return _BITS[self.name]

    @property
    def range(self) -> tuple[int, int]:
        """Of an integer type."""
        if self.kind not in ("signed", "unsigned"):
            raise ValueError(f"{self.name} is not an integer type")
        least = -(1 << self.bits - 1) if self.kind == "signed" else 0
        return least, least + (1 << self.bits) - 1


_ROWS = (
    Type("none", "opaque", None, in_numpy=False),
    Type("float32", "float", 0),
    Type("int32", "signed", 2),
    Type("int8", "signed", 9, is_stepped=True, is_computed=True),
    Type("uint8", "unsigned", 3, is_stepped=True, is_computed=True),
    Type("int64", "signed", 4),
    Type("string", "opaque", 5, in_numpy=False),
    Type("bool", "bool", 6),
    Type("int16", "signed", 7, is_stepped=True, is_computed=True),
    Type("complex64", "complex", 8),
    Type("float16", "float", 1),
    Type("float64", "float", 10),
    Type("complex128", "complex", 11),
    Type("uint64", "unsigned", 12),
    Type("resource", "opaque", 13, in_numpy=False),
    Type("variant", "opaque", 14, in_numpy=False),
    Type("uint32", "unsigned", 15),
    Type("uint16", "unsigned", 16),
    Type("int4", "signed", 17, in_numpy=False, is_stepped=True),
    Type("bfloat16", "float", 18, in_numpy=False),
    Type("int2", "signed", 19, in_numpy=False),
    Type("uint4", "unsigned", 20, in_numpy=False),
    Type("float8_e4m3fn", "float", 21, in_numpy=False),
    Type("float8_e5m2", "float", 22, in_numpy=False),
)
TYPES = {row.name: row for row in _ROWS}
NUMPY_TYPES = frozenset(row.name for row in _ROWS if row.in_numpy)
STEPPED_TYPES = frozenset(row.name for row in _ROWS if row.is_stepped)
STORED_RANGES = {row.name: row.range for row in _ROWS if row.is_computed}
ITEM_BYTES = {row.name: row.bits // 8 for row in _ROWS if row.bits >= 8}
_BY_C_CODE = dict(enumerate(_BITS))


def name_of_c_type(code: int) -> str:
    """A newer runtime may have a type that the table lacks. No form accepts the name that it gets."""
    return _BY_C_CODE.get(code, f"unknown ({code})")
