"""The forms of elementwise operators, casts and reductions."""

from tercel.backends.forms.rows import CASTABLE, FLOAT, INT8, QUANTIZED, rows

_NARROW = (*FLOAT, "int32")
_NUMBERS = (*_NARROW, "int64")
_BOOL = ("bool",)

ROWS = (
    *rows("GELU HARD_SWISH LEAKY_RELU LOGISTIC TANH", "T -> T", FLOAT, QUANTIZED),
    *rows("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1", "T -> T", FLOAT, QUANTIZED),
    *rows("ELU EXP LOG RSQRT SQRT", "T -> T", FLOAT, INT8),
    *rows("CEIL COS FLOOR ROUND SIN SQUARE", "T -> T", FLOAT),
    *rows("ABS", "T -> T", _NARROW, INT8),
    *rows("NEG", "T -> T", _NUMBERS),
    *rows("SIGN", "T -> T", _NARROW),
    *rows("ADD MAXIMUM MINIMUM MUL SUB", "T, T -> T", _NUMBERS, QUANTIZED),
    *rows("ADD_N", "T, T... -> T", _NARROW),
    *rows("DIV", "T, T -> T", _NARROW, QUANTIZED),
    *rows("FLOOR_DIV FLOOR_MOD", "T, T -> T", _NUMBERS, INT8),
    *rows("POW", "T, T -> T", _NARROW),
    *rows("PRELU", "T, T -> T", FLOAT, QUANTIZED),
    *rows("SQUARED_DIFFERENCE", "T, T -> T", _NARROW, INT8),
    *rows("EQUAL NOT_EQUAL", "T, T -> bool", (*_NUMBERS, *_BOOL), QUANTIZED),
    *rows("GREATER GREATER_EQUAL LESS LESS_EQUAL", "T, T -> bool", _NUMBERS, QUANTIZED),
    *rows("LOGICAL_AND LOGICAL_OR", "T, T -> T", _BOOL),
    *rows("LOGICAL_NOT", "T -> T", _BOOL),
    *rows("SELECT SELECT_V2", "bool, T, T -> T", (*_NUMBERS, *_BOOL), QUANTIZED),
    *rows("CAST", f"T -> {'|'.join(CASTABLE)}", CASTABLE),
    *rows("DEQUANTIZE", "T -> float32", ("float16",), QUANTIZED),
    *rows("QUANTIZE", "T -> int8|uint8", FLOAT, QUANTIZED),
    *rows("ARG_MAX ARG_MIN", "T, int32|int64 -> int32|int64", (*_NARROW, *QUANTIZED, *_BOOL)),
    *rows("MEAN", "T, int32 -> T", FLOAT, QUANTIZED),
    *rows("REDUCE_MAX REDUCE_MIN SUM", "T, int32 -> T", _NUMBERS, QUANTIZED),
    *rows("REDUCE_PROD", "T, int32 -> T", _NUMBERS, INT8),
    *rows("REDUCE_ALL REDUCE_ANY", "T, int32 -> T", _BOOL),
    *rows("L2_NORMALIZATION LOG_SOFTMAX SOFTMAX", "T -> T", FLOAT, QUANTIZED),
    *rows("LOCAL_RESPONSE_NORMALIZATION", "T -> T", FLOAT),
)
