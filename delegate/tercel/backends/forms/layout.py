"""The forms of the operators that move or resample values."""

from tercel.backends.forms.rows import FIXED_SIZE, FLOAT, QUANTIZED, rows

_SIZES = ("int32", "int64")

ROWS = (
    *rows("RESIZE_BILINEAR", "T, int32 -> T", FLOAT, QUANTIZED),
    *rows("CONCATENATION PACK", "T... -> T", FIXED_SIZE),
    *rows("GATHER GATHER_ND", "T, int16|int32|int64 -> T", FIXED_SIZE),
    *rows("EMBEDDING_LOOKUP", "int32, T -> T", FIXED_SIZE),
    *rows("BROADCAST_TO EXPAND_DIMS MIRROR_PAD PAD TILE", "T, int32|int64 -> T", FIXED_SIZE),
    *rows("PADV2", "T, int32|int64, T? -> T", FIXED_SIZE),
    *rows("RESHAPE", "T, int32? -> T", FIXED_SIZE),
    *rows("RESIZE_NEAREST_NEIGHBOR REVERSE_V2 TRANSPOSE", "T, int32 -> T", FIXED_SIZE),
    *rows("DEPTH_TO_SPACE SPACE_TO_DEPTH SQUEEZE", "T -> T", FIXED_SIZE),
    *rows("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND", "T, int32, int32 -> T", FIXED_SIZE),
    *rows("SLICE", "T, int32|int64, int32|int64 -> T", FIXED_SIZE),
    *rows("STRIDED_SLICE", "T, int32, int32, int32 -> T", FIXED_SIZE),
    *rows("SPLIT", "int32, T -> T...", FIXED_SIZE),
    *rows("SPLIT_V", "T, int32|int64, int32 -> T...", FIXED_SIZE),
    *rows("UNPACK", "T -> T...", FIXED_SIZE),
    *rows("FILL", "int32|int64, T -> T", FIXED_SIZE),
    # These always fold into constants.
    *rows("SHAPE", "any -> T", _SIZES),
    *rows("RANK", "any -> T", ("int32",)),
    *rows("BROADCAST_ARGS", "T, T -> T", _SIZES),
    *rows("RANGE", "T, T, T -> T", (*FLOAT, *_SIZES)),
)
