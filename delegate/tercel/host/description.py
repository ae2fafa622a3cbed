"""Turns the plugin's description of a subgraph (native/tflite/describe.cc) into tensors and nodes."""

from __future__ import annotations

import ctypes
import struct
from typing import Any

import numpy as np

from tercel.graph.constant import Array, Constant, array_at
from tercel.graph.ir import INTERMEDIATES, Node, Quantization, Tensor
from tercel.graph.narrow import int4_constant, quantize_in_blocks
from tercel.graph.sparse import Level, Sparsity
from tercel.graph.subgraph import Subgraph
from tercel.graph.types import NUMPY_TYPES, name_of_c_type
from tercel.host.model import Model
from tercel.host.protocol import Record, decode
from tercel.host.stored import StoredConstants
from tercel.ops.builtins import name_of_operator
from tercel.ops.operator import OPERATORS, Release


def _read_span(span: list[int], dtype: str) -> Array:
    address, count = span
    return array_at(address, (count,), dtype)


def _read_numbers(span: list[int], code: str) -> tuple[Any, ...]:
    """`code` is the struct module's, for a type of 4 bytes."""
    address, count = span
    return struct.unpack(f"{count}{code}", ctypes.string_at(address, 4 * count)) if count else ()


def _read_quantization(record: Record) -> Quantization | None:
    scales = _read_numbers(record["scales"], "f") if "scales" in record else ()
    if not scales:
        return None
    zero_points = _read_numbers(record["zero_points"], "i") or (0,)
    # Newer runtimes keep a single zero point where all are the same.
    return Quantization(scales, zero_points * len(scales) if len(zero_points) == 1 else zero_points, record["axis"])


def _attach_constant(tensor: Tensor, data: list[int], constants: StoredConstants) -> None:
    address, size_bytes = data
    dtype, shape = tensor.dtype, tensor.shape
    is_int4 = dtype == "int4" and not tensor.encoding
    if dtype not in NUMPY_TYPES and not is_int4:
        dtype, shape = "uint8", (size_bytes,)
    elif tensor.encoding:
        shape = (size_bytes // np.dtype(dtype).itemsize,)
    elif tensor.size_bytes > size_bytes:
        tensor.encoding = "truncated"
        return
    elif is_int4:
        dtype, shape = "uint8", (tensor.size_bytes,)
    stored = constants.add(tensor.index, address, size_bytes)
    tensor.constant = Constant(
        lambda: f"{stored.digest()}{dtype}{shape}", lambda: stored.view(shape, dtype), (stored,), in_model=True
    )
    if is_int4:
        tensor.constant = int4_constant(tensor.constant, tensor.shape)


def _read_tensor(record: Record, shape: list[int], first_index: int, constants: StoredConstants) -> Tensor:
    tensor = Tensor(
        decode(record["name"]),
        name_of_c_type(record["type"]),
        tuple(shape),
        _read_quantization(record),
        index=first_index + record["index"],
        is_variable="is_variable" in record,
    )
    if "sparsity" in record:
        tensor.encoding = "sparse"
    elif "quantization_kind" in record:
        tensor.encoding = "specially quantized"
    if "data" in record:
        _attach_constant(tensor, record["data"], constants)
    return tensor


def _read_sparsity(record: Record) -> Sparsity:
    levels = (
        level["size"]
        if "size" in level
        else Level(_read_span(level["segments"], "int32"), _read_span(level["indices"], "int32"))
        for level in record["levels"]
    )
    return Sparsity(tuple(record["order"]), tuple(record["block_map"]), tuple(levels))


def _read_node(record: Record, tensors: dict[int, Tensor], litert: Release) -> Node:
    op = name_of_operator(record["code"], decode(record.get("custom_name", "")))
    node = Node(
        op,
        [tensors.get(index) for index in record["inputs"]],
        [tensors[index] for index in record["outputs"] if index >= 0],
        version=record.get("version", 1),
        sources=[record["index"]],
    )
    if operator := OPERATORS.get(op):
        address, size_bytes = record["params"], operator.params_size_bytes(node.version, litert)
        node.attrs = operator.parse(node.version, ctypes.string_at(address, size_bytes) if address else b"", litert)
    if "intermediates" in record:
        node.attrs[INTERMEDIATES] = [tensors[index] for index in record["intermediates"] if index >= 0]
    node.attrs.update({name: record[name] for name in ("callees", "variable") if name in record})
    if "name" in record:
        node.attrs["name"] = decode(record["name"])
    if "custom_options" in record:
        node.attrs["custom_options"] = _read_span(record["custom_options"], "uint8").tobytes()
    return node


def _read_graph(graph: Record, shapes: list[list[int]], model: Model, constants: StoredConstants) -> Subgraph:
    records, first = graph["tensors"], graph.get("first_tensor", 0)
    own = {
        record["index"]: _read_tensor(record, shape, first, constants)
        for record, shape in zip(records, shapes, strict=True)
    }
    for record in records:
        if blocks := record.get("blocks"):
            form = blocks["size"], blocks["shape"], blocks["has_zero_points"]
            quantize_in_blocks(own[record["index"]], own.get(blocks["scales"]), *form)
    constants.check_length()
    return Subgraph(
        {record["index"]: _read_node(record, own, model.litert) for record in graph["nodes"]},
        {tensor.index: tensor for tensor in own.values()},
        frozenset(first + index for index in graph["outputs"]),
        {first + each["index"]: _read_sparsity(each["sparsity"]) for each in records if "sparsity" in each},
        {first + each["index"]: tuple(each["signature"]) for each in records if "signature" in each},
        graph["context"] == model.main_context,
        model.preserves_all_tensors,
    )


class _Callees:
    def __init__(self, description: Record, model: Model, constants: StoredConstants) -> None:
        pairs = zip(description["callees"], description["shapes"][1:], strict=True)
        self._graphs = {graph["number"]: (graph, shapes) for graph, shapes in pairs}
        self._model = model
        self._constants = constants

    def open(self, number: int) -> Subgraph | None:
        if number not in self._graphs:
            return None
        graph, shapes = self._graphs[number]
        parameters, results = ([graph["first_tensor"] + each for each in graph[side]] for side in ("inputs", "outputs"))
        subgraph = _read_graph(graph, shapes, self._model, self._constants)
        return subgraph._replace(open_callee=self.open, number=number, parameters=parameters, results=results)


def read_subgraph(description: Record, model: Model, constants: StoredConstants) -> Subgraph:
    """`constants` gets those of the subgraph, and of each that is opened through it."""
    subgraph = _read_graph(description, description["shapes"][0], model, constants)
    if subgraph.is_main and model.main_outputs is not None:
        subgraph = subgraph._replace(outputs=frozenset(model.main_outputs))
    open_callee, shared = _Callees(description, model, constants).open, frozenset(description["shared_variables"])
    return subgraph._replace(open_callee=open_callee, shared_variables=shared)
