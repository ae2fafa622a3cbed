"""A run of claimed nodes that TFLite sees as one node."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Sequence

from tercel.backends.compiler import compile_graph
from tercel.graph.ir import Graph, Node, Shape
from tercel.host.claim import Claim
from tercel.host.report import PartitionReport
from tercel.plan.plan import Plan


class Partition:
    def __init__(self, claim: Claim, nodes: Sequence[int], outputs: Iterable[int]) -> None:
        self._options = claim.options
        self._nodes = [claim.subgraph.nodes[index] for index in nodes if index not in claim.static]
        self._tensors = {tensor for node in self._nodes for tensor in (*node.reads(), *node.outputs)}
        produced = {tensor.index for node in self._nodes for tensor in node.outputs}
        variable = {tensor.index for tensor in self._tensors if tensor.constant is None}
        self.inputs = sorted(variable - produced)
        # A static node's output may leave the partition, but only for others, which compile it as a constant.
        self.outputs = [index for index in outputs if index in produced]
        self._weights: dict[int, object] = {}
        self._report = PartitionReport(tuple(nodes))
        claim.report.partitions.append(self._report)

    def _build_graph(self, input_shapes: Sequence[Shape]) -> Graph:
        """A copy that the compiler may change."""
        tensors = {tensor.index: copy.copy(tensor) for tensor in self._tensors}
        for index, shape in zip(self.inputs, input_shapes, strict=True):
            tensors[index].shape = shape
        nodes = [
            Node(
                node.op,
                [tensor and tensors[tensor.index] for tensor in node.inputs],
                [tensors[tensor.index] for tensor in node.outputs],
                dict(node.attrs),
                node.version,
                list(node.sources),
                node.backend,
            )
            for node in self._nodes
        ]
        return Graph(nodes, [tensors[index] for index in self.inputs], [tensors[index] for index in self.outputs])

    def compile(self, input_shapes: Sequence[Shape], threads: int) -> Plan:
        options = dataclasses.replace(self._options, number_of_threads=threads)
        plan = compile_graph(self._build_graph(input_shapes), options)
        # The plugin drops old plans, but a later shape may need their packed weights again.
        self._weights.update({id(weight): weight for weight in plan.weights})
        self._report.plan = plan
        return plan
