"""Stores a subgraph's weights in fewer bits. Its activations stay float, so it needs no calibration."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tercel.base.errors import TercelError
from tercel.commands.quantize.quantizer.float_graph import FloatGraph, FloatLayer, Layer
from tercel.commands.quantize.quantizer.operators import is_float
from tercel.graph.constant import Array, Constant
from tercel.graph.ir import Node, Quantization, Tensor
from tercel.graph.narrow import int4_constant, pack_int4
from tercel.graph.types import TYPES
from tercel.ops.operator import filter_axis, operands_of
from tercel.tflite.model import Model

_FEWEST_WEIGHTS = 1024
_TABLE_INPUTS = {"GATHER": 0, "EMBEDDING_LOOKUP": 1, "BATCH_MATMUL": 1}
_CLIPPINGS = (1.0, 0.9, 0.8, 0.7, 0.6)  # of the largest weight: with 4 bits, finer steps may pay for cutting it off
_LARGEST_HALF, _LEAST_SCALE = 65504, 2.0**-24


def _position(node: Node) -> int | None:
    """Of the weights, if they are constant floats."""
    operands = operands_of(node.op)
    position = operands.weights if operands else _TABLE_INPUTS.get(node.op)
    weights = None if position is None else node.optional(position)
    return position if is_float(weights) and weights.constant and is_float(node.output) else None


def _rounded(rows: Array, dtype: str, in_halves: bool) -> tuple[Array, Array]:
    """With a symmetric scale for each row."""
    low, high = TYPES[dtype].range if dtype == "int4" else (-127, 127)
    whole = np.maximum(rows.max(1, keepdims=True) / high, rows.min(1, keepdims=True) / low)

    def steps(scales: Array) -> Array:
        return np.clip(np.rint(rows / scales), low, high)

    candidates = np.maximum([whole * each for each in _CLIPPINGS[: None if dtype == "int4" else 1]], _LEAST_SCALE)
    candidates = candidates.astype(np.float32)
    if in_halves:  # XNNPACK keeps only the upper 16 bits
        candidates = ((candidates.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32).astype(np.float16)
    errors = [np.square(steps(scales) * scales - rows).sum(1) for scales in candidates]
    best = candidates[np.argmin(errors, axis=0), np.arange(len(rows))]
    return steps(best).astype(np.int8), best.ravel()


def _in_integers(weights: Tensor, dtype: str, axis: int | None, block_size: int = 0) -> Tensor:
    """With a scale for each block of the last axis, or else for each index of `axis`, or else one for all."""
    values = np.moveaxis(weights.value, axis or 0, 0)
    rows = values.reshape(-1, block_size) if block_size else values.reshape(1 if axis is None else len(values), -1)
    steps, scales = _rounded(rows, dtype, bool(block_size))
    stored = np.moveaxis(steps.reshape(values.shape), 0, axis or 0)
    quantization = Quantization(tuple(scales.tolist()), (0,) * len(scales), axis or 0)
    if block_size:
        blocks = Tensor.of(scales.reshape(len(values), -1), f"{weights.name}_scales")
        quantization = Quantization((), (0,), 0, block_size, blocks)
    constant = int4_constant(Constant.of(pack_int4(stored)), stored.shape) if dtype == "int4" else Constant.of(stored)
    return Tensor(weights.name, dtype, stored.shape, quantization, constant)


class WeightQuantizer:
    """It has the interface of `Quantizer`. Older runtimes take only one scale for a dense layer or a table."""

    def __init__(self, model: Model, signature: str | None, dtype: str, block_size: int, by_row: bool) -> None:
        self._source, self._dtype, self._block_size = FloatGraph(model, signature), dtype, block_size
        self._row_axis = 0 if by_row else None
        self._positions = {node: at for node in self._source.graph.nodes if (at := _position(node)) is not None}
        self._obstacles = {node: reason for node in self._positions if (reason := self._obstacle(node))}
        self.layers = [self._layer(node) for node in self._positions if node not in self._obstacles]
        if not self.layers:
            raise TercelError(f"{model.name} has nothing to quantize: no layer has {_FEWEST_WEIGHTS} float weights")
        self.other_subgraphs = model.subgraph_count - 1
        self._stored: dict[object, Tensor] = {}

    def left_in_float(self, skip: Collection[int] = ()) -> list[FloatLayer]:
        reasons = {node: "it is skipped" for node in self._positions if node.index in skip} | self._obstacles
        return [
            FloatLayer(**vars(self._layer(node)), reason=reasons[node]) for node in self._positions if node in reasons
        ]

    def build(self, skip: Collection[int] = (), io: str = "float32") -> bytes:
        graph, chosen = self._source.graph, {layer.index for layer in self.layers} - set(skip)
        nodes = [
            new
            for node in graph.nodes
            for new in (self._narrowed(node) if node in self._positions and node.index in chosen else [node.changed()])
        ]
        return self._source.write(nodes, list(graph.inputs), list(graph.outputs))

    def _layer(self, node: Node) -> Layer:
        return self._source.layer(node, [node.input(self._positions[node])])

    def _obstacle(self, node: Node) -> str | None:
        weights = node.input(self._positions[node])
        if weights.size < _FEWEST_WEIGHTS:
            return f"it has fewer than {_FEWEST_WEIGHTS} weights"
        if not np.abs(weights.value).max() <= _LARGEST_HALF:
            return "its weights are too large, or not finite"
        if node.attrs.get("batch_dims"):
            return "it gathers in batches"
        is_depthwise = node.op == "DEPTHWISE_CONV_2D" and self._dtype != "float16"
        return "a depthwise layer has few weights, and loses much with them" if is_depthwise else None

    def _once(self, weights: Tensor, dtype: str, axis: int | None = None, block_size: int = 0) -> Tensor:
        key = weights, dtype, axis, block_size
        if key not in self._stored:
            is_half = dtype == "float16"
            self._stored[key] = Tensor.of(weights.value.astype(dtype), weights.name) if is_half else _in_integers(*key)
        return self._stored[key]

    def _narrowed(self, node: Node) -> list[Node]:
        position, dtype = self._positions[node], self._dtype
        weights = node.input(position)

        def reading(tensor: Tensor, version: int = 1, **attrs: object) -> Node:
            inputs = [*node.inputs[:position], tensor, *node.inputs[position + 1 :]]
            return node.changed(inputs=inputs, version=max(node.version, version), attrs=node.attrs | attrs)

        if dtype == "float16" or node.op not in ("CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP", "GATHER"):
            stored = (
                self._once(weights, dtype) if dtype == "float16" else self._once(weights, "int8", filter_axis(node))
            )
            unpacked = Tensor(f"{weights.name}_float32", "float32", weights.shape)
            return [Node("DEQUANTIZE", [stored], [unpacked], version=3 if dtype == "float16" else 5), reading(unpacked)]
        if node.op == "CONV_2D":
            return [reading(self._once(weights, "int8", 0), 5)]
        if node.op == "GATHER":
            return self._gathered(node)
        is_even = len(weights.shape) == 2 and weights.channels % 2 == 0
        block_size = (
            self._block_size if is_even and self._block_size and weights.channels % self._block_size == 0 else 0
        )
        stored = self._once(weights, dtype if is_even else "int8", self._row_axis, block_size)
        if node.op == "EMBEDDING_LOOKUP":
            return [reading(stored, 3)]
        return [reading(stored, 9 if self._row_axis is None else 12, asymmetric_quantize_inputs=True)]

    def _gathered(self, node: Node) -> list[Node]:
        """GATHER takes one scale for its table, so those of the rows are gathered beside them."""
        weights, output, axis = node.input(), node.output, node.attrs["axis"] % len(node.input().shape)
        table, unit = self._once(weights, "int8", axis), Quantization((1.0,), (0,))
        sizes = [size if each == axis else 1 for each, size in enumerate(weights.shape)]
        scales = Tensor.of(table.affine.scale_array.reshape(sizes), f"{weights.name}_scales")
        rows = replace(output, name=f"{output.name}_int8", dtype="int8", quantization=unit)
        steps, after = replace(output, name=f"{output.name}_steps"), len(sizes) - axis - 1
        picked = (*sizes[:axis], *output.shape[axis : len(output.shape) - after], *[1] * after)
        factors = Tensor(f"{output.name}_scales", "float32", picked)
        return [
            node.changed(
                inputs=[replace(table, quantization=unit), node.input(1)], outputs=[rows], version=max(node.version, 2)
            ),
            Node("DEQUANTIZE", [rows], [steps], version=2),
            node.changed(inputs=[scales, node.input(1)], outputs=[factors]),
            Node("MUL", [steps, factors], node.outputs, {"fused_activation_function": "NONE"}),
        ]
