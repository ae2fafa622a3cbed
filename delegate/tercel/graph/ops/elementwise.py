"""Arithmetic and conversions, element by element."""

from __future__ import annotations

from tercel.graph.ir import Node, Shape
from tercel.graph.operator import Operator
from tercel.graph.ops.activations import FUSED_ACTIVATION
from tercel.graph.ops.shapes import broadcast, same_shape


def _binary(node: Node) -> list[Shape]:
    return [broadcast(node.input(0).shape, node.input(1).shape)]


OPERATORS = (
    Operator("ADD", _binary, (FUSED_ACTIVATION,), max_version=5),
    Operator("DIV", _binary, (FUSED_ACTIVATION,), max_version=2),
    Operator("FLOOR_DIV", _binary, max_version=3),
    Operator("MAXIMUM", _binary, max_version=4),
    Operator("MINIMUM", _binary, max_version=4),
    Operator("MUL", _binary, (FUSED_ACTIVATION,), max_version=7),
    Operator("PRELU", _binary),
    Operator("SQUARED_DIFFERENCE", _binary, max_version=2),
    Operator("SUB", _binary, (FUSED_ACTIVATION,), max_version=5),
    Operator("CAST", same_shape, max_version=8),
    Operator("DENSIFY", same_shape),
    Operator("DEQUANTIZE", same_shape, max_version=8),
    Operator("QUANTIZE", same_shape, max_version=3),
    Operator("RSQRT", same_shape, max_version=3),
    Operator("SQRT", same_shape, max_version=2),
    Operator("SQUARE", same_shape),
)
