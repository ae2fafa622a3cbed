"""Static nodes: those that only unpack a constant, so that their output counts as a constant too."""

from __future__ import annotations

import numpy as np

from tercel.graph.constant import Array, Constant
from tercel.graph.ir import Node, Tensor
from tercel.host.description import Subgraph
from tercel.host.names import NUMPY_TYPES


def _dequantized(source: Tensor, stored: Constant) -> Constant | None:
    if source.dtype == "float16":
        return stored.derive("float32", lambda values: values.astype(np.float32))
    quantization = source.quantization
    if source.dtype not in ("int8", "uint8", "int16") or quantization is None:
        return None
    along_axis = [1] * len(source.shape)
    if not quantization.per_tensor:
        count, axis = len(quantization.scales), quantization.axis
        if source.shape[axis : axis + 1] != (count,) or len(quantization.zero_points) != count:
            return None
        along_axis[axis] = count

    def dequantize(values: Array) -> Array:
        scales = np.array(quantization.scales, np.float32).reshape(along_axis)
        zero_points = np.array(quantization.zero_points[: scales.size], np.float32).reshape(along_axis)
        return (values.astype(np.float32) - zero_points) * scales

    return stored.derive(("dequantize", quantization), dequantize)


def _unpacked(node: Node, subgraph: Subgraph) -> Constant | None:
    if node.op not in ("DEQUANTIZE", "DENSIFY") or len(node.inputs) != 1 or len(node.outputs) != 1:
        return None
    source, output = node.inputs[0], node.output
    if source is None or source.constant is None or output.encoding or output.is_variable:
        return None
    if node.op == "DEQUANTIZE":
        return _dequantized(source, source.constant) if output.dtype == "float32" and not source.encoding else None
    sparsity, shape = subgraph.sparsity.get(source.index), source.shape
    if sparsity is None or source.dtype != output.dtype or source.dtype not in NUMPY_TYPES:
        return None
    return source.constant.derive(
        ("densify", shape, sparsity.signature()), lambda values: sparsity.densify(values, shape)
    )


def mark_static_nodes(subgraph: Subgraph) -> frozenset[int]:
    """Makes the output of each static node a constant, and returns those nodes."""
    static = set()
    for index, node in subgraph.nodes.items():
        if constant := _unpacked(node, subgraph):
            node.output.constant = constant
            node.output.shape = node.input().shape
            static.add(index)
    return frozenset(static)
