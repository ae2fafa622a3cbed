"""The forms of elementwise operators, casts and reductions."""

from tercel.backends.forms.rows import CASTABLE, FLOAT, INT8, QUANTIZED, rows

ROWS = (
    *rows("GELU HARD_SWISH LEAKY_RELU LOGISTIC RELU RELU6 SOFTMAX TANH", "T -> T", FLOAT, QUANTIZED),
    *rows("RSQRT SQRT", "T -> T", FLOAT, INT8),
    *rows("SQUARE", "T -> T", FLOAT),
    *rows("ADD DIV MAXIMUM MINIMUM MUL SUB", "T, T -> T", (*FLOAT, "int32"), QUANTIZED),
    *rows("FLOOR_DIV SQUARED_DIFFERENCE", "T, T -> T", (*FLOAT, "int32"), INT8),
    *rows("PRELU", "T, T -> T", FLOAT, QUANTIZED),
    *rows("CAST", f"T -> {'|'.join(CASTABLE)}", CASTABLE),
    *rows("DEQUANTIZE", "T -> float32", ("float16",), QUANTIZED),
    *rows("QUANTIZE", "T -> int8|uint8", FLOAT, QUANTIZED),
    *rows("ARG_MAX", "T, int32|int64 -> int32|int64", (*FLOAT, *QUANTIZED, "int32", "bool")),
    *rows("MEAN", "T, int32 -> T", FLOAT, QUANTIZED),
)
