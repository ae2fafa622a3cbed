"""Turns a partition whose nodes have been given to backends into a plan."""

from __future__ import annotations

from tercel.backends.cpu_ref import CpuRef, evaluate
from tercel.backends.registry import BACKENDS
from tercel.graph.ir import Graph
from tercel.options import Options
from tercel.passes.editor import Editor
from tercel.passes.shapes import infer_shapes_and_fold_constants
from tercel.plan.builder import PlanBuilder
from tercel.plan.plan import Plan


def compile_graph(graph: Graph, options: Options) -> Plan:
    """The graph's inputs must have their real shapes. The graph is rewritten on the way."""
    backends = {name: BACKENDS[name](options) for name in dict.fromkeys(node.backend for node in graph.nodes)}
    editor = Editor(graph)
    infer_shapes_and_fold_constants(editor, lambda node: CpuRef.support.refusal(node) is None, evaluate)
    for editor.backend, backend in backends.items():
        for run_pass in backend.passes():
            run_pass(editor)
    editor.finish()

    plan = PlanBuilder(graph)
    for node in graph.nodes:
        if any(tensor.size for tensor in node.outputs):
            backends[node.backend].lower(node, plan)
        else:
            plan.skip(node, "its output is empty")
    return plan.finish(editor.removed)
