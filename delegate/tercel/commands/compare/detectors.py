"""Cuts a model in two before it chooses. A list of objects or an arg-max changes wholly with a last bit of a score."""

from typing import NamedTuple

from tercel.graph.ir import Node, Tensor
from tercel.ops.families.detection import DETECTION
from tercel.ops.families.elementwise import COMPARISONS
from tercel.tflite.model import Model
from tercel.tflite.writer import isolate_subgraph

_CHOOSING = (DETECTION, "ARG_MAX", "ARG_MIN", "TOPK_V2", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
_STEPPING = (*COMPARISONS, "CEIL", "FLOOR", "ROUND", "SIGN")


class Halves(NamedTuple):
    network: Model  # it has the model's inputs, and gives those of the other half
    selection: Model  # the operators that choose, and all that follows from them
    outputs: list[int]  # the positions, among the model's outputs, of those that the selection gives


def _chooses(node: Node, rounded: set[Tensor]) -> bool:
    """`rounded` holds the tensors whose last bits may differ between kernels."""
    is_truncation = node.op == "CAST" and not node.output.dtype.startswith(("float", "complex"))
    return node.op in _CHOOSING or ((node.op in _STEPPING or is_truncation) and not rounded.isdisjoint(node.reads()))


def cut_before_choice(model: Model, subgraph: int) -> Halves | None:
    """None unless an output follows from a choice."""
    graph = model.graph(subgraph)
    rounded = {t for node in graph.nodes for t in node.outputs if t.quantization or t.dtype.startswith("float")}
    made: set[Tensor] = set()
    nodes = []
    for node in graph.nodes:
        if _chooses(node, rounded) or not made.isdisjoint(node.reads()):
            nodes.append(node)
            made.update(node.outputs)
    outputs = {position: tensor for position, tensor in enumerate(graph.outputs) if tensor in made}
    if not outputs:
        return None
    between = [each for node in nodes for each in node.reads() if each not in made and not each.constant]
    graph.outputs = list(dict.fromkeys(between))
    network = isolate_subgraph(model, graph)
    graph.nodes, graph.inputs, graph.outputs = nodes, graph.outputs, list(outputs.values())
    return Halves(network, isolate_subgraph(model, graph), list(outputs))
