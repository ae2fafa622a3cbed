"""CpuAcc's LayerSupport table."""

from __future__ import annotations

from tercel.backends.conditions import CONSTANT_WEIGHTS, row
from tercel.backends.support import LayerSupport
from tercel.passes.elementwise import BINARY, UNARY

SUPPORT = LayerSupport(
    [
        *(row(op, "T, T, T? -> T", CONSTANT_WEIGHTS) for op in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")),
        row("BATCH_MATMUL", "T, T -> T"),
        *(row(op, "T, T -> T") for op in BINARY),
        *(row(op, "T -> T") for op in (*UNARY, "GELU", "LEAKY_RELU", "RELU", "RELU6", "SOFTMAX")),
        *(row(op, "T -> T") for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D")),
        *(row(op, "T, int32 -> T") for op in ("MEAN", "RESIZE_NEAREST_NEIGHBOR", "TRANSPOSE")),
        row("CONCATENATION", "T... -> T"),
        row("PAD", "T, int32|int64 -> T"),
        row("RESHAPE", "T, int32? -> T"),
    ]
)
