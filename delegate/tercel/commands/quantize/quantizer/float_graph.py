"""The subgraph to quantize. Its operators are merged first, since every tensor that is left is rounded to 8 bits."""

from dataclasses import dataclass, replace

import numpy as np

from tercel.base.errors import TercelError
from tercel.commands.quantize.quantizer.operators import USUAL_MASK, floats, is_float
from tercel.graph.editor import Editor
from tercel.graph.ir import Graph, Node, Tensor
from tercel.ops.accuracy import UNPACKING
from tercel.ops.operator import Trait, ops_with
from tercel.passes.fuse.batch_norm import fold_with_activations
from tercel.tflite.model import Model
from tercel.tflite.reader import read_shape_signature
from tercel.tflite.tables import too_new
from tercel.tflite.writer import replace_subgraph


@dataclass(frozen=True)
class Layer:
    index: int  # of the operator in the float model
    op: str
    name: str  # its output tensor's
    weights: int  # how many


@dataclass(frozen=True)
class FloatLayer(Layer):
    reason: str


class FloatGraph:
    """In `graph`, weights that DEQUANTIZE or DENSIFY unpack are plain constants."""

    def __init__(self, model: Model, signature: str | None) -> None:
        if model.flatbuffer.newer:
            raise too_new(model.flatbuffer.newer)
        self.model, self.subgraph = model, model.subgraph_of(signature)
        self.graph = graph = model.graph(self.subgraph)
        _refuse_quantized(model.name, graph)
        self._stored_nodes = list(graph.nodes)
        for tensor in floats([*graph.inputs, *(each for each in graph.tensors if each.is_variable)]):
            tensor.constant = None
        self._unpackers: list[Node] = []
        self._unpacked: dict[Tensor, Tensor] = {}  # the constant that stands for each of their outputs
        editor = Editor(graph)
        self._unpack(editor)
        if not any(-1 in read_shape_signature(tensor)[1:] for tensor in graph.inputs):
            _pooling_as_mean(editor)
        fold_with_activations(editor, ops_with(Trait.WEIGHTED), USUAL_MASK)
        editor.finish()
        graph.nodes.sort(key=lambda node: node.index)  # a layer keeps its place

    def layer(self, node: Node, weights: list[Tensor]) -> Layer:
        """As the file has it, before anything was folded into it."""
        stored = self._stored_nodes[node.index]
        return Layer(node.index, stored.op, stored.output.name if stored.outputs else "", sum(t.size for t in weights))

    def write(self, nodes: list[Node], inputs: list[Tensor], outputs: list[Tensor]) -> bytes:
        """The file with these in the subgraph. Weights that stay in float stay packed too."""
        graph = Graph(nodes, inputs, outputs, stored=self.graph.stored)
        Editor(graph).redirect({constant: output for output, constant in self._unpacked.items()})
        needed = {*graph.outputs, *(tensor for node in nodes for tensor in node.reads())}
        for node in reversed(self._unpackers):
            if node.output in needed:
                needed.add(node.input())
        graph.nodes = [*(node for node in self._unpackers if node.output in needed), *nodes]
        return replace_subgraph(self.model, self.subgraph, graph).content

    def _unpack(self, editor: Editor) -> None:
        for node in editor.nodes(*UNPACKING):
            source = self._unpacked.get(node.input(), node.input())
            if source.constant and source.dtype in ("float32", "float16"):
                values = source.constant.derive_unread(lambda: "float32", lambda stored: stored.astype(np.float32))
                self._unpacked[node.output] = replace(node.output, shape=source.shape, constant=values)
                self._unpackers.append(node)
                editor.remove(node, "it only unpacks weights")
        editor.redirect(self._unpacked)


def _refuse_quantized(name: str, graph: Graph) -> None:
    """An 8-bit input that is only dequantized or cast does not count."""
    for tensor in graph.tensors:
        if tensor.quantization and "int" in tensor.dtype and tensor not in graph.inputs:
            raise TercelError(
                f"{name} is already quantized ({tensor.name!r} is {tensor.dtype}): start from the float model"
            )


def _pooling_as_mean(editor: Editor) -> None:
    """A pooling must keep its input's scale, which is coarse for the average of a whole image. MEAN has its own."""
    for node in editor.nodes("AVERAGE_POOL_2D"):
        source, window = node.input(), (node.attrs["filter_height"], node.attrs["filter_width"])
        is_plain = is_float(source) and node.attrs["fused_activation_function"] == "NONE"
        if is_plain and source.shape[1:3] == window and node.output.shape[1:3] == (1, 1):
            axes = Tensor.of(np.array([1, 2], np.int32), f"{node.output.name}_axes")
            editor.replace([node], [Node("MEAN", [source, axes], node.outputs, {"keep_dims": True})])
