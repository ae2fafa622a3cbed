"""Cuts a partition into segments, whose shapes are known when they begin, and orders those with its loops and branches.

native/program/records.h says what the instructions do.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from tercel.compiler.analysis.calls import unchanging
from tercel.compiler.analysis.shape_values import needed_values, sizes_from_data
from tercel.compiler.assignment import Assignment
from tercel.compiler.segment import Segment
from tercel.graph.ir import Node, Tensor
from tercel.graph.types import ITEM_BYTES
from tercel.plan.program import Part
from tercel.plan.records import BRANCH, LOOP, RUN, SWAP, WRITE_ROW, Instruction

Delivery = tuple[Tensor, int]  # a tensor, and the value that is to hold it


class Scheduler:
    def __init__(self, checks_shapes_late: bool) -> None:
        self.checks_shapes_late = checks_shapes_late
        self.item_bytes: list[int] = []
        self.blocks: list[list[Instruction]] = []
        self.segments: list[Segment] = []

    def new_value(self, tensor: Tensor) -> int:
        self.item_bytes.append(ITEM_BYTES.get(tensor.dtype, 0))  # SHAPE may read a type that has no size
        return len(self.item_bytes) - 1

    def add_block(self, instructions: list[Instruction]) -> int:
        self.blocks.append(instructions)
        return len(self.blocks) - 1


class Block:
    """Some nodes of one subgraph, on their way to instructions. `values` has the tensors that are there already."""

    def __init__(
        self, scheduler: Scheduler, owner: Assignment, values: dict[Tensor, int], needed: Collection[Tensor]
    ) -> None:
        self._scheduler = scheduler
        self._owner = owner
        self._values = values
        self._needed = needed  # the shape arithmetic that some shape depends on
        self._instructions: list[Instruction] = []
        self._pending: list[Node] = []
        self._made: dict[Tensor, None] = {}  # by the pending nodes
        self._stepless: dict[int, str] = {}
        self._wanted: list[Delivery] = []

    def build(
        self, nodes: Sequence[Node], wanted: Iterable[Delivery], stepless: Mapping[int, str] | None = None
    ) -> list[Instruction]:
        self._wanted, self._stepless = list(wanted), dict(stepless or {})
        last_reads = {tensor: position for position, node in enumerate(nodes) for tensor in node.reads()}
        for position, node in enumerate(nodes):

            def is_read_later(tensor: Tensor, position: int = position) -> bool:
                return last_reads.get(tensor, -1) >= position

            if node in self._owner.callees:
                (self._add_loop if node.op == "WHILE" else self._add_branch)(node, is_read_later)
                continue
            if self._made.keys() & sizes_from_data(node):
                self._end_segment(is_read_later)
            self._pending.append(node)
            self._made.update(dict.fromkeys(node.outputs))
        remaining, self._wanted = self._wanted, []
        self._end_segment(lambda tensor: False, remaining)
        if self._stepless:
            self._owner.program.partitions.append(Part(self._stepless))
        return self._instructions

    def _end_segment(self, is_read_later: Callable[[Tensor], bool], more: Sequence[Delivery] = ()) -> None:
        """The values of `more` are the caller's alone, and may be overwritten."""
        made, nodes, self._made, self._pending = self._made, self._pending, {}, []
        deliveries = [each for each in self._wanted if each[0] in made]
        self._wanted = [each for each in self._wanted if each[0] not in made]
        self._values.update(deliveries)
        for tensor in made:
            if tensor not in self._values and is_read_later(tensor):
                self._values[tensor] = self._scheduler.new_value(tensor)
                deliveries.append((tensor, self._values[tensor]))
        deliveries += more
        if not deliveries:
            self._stepless |= {node.index: "its result is not used" for node in nodes}
            return
        outputs = [tensor for tensor, _ in deliveries]
        read = {*outputs, *(tensor for node in nodes for tensor in node.reads())}
        outside = sorted((each for each in read - made.keys() if not each.constant), key=self._values.__getitem__)
        sizing = {tensor for node in nodes for tensor in sizes_from_data(node)}
        sizes = [tensor for tensor in outside if tensor in sizing or tensor in self._needed]
        inputs = [tensor for tensor in outside if tensor not in sizes]
        reads, numbers = ([self._values[tensor] for tensor in each] for each in (inputs, sizes))
        segments = self._scheduler.segments
        self._instructions.append(Instruction(RUN, [len(segments)], reads, numbers, [value for _, value in deliveries]))
        stepless, self._stepless = self._stepless, {}
        late = self._scheduler.checks_shapes_late
        segments.append(Segment(self._owner, nodes, inputs, sizes, outputs, self._needed, stepless, late))

    def _callee_block(
        self, callee: Assignment, values: dict[Tensor, int], nodes: Sequence[Node] | None = None
    ) -> tuple[Block, Sequence[Node]]:
        nodes = _running(callee) if nodes is None else nodes
        return Block(self._scheduler, callee, values, needed_values(nodes, set(nodes))), nodes

    def _call(self, callee: Assignment, arguments: Sequence[int | None], results: Sequence[int]) -> int:
        subgraph = callee.subgraph
        block, nodes = self._callee_block(callee, _parameters(callee, arguments))
        wanted = zip(map(subgraph.tensors.__getitem__, subgraph.results), results, strict=True)
        return self._scheduler.add_block(block.build(nodes, wanted, unpacking_of(subgraph.nodes.values())))

    def _add_branch(self, node: Node, is_read_later: Callable[[Tensor], bool]) -> None:
        first, second = callees = self._owner.callees[node]
        self._stepless[node.index] = f"runs subgraph {first.subgraph.number} or {second.subgraph.number} natively"
        flag = self._scheduler.new_value(node.input()) if node.input().constant else None
        self._end_segment(is_read_later, [] if flag is None else [(node.input(), flag)])
        arguments = [self._values.get(tensor) for tensor in node.reads()[1:]]
        results = list(map(self._scheduler.new_value, node.outputs))
        blocks = [self._call(callee, arguments, results) for callee in callees]
        flags = [self._values[node.input()] if flag is None else flag]
        self._instructions.append(Instruction(BRANCH, blocks, flags, (), results))
        self._values.update(zip(node.outputs, results, strict=True))

    def _add_loop(self, node: Node, is_read_later: Callable[[Tensor], bool]) -> None:
        condition, body = self._owner.callees[node]
        self._stepless[node.index] = f"runs subgraphs {condition.subgraph.number} and {body.subgraph.number} natively"
        new_value, wanted = self._scheduler.new_value, {tensor for tensor, _ in self._wanted}
        carried, copies = dict[int, int](), dict[int, int]()
        for position, (tensor, is_fixed) in enumerate(zip(node.reads(), unchanging(body.subgraph), strict=True)):
            if not is_fixed:
                carried[position] = copies[position] = new_value(tensor)
            elif tensor.constant and (is_read_later(node.outputs[position]) or node.outputs[position] in wanted):
                copies[position] = new_value(tensor)
        self._end_segment(is_read_later, [(node.input(position), value) for position, value in copies.items()])
        arguments = [copies.get(position, self._values.get(tensor)) for position, tensor in enumerate(node.reads())]
        flag = new_value(Tensor("", "bool", ()))
        blocks = [self._call(condition, arguments, [flag]), self._add_body(body, arguments, carried)]
        self._instructions.append(Instruction(LOOP, blocks, [flag], (), list(carried.values())))
        self._values.update(
            (each, value) for each, value in zip(node.outputs, arguments, strict=True) if value is not None
        )

    def _add_body(self, callee: Assignment, arguments: Sequence[int | None], carried: Mapping[int, int]) -> int:
        from tercel.compiler.loops import Body  # only here, since loading the delegate should be quick

        subgraph, new_value = callee.subgraph, self._scheduler.new_value
        body, values = (
            Body(subgraph, _running(callee), callee.options.allows("loop-rewrites")),
            _parameters(callee, arguments),
        )
        results = {position: subgraph.tensors[subgraph.results[position]] for position in carried}
        wanted: list[Delivery] = []
        afterwards = []
        for position, write in body.row_writes.items():
            wanted += [(tensor, new_value(tensor)) for tensor in write]
            afterwards.append(Instruction(WRITE_ROW, (), [value for _, value in wanted[-2:]], (), [carried[position]]))
        updated = set(filter(body.only_updates, carried)) if callee.options.allows("updates-in-place") else set()
        wanted += [(results[position], carried[position]) for position in sorted(updated)]
        replaced = sorted(carried.keys() - body.row_writes.keys() - updated)
        following = {position: new_value(results[position]) for position in replaced}
        wanted += [(results[position], value) for position, value in following.items()]
        afterwards.append(Instruction(SWAP, (), list(following.values()), (), [carried[each] for each in following]))

        read = {*(tensor for tensor, _ in wanted), *(tensor for node in body.nodes for tensor in node.reads())}
        lifted = {tensor: new_value(tensor) for node in body.before for tensor in node.outputs if tensor in read}
        self._instructions += self._callee_block(callee, values, body.before)[0].build(body.before, lifted.items())
        block, nodes = self._callee_block(callee, values | lifted, body.nodes)
        return self._scheduler.add_block(
            block.build(nodes, wanted, body.stepless | unpacking_of(subgraph.nodes.values())) + afterwards
        )


def _running(callee: Assignment) -> list[Node]:
    return callee.inline(node for node in callee.subgraph.nodes.values() if not node.only_unpacks)


def _parameters(callee: Assignment, arguments: Sequence[int | None]) -> dict[Tensor, int]:
    """A constant has no value."""
    pairs = zip(callee.subgraph.parameters, arguments, strict=True)
    return {callee.subgraph.tensors[index]: value for index, value in pairs if value is not None}


def unpacking_of(nodes: Iterable[Node]) -> dict[int, str]:
    return {node.index: "unpacks a constant at load" for node in nodes if node.only_unpacks}
