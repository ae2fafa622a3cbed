"""Finds the partitions that are too light to pay for cutting TFLite's own run of operators in two."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from tercel.compiler.analysis.shape_values import needed_values
from tercel.graph.ir import Node, Tensor
from tercel.ops.forms import Refusal
from tercel.ops.operator import OPERATORS, Trait, has_trait

TOO_LIGHT = Refusal(
    "its partition, between operators that TFLite runs, is too light to pay for itself (claim-all takes it)",
    "light partition",
    "set the option claim-all, which may be slower, or get the operators around it claimed",
)

# Shapes are placeholders, so work is counted in elementwise operators. A cut costs about 0.3 microseconds, and
# XNNPACK can no longer compute in place across it. In chains that alternate with XNNPACK's operators, tercel drew
# level with stock at 4 to 8 elementwise operators, at 16,000 dense weights, and at 1,000 weights of a convolution.
_ENOUGH_WORK = 8
_WEIGHTS_WORTH_AN_OPERATOR = {"CONV_2D": 128, "FULLY_CONNECTED": 2048}


def _work(node: Node) -> int:
    if (
        node.op not in OPERATORS
    ):  # a loop, a composite, a variable, or a plug-in's operator for which TFLite may have no kernel
        return _ENOUGH_WORK
    if has_trait(node, Trait.VIEW) or node.output.follows_from_shapes:
        return 0
    if node.op in _WEIGHTS_WORTH_AN_OPERATOR:
        return 1 + node.input(1).size // _WEIGHTS_WORTH_AN_OPERATOR[node.op]
    is_heavy = OPERATORS[node.op].multiply_adds or has_trait(node, Trait.RECURRENT) or node.op == "RFFT2D"
    return _ENOUGH_WORK if is_heavy else 1


def _partitions(nodes: Sequence[Node]) -> list[list[Node]]:
    """As TFLite cuts them: it and the delegate take turns, and each runs all of its nodes that are ready."""
    turns: dict[Tensor, int] = {}
    claimed = defaultdict(list)
    for node in nodes:
        turn = max((turns.get(tensor, 0) for tensor in node.reads()), default=0)
        turn += (turn + (bool(node.backend) != bool(nodes[0].backend))) % 2
        turns.update(dict.fromkeys(node.outputs, turn))
        if node.backend:
            claimed[turn].append(node)
    return list(claimed.values())


def _writes(partition: Sequence[Node], tensors: Collection[Tensor]) -> bool:
    return any(tensor in tensors for node in partition for tensor in node.outputs)


def nodes_to_give_back(nodes: Sequence[Node], kept: Collection[Tensor]) -> set[Node]:
    """`nodes` are a subgraph's, in order, without those that only unpack a constant."""
    declined = [node for node in nodes if not node.backend]
    from_tflite = {tensor for node in declined for tensor in node.outputs}
    to_tflite = {tensor for node in declined for tensor in node.reads()}
    partitions = _partitions(nodes)
    light = [
        partition
        for partition in partitions
        if any(tensor in from_tflite for node in partition for tensor in node.reads())
        and _writes(partition, to_tflite)
        and not _writes(partition, kept)
        and sum(map(_work, partition)) < _ENOUGH_WORK
    ]
    if light and len(light) == len(partitions):
        light.remove(max(light, key=lambda partition: sum(map(_work, partition))))
    # Those stay whose shape arithmetic the others need.
    while light:
        given_back = {node for partition in light for node in partition}
        needed = needed_values(nodes, {node for node in nodes if node.backend} - given_back)
        if not any(_writes(partition, needed) for partition in light):
            return given_back
        light = [partition for partition in light if not _writes(partition, needed)]
    return set()
