"""Writes graphs as a .tflite file. Of a tensor or node that was read from one, only what has changed is written anew.

A -1 in a tensor's shape is a dynamic dimension, stored as 1. A constant whose `encoding` is "sparse" is stored
compressed along its last axis, for DENSIFY to read. A custom operator keeps its bytes in attrs["custom_options"].
"""

import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import tflite
from tercel.base.errors import TercelError
from tercel.graph.constant import Array
from tercel.graph.ir import INTERMEDIATES, Graph, Node, Quantization, Tensor
from tercel.graph.narrow import pack_int4
from tercel.tflite.generated import BLOCKWISE, GENERATED
from tercel.tflite.model import Model
from tercel.tflite.reader import read_attributes, read_blocks, read_operator, read_options, read_quantization
from tercel.tflite.schema import BUILTIN_CODES, CUSTOM_OPTIONS, TENSOR_TYPES, encode_attribute, options_table
from tercel.tflite.tables import Flatbuffer, Table, pack, text, too_new

# These name operators or place tensors by their indices.
_POSITIONAL_METADATA = (b"OfflineMemoryAllocation", b"model_control_dependencies")

# This attribute of a new composite may hold the graph itself.
DECOMPOSITION = "decomposition_subgraph_index"

_Numbers = dict[Tensor, int]


@dataclass(frozen=True)
class Signature:
    """An entry point. It calls the graph's inputs and outputs by their tensors' names."""

    key: str = "serving_default"
    graph: int = 0


def write_model(graphs: Sequence[Graph], signatures: Sequence[Signature] = (Signature(),)) -> bytes:
    """The contents of a new file. WHILE and IF refer to graphs by their place in `graphs`."""
    assert not any(graph.stored for graph in graphs), "a graph that was read needs the rest of its file"
    graphs = list(graphs)
    for graph in graphs:  # it grows
        decompositions = dict.fromkeys(node.attrs.get(DECOMPOSITION) for node in graph.nodes)
        graphs += [each for each in decompositions if isinstance(each, Graph) and each not in graphs]
    writer = _Writer(graphs)
    return writer.finish(description=b"Written by tercel", signature_defs=list(map(writer.signature, signatures)))


def replace_subgraph(model: Model, subgraph: int, graph: Graph) -> Model:
    """The model with a changed version of one of its graphs, which has as many inputs and outputs as before.

    The tensors in `graph.tensors` keep their places. Other tensors, buffers and operator codes are stored if used.
    """
    writer, root = _rewriter(model, subgraph, graph), model.flatbuffer.root
    is_intact = _keeps_places(graph) and len(writer.numbers[subgraph]) == len(graph.stored.get("tensors", ()))
    metadata = [each for each in root.get("metadata", ()) if is_intact or each.get("name") not in _POSITIONAL_METADATA]
    try:
        content = writer.finish(
            signature_defs=[
                writer.redirected(each) if each["subgraph_index"] == subgraph else each
                for each in root.get("signature_defs", ())
            ],
            metadata=[each.changed(buffer=writer.old_buffer(each["buffer"])) for each in metadata],
            metadata_buffer=_int32(list(map(writer.old_buffer, root.numbers("metadata_buffer")))),
        )
    except LookupError as error:
        raise TercelError(f"{model.name} is damaged: a signature or metadata refers to nothing") from error
    return Model(model.name, _with_archive(content, model.content))


def isolate_subgraph(model: Model, graph: Graph) -> Model:
    """A model that runs a changed version of any of this one's graphs as its first, without signatures or metadata."""
    return Model(model.name, _rewriter(model, 0, graph).finish(signature_defs=[], metadata=[], metadata_buffer=None))


def _rewriter(model: Model, place: int, graph: Graph) -> "_Writer":
    if model.flatbuffer.newer and not _keeps_places(graph):
        raise too_new(model.flatbuffer.newer)  # it may refer to tensors or operators by their indices
    graphs = [graph if each == place else model.graph(each) for each in range(model.subgraph_count)]
    return _Writer(graphs, model.flatbuffer)


def _keeps_places(graph: Graph) -> bool:
    tensors, nodes = (range(len(graph.stored.get(vector, ()))) for vector in ("tensors", "operators"))
    places = [tensor.index for tensor in graph.tensors[: len(tensors)]], [node.sources for node in graph.nodes]
    return places == (list(tensors), [[index] for index in nodes])


def _int32(values: Any) -> Array:
    return np.array(values, np.int32)


def _number_tensors(graph: Graph) -> _Numbers:
    used = [tensor for node in graph.nodes for tensor in (*node.reads(), *node.outputs)]
    used += [tensor for node in graph.nodes for tensor in node.attrs.get(INTERMEDIATES, ())]
    every = dict.fromkeys([*graph.tensors, *graph.inputs, *used, *graph.outputs])
    every |= dict.fromkeys(scales for each in every if (scales := each.quantization and each.affine.block_scales))
    return {tensor: index for index, tensor in enumerate(every)}


def _indices(tensors: Sequence[Tensor], numbers: _Numbers, stored: Table, vector: str) -> Array:
    """With the gaps that the stored vector has."""
    indices = [numbers[tensor] for tensor in tensors]
    for place, index in enumerate(stored.numbers(vector)):
        if index < 0:
            indices.insert(place, index)
    return _int32(indices)


class _Writer:
    """If the old file has something that the schema lacks, it is included, and its buffers and codes stay in place."""

    def __init__(self, graphs: Sequence[Graph], old: Flatbuffer | None = None) -> None:
        self._graphs, self.numbers = graphs, [_number_tensors(graph) for graph in graphs]
        self._root = old.root if old else Table("Model", version=3)
        self._included = old if old and old.newer else None
        kept = self._root if self._included else Table("Model")
        self._buffers = [each.inlined() for each in kept.get("buffers", ())] or [Table("Buffer")]  # 0 is for no data
        self._buffer_numbers: dict[object, int] = {index: index for index in range(len(self._buffers))}
        self._codes: list[Table] = list(kept.get("operator_codes", ()))
        self._code_numbers = {tuple(code.items()): index for index, code in enumerate(self._codes)}
        self._subgraphs = [self._subgraph(place) for place in range(len(graphs))]

    def finish(self, **fields: Any) -> bytes:
        tables = {"subgraphs": self._subgraphs, "buffers": self._buffers, "operator_codes": self._codes}
        return pack(self._root.changed(**tables, **fields), self._included)

    def signature(self, signature: Signature) -> Table:
        graph, numbers = self._graphs[signature.graph], self.numbers[signature.graph]
        sides = {
            side: [Table("TensorMap", name=t.name.encode(), tensor_index=numbers[t]) for t in dict.fromkeys(tensors)]
            for side, tensors in (("inputs", graph.inputs), ("outputs", graph.outputs))
        }
        return Table("SignatureDef", signature_key=signature.key.encode(), subgraph_index=signature.graph, **sides)

    def redirected(self, signature: Table) -> Table:
        """An old signature, whose names go to the graph's inputs and outputs in the same positions as before."""
        place, sides = signature["subgraph_index"], {}
        for side in ("inputs", "outputs"):
            moved = {tensor.index: number for tensor, number in self.numbers[place].items()}
            moved.update(
                zip(self._graphs[place].stored.numbers(side), self._subgraphs[place].numbers(side), strict=True)
            )
            sides[side] = [port.changed(tensor_index=moved[port["tensor_index"]]) for port in signature.get(side, ())]
        return signature.changed(**sides)

    def old_buffer(self, index: int) -> int:
        return index and self._buffer(index, self._root["buffers"][index].inlined())

    def _buffer(self, source: object, buffer: Table) -> int:
        """All that come from one source are stored once."""
        if source not in self._buffer_numbers:
            self._buffer_numbers[source] = len(self._buffers)
            self._buffers.append(buffer)
        return self._buffer_numbers[source]

    def _subgraph(self, place: int) -> Table:
        graph, numbers = self._graphs[place], self.numbers[place]
        stored: Table = graph.stored or Table("SubGraph", name=b"graph_%d" % place if place else b"main")
        return stored.changed(
            tensors=[self._tensor(tensor, numbers) for tensor in numbers],
            inputs=_indices(graph.inputs, numbers, stored, "inputs"),
            outputs=_indices(graph.outputs, numbers, stored, "outputs"),
            operators=[self._operator(node, numbers) for node in graph.nodes],
        )

    def _tensor(self, tensor: Tensor, numbers: _Numbers) -> Table:
        stored: Table = tensor.stored or Table("Tensor")
        changes: dict[str, Any] = {"is_variable": tensor.is_variable}
        changes["type"] = TENSOR_TYPES.get(tensor.dtype, stored.get("type"))
        if not stored or tensor.name != text(stored.get("name")):
            changes["name"] = tensor.name.encode()
        if not stored or list(tensor.shape) != stored.numbers("shape"):
            changes["shape"] = _int32([1 if size == -1 else size for size in tensor.shape])
            changes |= {"shape_signature": _int32(tensor.shape) if -1 in tensor.shape else None, "has_rank": True}
        if tensor.block_size:
            changes["quantization"] = _in_blocks(tensor, stored, numbers)
        elif tensor.encoding and (blocks := read_blocks(stored)):
            _check_places(tensor, blocks, numbers)
        elif tensor.quantization != read_quantization(stored) or read_blocks(stored):
            changes["quantization"] = tensor.quantization and _quantization(tensor.quantization)
        if stored and tensor.constant and tensor.constant.in_model:
            changes["buffer"] = self.old_buffer(stored["buffer"])
        elif tensor.constant:
            values, changes["sparsity"] = tensor.value, None
            if tensor.encoding == "sparse":
                values, changes["sparsity"] = values[values != 0], _sparsity(values)
            elif tensor.dtype == "int4":
                values = pack_int4(values)
            data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
            changes["buffer"] = self._buffer((tensor.constant, tensor.encoding), Table("Buffer", data=data))
        elif not self._included:
            changes["buffer"] = 0
        return stored.changed(**changes)

    def _operator(self, node: Node, numbers: _Numbers) -> Table:
        stored: Table = (node.stored or Table("Operator")).inlined()
        if isinstance(decomposition := node.attrs.get(DECOMPOSITION), Graph):
            node = node.changed(attrs=node.attrs | {DECOMPOSITION: self._graphs.index(decomposition)})
        is_custom = CUSTOM_OPTIONS in node.attrs or not (stored or node.op in BUILTIN_CODES)
        changes = {} if is_custom else _options(node, stored)
        if is_custom:
            changes[CUSTOM_OPTIONS] = np.frombuffer(node.attrs.get(CUSTOM_OPTIONS, b""), np.uint8)
        if INTERMEDIATES in node.attrs:
            changes[INTERMEDIATES] = _indices(node.attrs[INTERMEDIATES], numbers, stored, INTERMEDIATES)
        code = self._root["operator_codes"][stored["opcode_index"]] if stored else _code(node.op, is_custom)
        assert not stored or read_operator(code)[0] == node.op, "another operator needs a new node"
        code = code.changed(version=node.version)
        if (index := self._code_numbers.setdefault(tuple(code.items()), len(self._codes))) == len(self._codes):
            self._codes.append(code)
        return stored.changed(
            opcode_index=index,
            inputs=_int32([-1 if tensor is None else numbers[tensor] for tensor in node.inputs]),
            outputs=_indices(node.outputs, numbers, stored, "outputs"),
            **changes,
        )


def _code(op: str, is_custom: bool) -> Table:
    number = BUILTIN_CODES["CUSTOM" if is_custom else op]
    narrow = min(number, BUILTIN_CODES["PLACEHOLDER_FOR_GREATER_OP_CODES"])
    name = op.encode() if is_custom else None
    return Table("OperatorCode", builtin_code=number, deprecated_builtin_code=narrow, custom_code=name)


def _options(node: Node, stored: Table) -> dict[str, Any]:
    """The operator's fields that hold its attributes, unless they are as stored."""
    kind, options = options_table(node.op), read_options(node.op, stored)
    attrs = {name: value for name, value in node.attrs.items() if name != INTERMEDIATES}
    if kind is None or (stored and attrs == read_attributes(node.op, stored)):
        return {}
    encoded = {name: encode_attribute(node.op, name, value) for name, value in attrs.items()}
    union = "" if hasattr(tflite.BuiltinOptions, kind) else "2"
    return {
        f"builtin_options{union}": (Table(kind) if options is None else options).changed(**encoded),
        f"builtin_options{union}_type": getattr(getattr(tflite, f"BuiltinOptions{union}"), kind),
    }


def _quantization(quantization: Quantization) -> Table:
    return Table(
        "QuantizationParameters",
        scale=quantization.scale_array,
        zero_point=np.array(quantization.zero_points, np.int64),
        quantized_dimension=quantization.axis,
    )


def _in_blocks(tensor: Tensor, stored: Table, numbers: _Numbers) -> Table:
    """XNNPACK runs only the older form, which has no block_shape. That is for int4 with float16 scales alone."""
    scales = tensor.affine.block_scales
    assert scales is not None
    if (blocks := read_blocks(stored)) and blocks["block_size"] == tensor.block_size:
        return stored["quantization"].changed(details=blocks.changed(scales=numbers[scales]))
    is_older = (tensor.dtype, scales.dtype, len(tensor.shape)) == ("int4", "float16", 2)
    shape = None if is_older else _int32([1] * (len(tensor.shape) - 1) + [tensor.block_size])
    blocks = Table(BLOCKWISE, scales=numbers[scales], zero_points=-1, block_size=tensor.block_size, block_shape=shape)
    kind = getattr(GENERATED.QuantizationDetails, BLOCKWISE)
    return Table("QuantizationParameters", details=blocks, details_type=kind)


def _check_places(tensor: Tensor, blocks: Table, numbers: _Numbers) -> None:
    """The graph does not know what these blocks refer to, so that must not have moved."""
    unmoved = {number for each, number in numbers.items() if each.index == number}
    if not {blocks["scales"], blocks["zero_points"]} <= {-1, *unmoved}:
        raise TercelError(f"the {tensor.encoding} tensor {tensor.name!r} would lose its scales")


def _sparsity(values: Array) -> Table:
    present = values.reshape(-1, values.shape[-1]) != 0
    dense = [Table("DimensionMetadata", dense_size=size) for size in values.shape[:-1]]
    compressed = Table(
        "DimensionMetadata",
        format=tflite.DimensionType.SPARSE_CSR,
        array_segments_type=tflite.SparseIndexVector.Int32Vector,
        array_segments=Table("Int32Vector", values=_int32([0, *present.sum(axis=1).cumsum()])),
        array_indices_type=tflite.SparseIndexVector.Int32Vector,
        array_indices=Table("Int32Vector", values=_int32(present.nonzero()[1])),
    )
    return Table("SparsityParameters", traversal_order=_int32(range(values.ndim)), dim_metadata=[*dense, compressed])


def _with_archive(content: bytes, original: bytes) -> bytes:
    """Label files lie in a zip archive behind the flatbuffer. Its offsets count from the start of the file."""
    try:
        with zipfile.ZipFile(io.BytesIO(original)) as source:
            members = [(member, source.read(member)) for member in source.infolist()]
    except zipfile.BadZipFile:
        return content
    file = io.BytesIO()
    file.write(content)
    with zipfile.ZipFile(file, "w") as archive:
        for member, data in members:
            archive.writestr(member, data)
    return file.getvalue()
