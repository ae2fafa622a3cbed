"""The operators that are quantized, each with the version that has its int8 form. Their traits say the rest."""

import math
from collections.abc import Iterable
from typing import TypeGuard

from tercel.graph.ir import Node, Tensor
from tercel.graph.types import STORED_RANGES
from tercel.ops.accuracy import is_layer
from tercel.ops.conditions import CLAMPS_AND_OPERATORS
from tercel.ops.operator import Trait, has_trait

LOWEST, HIGHEST = STORED_RANGES["int8"]
STEPS = HIGHEST - LOWEST
USUAL_MASK = 1e4  # from here on, a constant may stand for infinity

_BY_VERSION = {
    1: "ELU EXPAND_DIMS GATHER_ND HARD_SWISH LEAKY_RELU PRELU RELU_0_TO_1 RELU_N1_TO_1 RESHAPE SELECT_V2 SQUEEZE",
    2: "ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION DEPTH_TO_SPACE GATHER "
    "GELU L2_NORMALIZATION LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX "
    "REDUCE_MIN RELU RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SELECT SLICE SOFTMAX SPACE_TO_BATCH_ND "
    "SPACE_TO_DEPTH SPLIT SPLIT_V STRIDED_SLICE SUB SUM TANH TRANSPOSE UNPACK",
    3: "BROADCAST_TO CONV_2D DEPTHWISE_CONV_2D MUL REVERSE_V2 TILE TRANSPOSE_CONV",
    4: "FULLY_CONNECTED",
}
INT8_VERSIONS = {op: version for version, ops in _BY_VERSION.items() for op in ops.split()}
_WITHOUT_INT16 = """BATCH_TO_SPACE_ND DEPTH_TO_SPACE ELU GATHER_ND GELU HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX PRELU
RELU_0_TO_1 RELU_N1_TO_1 SPACE_TO_BATCH_ND SPACE_TO_DEPTH ARG_MAX ARG_MIN TILE SUM PADV2 BATCH_MATMUL"""
OPERATORS_IN = {"int8": set(INT8_VERSIONS), "int16": set(INT8_VERSIONS) - set(_WITHOUT_INT16.split())}
# What these read or write spans orders of magnitude, which 256 even steps cannot hold.
WIDE = ("DIV", "EXP", "LOG", "POW", "RSQRT", "SQRT", "SQUARE", "SQUARED_DIFFERENCE")
ARITHMETIC = ("ADD", "MUL", "SUB")
RANKING = ("ARG_MAX", "ARG_MIN", "LOG_SOFTMAX", "REDUCE_MAX", "REDUCE_MIN", "SOFTMAX")

# Outside these inputs, the result does not change, or by less than half of its step.
SATURATION = {
    **CLAMPS_AND_OPERATORS,
    "HARD_SWISH": (-3.0, math.inf),
    "LOGISTIC": (-6.5, 6.5),
    "TANH": (-3.25, 3.25),
}


def is_float(tensor: Tensor | None) -> TypeGuard[Tensor]:
    return tensor is not None and tensor.dtype == "float32"


def floats(tensors: Iterable[Tensor | None]) -> list[Tensor]:
    return list(filter(is_float, tensors))


def activations(node: Node) -> list[Tensor]:
    """The float inputs that are not constant."""
    return [tensor for tensor in floats(node.inputs) if not tensor.constant]


def constants(node: Node) -> list[Tensor]:
    """The float inputs that are."""
    return [tensor for tensor in floats(node.inputs) if tensor.constant]


def passes_values_on(node: Node) -> bool:
    """Whether each value of the outputs is one of the inputs'."""
    return node.op in INT8_VERSIONS and has_trait(node, Trait.MOVES | Trait.PICKS | Trait.JOINS)


def takes_extreme(node: Node) -> bool:
    """Whether each result is the largest or the least of some values."""
    return passes_values_on(node) and has_trait(node, Trait.FUNCTION | Trait.POOLING | Trait.REDUCTION)


def largest_factor(node: Node) -> int:
    """From input steps to output steps, that every runtime takes."""
    return {"HARD_SWISH": 32, "LEAKY_RELU": 127}.get(node.op, 255)


def is_heavy(node: Node) -> bool:
    """Whether int8 saves enough time or bytes here to pay for a QUANTIZE and a DEQUANTIZE."""
    is_table = node.op == "GATHER" and node.input().constant is not None
    return is_layer(node) or is_table
