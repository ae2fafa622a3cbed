"""Binds the subgraphs of a WHILE or an IF to its inputs."""

from __future__ import annotations

from collections.abc import Sequence

from tercel.graph.ir import Node, Tensor
from tercel.graph.subgraph import Subgraph
from tercel.ops.forms import FIXED_SIZE, Refusal

CALLS = ("IF", "WHILE")
COMPOSITE = "STABLEHLO_COMPOSITE"
_UNROLL = "unroll it when converting; the operators in its subgraphs are claimed as it is"
UNSEEN = Refusal(
    "this runtime does not show the delegate its subgraphs, or the model has no constant", "subgraph", _UNROLL
)
_MISFIT = Refusal("its subgraphs do not take and give the same plain tensors as it does", "subgraph", _UNROLL)


def unchanging(body: Subgraph) -> list[bool]:
    """For each value of a loop, whether the body hands it on as it came."""
    return [parameter == result for parameter, result in zip(body.parameters, body.results, strict=True)]


def _fits(subgraph: Subgraph, indices: Sequence[int], outer: Sequence[Tensor]) -> bool:
    inner = [subgraph.tensors.get(index) for index in indices]
    is_plain = all(each and each.dtype in FIXED_SIZE and not each.encoding for each in (*inner, *outer))
    return is_plain and [each and each.dtype for each in inner] == [each.dtype for each in outer]


def add_unread_parameters(callee: Subgraph, arguments: Sequence[Tensor]) -> None:
    """TFLite describes only the tensors that some node uses."""
    for index, argument in zip(callee.parameters, arguments, strict=False):
        if index not in callee.tensors:
            callee.tensors[index] = argument.like(argument.shape)
            callee.tensors[index].index = index


def is_closed(callee: Subgraph) -> bool:
    """Whether each tensor is one parameter, or else is constant or computed."""
    made = {tensor.index for each in callee.nodes.values() for tensor in each.outputs}
    given = {index for index, tensor in callee.tensors.items() if tensor.constant} | made
    parameters = set(callee.parameters)
    return len(parameters - given) == len(callee.parameters) and callee.tensors.keys() <= given | parameters


def _bind(subgraph: Subgraph, arguments: Sequence[Tensor], are_fixed: Sequence[bool]) -> None:
    for index, argument, is_fixed in zip(subgraph.parameters, arguments, are_fixed, strict=True):
        parameter = subgraph.tensors[index]
        if is_fixed and argument.constant:  # so that weights which are passed in can be packed
            parameter.constant, parameter.shape = argument.constant, argument.shape


def open_callees(node: Node, caller: Subgraph) -> tuple[Subgraph, Subgraph] | Refusal:
    """The condition and the body of a WHILE, or the two branches of an IF, each a copy of its own."""
    callees = [callee for number in node.attrs.get("callees", ()) if (callee := caller.open_callee(number))]
    if len(callees) != 2:
        return UNSEEN
    flag, is_loop = Tensor("", "bool", ()), node.op == "WHILE"
    arguments = node.reads()[not is_loop :]
    if None in node.inputs or not (is_loop or (node.inputs and node.input().dtype == flag.dtype)):
        return _MISFIT
    for callee, results in zip(callees, ([flag] if is_loop else node.outputs, node.outputs), strict=True):
        add_unread_parameters(callee, arguments)
        fits = _fits(callee, callee.parameters, arguments) and _fits(callee, callee.results, results)
        if not (fits and is_closed(callee)):
            return _MISFIT
    if is_loop and not _fits(callees[1], callees[1].results, arguments):
        return _MISFIT
    for callee in callees:
        _bind(callee, arguments, unchanging(callees[1]) if is_loop else [True] * len(arguments))
    return callees[0], callees[1]
