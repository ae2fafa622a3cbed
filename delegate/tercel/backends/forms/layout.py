"""The forms of the operators that move or resample values."""

from tercel.backends.forms.rows import FIXED_SIZE, FLOAT, QUANTIZED, rows

ROWS = (
    *rows("RESIZE_BILINEAR", "T, int32 -> T", FLOAT, QUANTIZED),
    *rows("CONCATENATION PACK", "T... -> T", FIXED_SIZE),
    *rows("GATHER_ND", "T, int16|int32|int64 -> T", FIXED_SIZE),
    *rows("PAD", "T, int32|int64 -> T", FIXED_SIZE),
    *rows("RESHAPE", "T, int32? -> T", FIXED_SIZE),
    *rows("RESIZE_NEAREST_NEIGHBOR TRANSPOSE", "T, int32 -> T", FIXED_SIZE),
    *rows("UNPACK", "T -> T...", FIXED_SIZE),
)
