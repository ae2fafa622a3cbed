"""The forms of convolutions, matrix products and poolings."""

from tercel.backends.forms.rows import FLOAT, INT8, QUANTIZED, rows
from tercel.backends.quantization import WEIGHTED_OPS

_WEIGHTED = " ".join(WEIGHTED_OPS)
ROWS = (
    *rows(_WEIGHTED, "T, T, T? -> T", FLOAT),
    *rows(_WEIGHTED, "T, T, int32? -> T", QUANTIZED),
    *rows(_WEIGHTED, "T, int8, T? -> T", FLOAT),
    *rows("BATCH_MATMUL", "T, T -> T", FLOAT, INT8),
    *rows("BATCH_MATMUL", "T, int8 -> T", FLOAT),
    *rows("AVERAGE_POOL_2D MAX_POOL_2D", "T -> T", FLOAT, QUANTIZED),
)
