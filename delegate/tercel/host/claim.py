"""Decides which backend takes each node of a subgraph."""

from __future__ import annotations

from tercel.backends.registry import BACKENDS
from tercel.graph.ir import Node, Tensor
from tercel.host.description import Subgraph
from tercel.host.report import NodeReport, SubgraphReport, TensorReport
from tercel.host.state import declined_for_state
from tercel.host.static import mark_static_nodes
from tercel.options import Options


class Claim:
    """Sets `backend` on each node that tercel takes."""

    def __init__(self, subgraph: Subgraph, options: Options) -> None:
        self.subgraph = subgraph
        self.options = options
        self.static = mark_static_nodes(subgraph)
        self._reasons: dict[int, str] = {}  # for each declined node
        for_state = declined_for_state(subgraph)
        for index, node in subgraph.nodes.items():
            if index not in self.static and (reason := for_state.get(index) or self._assign(node)):
                self._reasons[index] = reason
        self._assign_static_nodes()
        self.report = SubgraphReport(
            [self._report_node(index, node) for index, node in subgraph.nodes.items() if node.op != "DELEGATE"]
        )

    @property
    def nodes(self) -> list[int]:
        return [index for index in self.subgraph.nodes if index not in self._reasons]

    def _assign(self, node: Node) -> str:
        """Gives the node to the first backend that supports it, or says why none does."""
        refusals = {}
        for name in self.options.backends:
            refusal = BACKENDS[name].support.refusal(node)
            if refusal is None:
                node.backend = name
                return ""
            refusals[name] = refusal
        if len(set(refusals.values())) == 1:
            return refusals[self.options.backends[0]]
        return "; ".join(f"{name}: {refusal}" for name, refusal in refusals.items())

    def _assign_static_nodes(self) -> None:
        """A claimed static node never writes its output, so it is claimed only if nobody would read that."""
        if not self.static:
            return
        nodes = self.subgraph.nodes
        producers = {nodes[index].output: index for index in self.static}
        consumers: dict[Tensor, list[int]] = {tensor: [] for tensor in producers}
        for index, node in nodes.items():
            for tensor in node.reads():
                if tensor in consumers:
                    consumers[tensor].append(index)

        def reason_to_decline(node: Node) -> str:
            if node.output.index in self.subgraph.outputs:
                return "it unpacks a constant that is an output of the model"
            if any(consumer in self._reasons for consumer in consumers[node.output]):
                return "it unpacks a constant for an operator that TFLite runs"
            if producers.get(node.input()) in self._reasons:
                return "it unpacks a constant that comes from an operator that TFLite runs"
            return ""

        pending = set(self.static)
        while declined := {index: reason for index in pending if (reason := reason_to_decline(nodes[index]))}:
            self._reasons.update(declined)
            pending -= declined.keys()
        for index in pending:
            nodes[index].backend = self.options.backends[0]

    def _report_node(self, index: int, node: Node) -> NodeReport:
        return NodeReport(
            index,
            node.op,
            tuple(_report_tensor(tensor) if tensor else None for tensor in node.inputs),
            tuple(map(_report_tensor, node.outputs)),
            node.backend,
            self._reasons.get(index, ""),
            index in self.static,
        )


def _report_tensor(tensor: Tensor) -> TensorReport:
    return TensorReport(tensor.index, tensor.name, tensor.dtype, tensor.shape, tensor.constant is not None)
