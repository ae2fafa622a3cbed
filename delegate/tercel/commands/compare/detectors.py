"""Cuts a detector in two. Its list of objects changes wholly with a last bit of a score, and so cannot be judged."""

from typing import NamedTuple

from tercel.graph.ir import Tensor
from tercel.ops.families.detection import DETECTION
from tercel.tflite.model import Model
from tercel.tflite.writer import isolate_subgraph


class Halves(NamedTuple):
    network: Model  # it has the model's inputs, and gives those of the other half
    selection: Model  # the detection operators, and all that follows from them
    outputs: list[int]  # the positions, among the model's outputs, of those that the selection gives


def cut_before_detection(model: Model, subgraph: int) -> Halves | None:
    """None unless an output comes from a detection operator."""
    graph = model.graph(subgraph)
    made: set[Tensor] = set()
    nodes = []
    for node in graph.nodes:
        if node.op == DETECTION or not made.isdisjoint(node.reads()):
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
