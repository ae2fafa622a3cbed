"""Finds the state that a block of nodes may change where it lies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from tercel.graph.ir import Node, Tensor
from tercel.ops.families.updates import UPDATE


def sole_update(result: Tensor, makers: Mapping[Tensor, Node], uses: Mapping[Tensor, int]) -> Node | None:
    """The DYNAMIC_UPDATE_SLICE that makes the result, if nothing else needs the tensor that it updates."""
    node = makers.get(result)
    return node if node and node.op == UPDATE and uses[node.input()] == 1 else None


def update_variables(
    nodes: list[Node], latest: Mapping[Tensor, Tensor], others: Iterable[Tensor]
) -> dict[Tensor, Node]:
    """Has the update of each variable that is read for nothing else take the variable itself.

    `latest` has each variable's last value, and `others` what else leaves the nodes. Returns the reads that it removed.
    """
    makers = {tensor: node for node in nodes for tensor in node.outputs}
    uses = Counter([*latest.values(), *others, *(tensor for node in nodes for tensor in node.reads())])
    removed = {}
    for state, value in latest.items():
        update = sole_update(value, makers, uses)
        read = update and makers.get(update.input())
        is_only_read = read and read.op == "RESHAPE" and read.inputs == [state] and uses[state] == 1
        if update and read and is_only_read and read.attrs["new_shape"] == (state.shape or None):
            nodes[nodes.index(update)] = update.changed(inputs=[state, *update.inputs[1:]])
            nodes.remove(read)
            removed[state] = read
    return removed
