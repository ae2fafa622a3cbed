"""Puts the nodes of a STABLEHLO_COMPOSITE's decomposition in its place.

Its name decides nothing: the decomposition is what TFLite's own kernel runs, and the passes find the patterns in it.
"""

from __future__ import annotations

from collections.abc import Mapping

from tercel.compiler.analysis.calls import add_unread_parameters, is_closed
from tercel.compiler.analysis.unpacking import unpack_constants
from tercel.graph.ir import Node, Tensor
from tercel.graph.subgraph import Subgraph
from tercel.ops.forms import Refusal

_WITHOUT = "export the model without this composite; the operators in its decomposition are claimed as it is"
UNSEEN = Refusal(
    "this runtime does not show the delegate its decomposition, or the model has no constant", "subgraph", _WITHOUT
)
_MISFIT = Refusal("its decomposition does not take and give the same tensors as it does", "subgraph", _WITHOUT)


def _are_alike(own: Tensor | None, given: Tensor) -> bool:
    if own is None or own.dtype != given.dtype or own.encoding or given.encoding:
        return False
    return own.quantization == given.quantization or given.constant is not None


def _substitute(nodes: list[Node], equals: Mapping[Tensor, Tensor]) -> None:
    for node in nodes:
        node.inputs = [tensor and equals.get(tensor, tensor) for tensor in node.inputs]
        node.outputs = [equals.get(tensor, tensor) for tensor in node.outputs]


def _fits(node: Node, decomposition: Subgraph) -> bool:
    inner, outer = [*decomposition.parameters, *decomposition.results], [*node.reads(), *node.outputs]
    if None in node.inputs or (len(decomposition.parameters), len(inner)) != (len(node.inputs), len(outer)):
        return False
    return is_closed(decomposition) and all(map(_are_alike, map(decomposition.tensors.get, inner), outer))


def splice(node: Node, decomposition: Subgraph) -> list[Node] | Refusal:
    """The decomposition's nodes, changed to read the composite's inputs and write its outputs.

    TFLite passes bytes alone, so weights have the quantization that the decomposition gives them.
    """
    add_unread_parameters(decomposition, node.reads())
    if not _fits(node, decomposition):
        return _MISFIT
    nodes, copies = list(decomposition.nodes.values()), []
    arguments, outputs = dict[Tensor, Tensor](), dict[Tensor, Tensor]()
    for index, argument in zip(decomposition.parameters, node.reads(), strict=True):
        parameter = decomposition.tensors[index]
        if parameter.quantization == argument.quantization:
            arguments[parameter] = argument
        else:
            parameter.constant, parameter.shape = argument.constant, argument.shape
    _substitute(nodes, arguments)
    unpack_constants(decomposition)
    made = {tensor for each in nodes if not each.only_unpacks for tensor in each.outputs}
    for index, output in zip(decomposition.results, node.outputs, strict=True):
        result = decomposition.tensors[index]
        if result in made and result not in outputs:
            outputs[result] = output
        else:
            copies.append(Node("RESHAPE", [arguments.get(result, result)], [output], {"new_shape": None}, sources=[-1]))
    nodes = [*(each for each in nodes if not each.only_unpacks), *copies]
    _substitute(nodes, outputs)
    return nodes
