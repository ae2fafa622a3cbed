"""Decides what tercel takes of a subgraph that TFLite offers, and which tensors the two of them must share."""

from __future__ import annotations

from tercel.backends.cpu_ref import CpuRef
from tercel.compiler.analysis import light_partitions, shape_values
from tercel.compiler.analysis.embeddings import find_embeddings
from tercel.compiler.analysis.last_readers import spent_after
from tercel.compiler.analysis.resources import STATE_OPS, find_resources
from tercel.compiler.analysis.run_time_sizes import why_dynamic
from tercel.compiler.analysis.variables import declined_for_state
from tercel.compiler.assignment import Assignment
from tercel.graph.ir import Node, Tensor
from tercel.graph.subgraph import Subgraph
from tercel.ops.operator import table_of
from tercel.options.values import Options
from tercel.plan.program import Part, Program
from tercel.plan.records import Variable
from tercel.plan.target import Target


class Claim(Assignment):
    def __init__(self, subgraph: Subgraph, options: Options, target: Target) -> None:
        super().__init__(subgraph, options, target)
        nodes = list(subgraph.nodes.values())
        self.named = _named_tensors(subgraph, options)
        named = {tensor for tensors in self.named.values() for tensor in tensors}
        self.kept = set(subgraph.tensors.values() if subgraph.preserves_all_tensors else named)
        resources = find_resources(subgraph, self.kept)
        refusals = resources.refusals | {subgraph.nodes[at]: why for at, why in declined_for_state(subgraph).items()}
        looked_at = self.assign(refusals, [node for node in nodes if node.op in STATE_OPS])
        # Whoever names CpuRef alone wants its answers, not speed.
        if not (options.claim_all or options.disable_tflite_runtime_fallback or options.backends == (CpuRef.name,)):
            self._give_back_light_partitions(looked_at)
        self.assign_unpacking(named, self.kept)
        self.kept |= find_embeddings(subgraph)

        self.starts = resources.starts if self.cpu_backend else {}  # by handle, for each variable that is taken
        self.variables = [Variable(start.shape, start.value.tobytes()) for start in self.starts.values()]
        self.taken = self._share_programs()  # by number, the other subgraphs that TFLite need not run
        if resources.initializer and self.cpu_backend:
            self.taken[resources.initializer.number] = self._done_at_load(resources.initializer)

        claimed = [node for node in nodes if node.backend]
        running = {node for node in claimed if not node.only_unpacks}
        everywhere = [node for each in self.with_callees() for node in each.inline(each.subgraph.nodes.values())]
        self.packed = {tensor.index for tensor in _read_whole([node for node in everywhere if node.backend])}
        self.decompositions = {
            number for each in self.with_callees() for inlined in each.inlined.values() for number in inlined.subgraphs
        }
        self.unpacked = {node.output for node in claimed if node.only_unpacks}
        self.early_values = shape_values.early_values(subgraph)
        self.needed_values = shape_values.needed_values(
            self.inline(nodes), set(self.inline(running)), self.early_values
        )
        outputs = {tensor for node in running for tensor in node.outputs if tensor.index in subgraph.outputs}
        # Such a partition may size its outputs during invoke, after which TFLite would write every address again.
        sizes_late = bool(self.callees) or any(map(shape_values.sizes_from_data, self.inline(running)))
        sizes_late |= any(not start.shape for start in self.starts.values())
        self.spent_after = (
            {} if sizes_late else spent_after(nodes, running, {*outputs, *self.kept, *self.early_values, *self.starts})
        )
        self.spent = {tensor for tensors in self.spent_after.values() for tensor in tensors}
        # Behind a tensor that it sizes at run time, TFLite accepts any shapes until invoke. Scripts rely on that
        # when they allocate with the stored shapes first, and resize afterwards.
        self.may_check_shapes_late = bool(self.needed_values) or len(claimed) < len(nodes) or sizes_late

    @property
    def nodes(self) -> list[int]:
        return [index for index, node in self.subgraph.nodes.items() if node.backend]

    def kept_by_tflite(self) -> tuple[list[int], list[int]]:
        """The declined nodes that make inner tensors which keep-tensors names, and the tensors for the heap."""
        inner = {each for tensors in self.named.values() for each in tensors if each.index not in self.subgraph.outputs}
        declined = [node for node in self.subgraph.nodes.values() if node.reason]
        makers = {tensor: node for node in declined for tensor in node.outputs}
        tensors = inner & makers.keys()
        nodes = {makers[tensor].index for tensor in tensors if makers[tensor].op != "DELEGATE"}
        if inner and why_dynamic(self.subgraph):
            # When its arena grows, TFLite points what it reads there again, away from the copy that is kept.
            read = {each for node in declined for each in node.reads() if not each.is_known}
            tensors |= inner & read & {each for node in self.subgraph.nodes.values() for each in node.outputs}
        return sorted(nodes), sorted(tensor.index for tensor in tensors)

    def _share_programs(self) -> dict[int, Program]:
        """A subgraph that is called twice is compiled twice, but is told of once."""
        programs: dict[int, Program] = {}
        for callee in list(self.with_callees())[1:]:
            callee.program = programs.setdefault(callee.subgraph.number, callee.program)
        return programs

    def _done_at_load(self, initializer: Subgraph) -> Program:
        for node in initializer.nodes.values():
            node.backend = self.cpu_backend
        part = Part(dict.fromkeys(initializer.nodes, "sets a variable's first value at load"))
        return Program(list(initializer.nodes.values()), [], [part], [])

    def _give_back_light_partitions(self, nodes: list[Node]) -> None:
        is_cut = any(node.reason for node in nodes)
        given_back = light_partitions.nodes_to_give_back(nodes, self.kept) if is_cut else set()
        for node in nodes if given_back else ():
            if node in given_back:
                self.give_back(node, light_partitions.TOO_LIGHT)
            self.mark_outputs(node)


def _read_whole(nodes: list[Node]) -> set[Tensor]:
    """All that the nodes read, with the scales of its blocks. Tables are left out, as is what only they come from."""
    others = {tensor for node in nodes for tensor in node.reads() if tensor is not table_of(node)}
    tables = {table_of(node) for node in nodes} - others
    readers = (node for node in nodes if not (node.only_unpacks and node.output in tables))
    whole = {tensor for node in readers for tensor in node.reads() if tensor is not table_of(node)}
    return whole | {scales for tensor in whole if (scales := tensor.quantization and tensor.affine.block_scales)}


def _named_tensors(subgraph: Subgraph, options: Options) -> dict[str, list[Tensor]]:
    """What each item of keep-tensors stands for here. An index is one of the first subgraph's."""
    named: dict[str, list[Tensor]] = {item: [] for item in options.keep_tensors}
    for tensor in subgraph.tensors.values() if named else ():
        for item in named.keys() & {tensor.name, str(tensor.index) if subgraph.is_main else ""}:
            named[item].append(tensor)
    return named
