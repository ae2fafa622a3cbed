"""A run of claimed nodes that TFLite sees as one node."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tercel.compiler.analysis.resources import STATE_OPS
from tercel.compiler.analysis.updates import update_variables
from tercel.compiler.claim import Claim
from tercel.compiler.scheduling import Block, Scheduler, unpacking_of
from tercel.graph.ir import Node, Tensor
from tercel.plan.records import STORE, Instruction, Schedule

_STATE_NOTES = {
    "ASSIGN_VARIABLE": "stored when its partition ends",
    "CALL_ONCE": "done at load",
    "VAR_HANDLE": "names a variable that tercel keeps",
}


def _indices(tensors: Iterable[Tensor]) -> list[int]:
    return sorted(tensor.index for tensor in tensors)


class Partition:
    """Its lists of tensors are those that native/program/saved_file.h describes."""

    def __init__(self, claim: Claim, nodes: Sequence[int], outputs: Iterable[int]) -> None:
        self._claim = claim
        self.nodes = tuple(nodes)
        subgraph = claim.subgraph
        members = [subgraph.nodes[index] for index in nodes]
        read = {tensor for node in members for tensor in node.reads()}
        made = {tensor for node in members for tensor in node.outputs}
        # An unpacked constant or a handle may leave the partition, but only for others, which need neither.
        unwritten = claim.unpacked | claim.starts.keys()
        from_outside = {tensor for tensor in read - made - unwritten if tensor.constant is None}
        leaving = {subgraph.tensors[index] for index in outputs} - unwritten
        self.inputs = _indices(from_outside - claim.needed_values)
        self.value_inputs = _indices(from_outside & claim.needed_values)
        self.unread = _indices(read & unwritten)
        self.outputs = _indices(leaving | (made & claim.kept))
        self.early_outputs = _indices(made & claim.early_values)
        self.spent = _indices({tensor for node in members for tensor in claim.spent_after.get(node, ())} - made)
        hidden = made - (leaving & claim.spent)
        self.inner = [index for index in _indices(hidden) if index not in subgraph.outputs]

        scheduler = Scheduler(claim.may_check_shapes_late)
        parts, earlier = claim.program.partitions, len(claim.program.partitions)
        self.schedule = self._schedule(scheduler, members)
        for part in parts[earlier:]:
            part.partition = parts[earlier - 1].partition + 1 if earlier else 0
        self.segments = scheduler.segments

    def tensor_lists(self) -> tuple[list[int], list[int], list[int], list[int], list[int], list[int], list[int]]:
        return self.inputs, self.value_inputs, self.unread, self.outputs, self.early_outputs, self.spent, self.inner

    def _schedule(self, scheduler: Scheduler, members: Sequence[Node]) -> Schedule:
        """A variable is an input, and its last value an output that is stored at the end."""
        claim = self._claim
        inputs = map(claim.subgraph.tensors.__getitem__, (*self.inputs, *self.value_inputs))
        values = {tensor: scheduler.new_value(tensor) for tensor in inputs}
        wanted = [
            (tensor, scheduler.new_value(tensor)) for tensor in map(claim.subgraph.tensors.__getitem__, self.outputs)
        ]
        used = {tensor for node in members for tensor in node.reads()}
        states = {handle: start.like(start.shape) for handle, start in claim.starts.items() if handle in used}
        for handle, state in states.items():
            state.index = handle.index  # so that a drawing leads from the handle to the readers
        values |= {state: scheduler.new_value(state) for state in states.values()}

        nodes, latest, stepless = [], dict(states), unpacking_of(members)
        for node in claim.inline(members):
            if node.op == "READ_VARIABLE":
                attrs = {"new_shape": node.output.shape or None}  # see Variable in native/program/records.h
                nodes.append(node.changed(op="RESHAPE", inputs=[latest[node.input()]], attrs=attrs))
            elif node.op in STATE_OPS:
                stepless[node.index] = _STATE_NOTES[node.op]
                latest |= {node.input(): node.input(1)} if node.op == "ASSIGN_VARIABLE" else {}
            elif not node.only_unpacks:
                nodes.append(node)
        assigned = {state: latest[handle] for handle, state in states.items() if latest[handle] is not state}
        may_update = assigned and claim.options.allows("updates-in-place")
        updated = update_variables(nodes, assigned, (tensor for tensor, _ in wanted)) if may_update else {}
        stepless |= {read.index: "its variable is updated in place" for read in updated.values()}
        stores = []
        for state, last in assigned.items():
            wanted.append((last, values[state] if state in updated else scheduler.new_value(last)))
            if state not in updated:
                stores.append(Instruction(STORE, (), [wanted[-1][1]], (), [values[state]]))

        numbered = [(values[states[handle]], number) for number, handle in enumerate(claim.starts) if handle in states]
        scheduler.add_block(
            Block(scheduler, claim, values, claim.needed_values).build(nodes, wanted, stepless) + stores
        )
        return Schedule(scheduler.item_bytes, [each for pair in numbered for each in pair], scheduler.blocks)
