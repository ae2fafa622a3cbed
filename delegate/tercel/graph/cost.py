"""How much arithmetic an operator asks for."""

from __future__ import annotations

from tercel.graph.ir import Node

_WEIGHTED = ("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def multiply_adds_of(node: Node) -> int:
    """Of a convolution or matrix product whose shapes are known, and 0 for any other operator."""
    if node.op in _WEIGHTED:
        return node.output.size * node.input(1).size // max(node.output.channels, 1)
    if node.op == "TRANSPOSE_CONV":
        return node.input(2).size * node.input(1).size // max(node.input(2).channels, 1)
    if node.op == "BATCH_MATMUL":
        return node.output.size * node.input().shape[-2 if node.attrs["adj_x"] else -1]
    return 0
