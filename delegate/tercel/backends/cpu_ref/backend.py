"""CpuRef's LayerSupport table and lowering."""

from __future__ import annotations

from functools import partial

from tercel.backends.base import Backend
from tercel.backends.conditions import row
from tercel.backends.cpu_ref.definitions import evaluate
from tercel.backends.support import Condition, LayerSupport
from tercel.graph.ir import Node
from tercel.plan.builder import PlanBuilder

_UNARY = ("GELU", "LEAKY_RELU", "LOGISTIC", "RELU", "RELU6", "RSQRT", "SOFTMAX", "SQUARE")
_BINARY = ("ADD", "MAXIMUM", "MINIMUM", "MUL", "PRELU", "SQUARED_DIFFERENCE", "SUB")
_QUANTIZED_INPUT = Condition("a quantized input", lambda node: node.input().quantization is not None)


class CpuRef(Backend):
    name = "CpuRef"
    summary = "numpy definitions, for checking; runs only when named"
    support = LayerSupport(
        [
            *(row(op, "T -> T") for op in (*_UNARY, "AVERAGE_POOL_2D", "MAX_POOL_2D")),
            *(row(op, "T, T -> T") for op in (*_BINARY, "BATCH_MATMUL")),
            *(row(op, "T, T, T? -> T") for op in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")),
            *(row(op, "T, int32 -> T") for op in ("MEAN", "RESIZE_NEAREST_NEIGHBOR", "TRANSPOSE")),
            row("CONCATENATION", "T... -> T"),
            row("DEQUANTIZE", "T -> float32", types=("float16",)),
            row("DEQUANTIZE", "T -> float32", _QUANTIZED_INPUT, types=("int8", "uint8")),
            row("PAD", "T, int32|int64 -> T"),
            row("RESHAPE", "T, int32? -> T"),
        ]
    )

    def lower(self, node: Node, plan: PlanBuilder) -> None:
        plan.add_callback(node, partial(evaluate, node))
