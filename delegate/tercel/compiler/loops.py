"""Takes out of a loop's body the work that need not be done, or not be done there.

Keras exports each LSTM and GRU as a loop that gathers a step of its input, multiplies that by some weights, and
rebuilds its whole output from two slices and the new step.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from tercel.compiler.analysis.calls import unchanging
from tercel.compiler.analysis.shape_values import sizes_from_data
from tercel.compiler.analysis.updates import sole_update
from tercel.graph.ir import Node, Tensor
from tercel.graph.subgraph import Subgraph
from tercel.ops.operator import OPERATORS, Trait, has_trait


class RowWrite(NamedTuple):
    row: Tensor
    place: Tensor


class Body:
    """What is left of one, and what has been taken out."""

    def __init__(self, body: Subgraph, nodes: list[Node], rewrites: bool) -> None:
        self.nodes = nodes
        self.before: list[Node] = []  # these run once, ahead of the loop
        self.row_writes: dict[int, RowWrite] = {}  # by the position of the value that they write into
        self.stepless = dict[int, str]()  # the nodes that are in neither list, and why
        self._parameters = [body.tensors[index] for index in body.parameters]
        self._results = [body.tensors[index] for index in body.results]
        self._makers = {tensor: node for node in self.nodes for tensor in node.outputs}
        self._uses = Counter([*self._results, *(tensor for node in self.nodes for tensor in node.reads())])
        self._fixed = {each for each, is_fixed in zip(self._parameters, unchanging(body), strict=True) if is_fixed}
        if rewrites:
            for position in range(len(self._parameters)):
                self._write_in_place(position)
            self._lift()

    def only_updates(self, position: int) -> bool:
        """Whether one DYNAMIC_UPDATE_SLICE makes the value's successor, and nothing else reads the value."""
        update = sole_update(self._results[position], self._makers, self._uses)
        return update is not None and update.input() is self._parameters[position]

    def _maker(self, tensor: Tensor, *ops: str) -> Node | None:
        node = self._makers.get(tensor)
        return node if node and node.op in ops else None

    def _same_number(self, tensor: Tensor) -> Tensor:
        node = self._maker(tensor, "RESHAPE", "EXPAND_DIMS")
        return self._same_number(node.input()) if node else tensor

    def _one_less(self, tensor: Tensor) -> Tensor | None:
        node = self._maker(tensor, "ADD")
        if node and node.attrs["fused_activation_function"] == "NONE":
            for number, step in (node.reads(), node.reads()[::-1]):
                if _holds_only(step, 1) and step.size == 1:
                    return self._same_number(number)
        return None

    def _leading(self, vector: Tensor, rest: int) -> Tensor | None:
        """Its first number, if all the others are `rest`."""
        node = self._maker(vector, "CONCATENATION", "PACK")
        if node and node.input().size == 1 and all(_holds_only(tensor, rest) for tensor in node.reads()[1:]):
            return self._same_number(node.input())
        return None

    def _is_one_row(self, tensor: Tensor) -> bool:
        node = self._maker(tensor, "RESHAPE", "EXPAND_DIMS")
        argument = node.optional(1) if node else None
        if node is None or argument is None:
            return False
        if joined := self._maker(argument, "CONCATENATION", "PACK"):
            argument = joined.input()
        return bool(argument.constant) and argument.numbers[:1] == [int(node.op == "RESHAPE")]

    def _write_in_place(self, position: int) -> None:
        whole, joined = self._parameters[position], self._maker(self._results[position], "CONCATENATION")
        if joined is None or joined.attrs["axis"] != 0 or len(joined.inputs) != 3:
            return
        head, row, tail = joined.reads()
        first, second = self._maker(head, "SLICE"), self._maker(tail, "SLICE")
        if not (first and second and first.input() is second.input() is whole and self._is_one_row(row)):
            return
        index, following = self._leading(first.input(2), -1), self._leading(second.input(1), 0)
        if (
            index
            and following
            and self._one_less(following) is index
            and _holds_only(first.input(1), 0)
            and _holds_only(second.input(2), -1)
            and [self._uses[each] for each in (whole, head, tail, joined.output)] == [2, 1, 1, 1]
            and all(each.quantization == whole.quantization for each in (head, row, tail, joined.output))
        ):
            self.row_writes[position] = RowWrite(row, index)
            self.nodes = [node for node in self.nodes if node not in (first, second, joined)]
            self.stepless |= {each.index: "the step's output is written in place" for each in (first, second, joined)}

    def _is_counter(self, tensor: Tensor) -> bool:
        pairs = zip(self._parameters, self._results, strict=True)
        return not tensor.shape and any(each is tensor and self._one_less(result) is each for each, result in pairs)

    def _is_fixed(self, node: Node) -> bool:
        """Whether it gives the same in every round, and cannot fail where the loop has none."""
        reads = [tensor for tensor in node.reads() if tensor.constant is None]
        if node.op not in OPERATORS or not reads or not self._fixed.issuperset(reads) or sizes_from_data(node):
            return False
        may_fail = node.output.dtype.startswith("int") or OPERATORS[node.op].table_input is not None
        return not (may_fail or node.output.follows_from_shapes or has_trait(node, Trait.MAY_FAIL))

    def _for_every_step(self, layer: Node) -> tuple[Node, Node] | None:
        """A layer on one step of a sequence, as the layer on all of it and the choice of one step."""
        gather = self._maker(layer.input(), "GATHER") if layer.op == "FULLY_CONNECTED" else None
        if gather is None or not all(tensor.constant for tensor in layer.reads()[1:]):
            return None
        sequence, step = gather.input(), layer.input()
        if (
            sequence not in self._fixed
            or sequence.constant
            or not self._is_counter(gather.input(1))
            or (gather.attrs["axis"], gather.attrs["batch_dims"]) != (0, 0)
            or not (len(sequence.shape) == 3 and sequence.channels == layer.input(1).channels)
            or sequence.quantization != step.quantization
        ):
            return None
        products = layer.output.like((*sequence.shape[:-1], layer.output.channels))
        lifted = layer.changed(inputs=[sequence, *layer.inputs[1:]], outputs=[products])
        lifted.attrs = layer.attrs | {"keep_num_dims": True}
        return lifted, gather.changed(inputs=[products, gather.input(1)], outputs=layer.outputs)

    def _lift(self) -> None:
        remaining = []
        for node in self.nodes:
            if self._is_fixed(node):
                self.before.append(node)
                self._fixed.update(node.outputs)
            elif pair := self._for_every_step(node):
                self.before.append(pair[0])
                remaining.append(pair[1])
            else:
                remaining.append(node)
        self.nodes = remaining


def _holds_only(tensor: Tensor, number: int) -> bool:
    return tensor.constant is not None and set(tensor.numbers) == {number}
