"""Turns a partition whose nodes have been given to backends into a plan."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from tercel.backends.base import Backend
from tercel.backends.cpu_ref import CpuRef
from tercel.backends.registry import make_backend
from tercel.base.errors import BackendError, ModelChangedError, ShapeError, explain, is_out_of_memory
from tercel.base.symbols import blame
from tercel.base.tuples import NamedTuple
from tercel.compiler.limits import check_inputs, check_memory, check_node
from tercel.graph.editor import Editor
from tercel.graph.ir import Graph, Node
from tercel.ops.evaluation import evaluate
from tercel.ops.operator import table_of
from tercel.options.values import Options
from tercel.passes.quantized.biases import limit_biases
from tercel.passes.simplify.folding import infer_shapes_and_fold_constants
from tercel.plan.builder import PlanBuilder
from tercel.plan.plan import Plan
from tercel.plan.slabs import Slabs
from tercel.plan.target import Target

# A FILL or a broadcast with more elements is run on each invoke, and not stored with each plan.
_MAX_FOLDED_GROWTH = 1 << 18
# The key of a folded look-up takes in the whole table.
_MAX_FOLDED_TABLE_BYTES = 4 << 20


class Fault(NamedTuple):
    backend: str
    sources: Sequence[int]  # the TFLite nodes, of which any may be the cause
    cause: str


class Lowered(NamedTuple):
    plan: Plan
    # With symbols, where the graph's shapes have some.
    words: Sequence[int]
    run_cycles: int


class CompileFailure(BackendError):
    """Backends have failed on some nodes, which others may take."""

    def __init__(self, faults: list[Fault], plan: PlanBuilder | None = None) -> None:
        super().__init__(faults[0].cause)
        self.faults = faults
        self.plan = plan  # as far as it got


def group_name(backend: str, label: str) -> str:
    """What `Node.backend` may hold in place of the backend's name. Nodes of different groups are never fused."""
    return f"{backend}/{label}"


def backend_of(group: str) -> str:
    return group.partition("/")[0]


def is_foldable(node: Node) -> bool:
    return CpuRef.support.refusal(node) is None and not any(tensor.is_variable for tensor in node.reads())


def _should_fold(node: Node) -> bool:
    growth = node.output.size - sum(tensor.size for tensor in node.reads())
    is_needed = any(tensor.follows_from_shapes for tensor in node.outputs)
    table = table_of(node)
    is_small = growth <= _MAX_FOLDED_GROWTH and (table is None or table.size_bytes <= _MAX_FOLDED_TABLE_BYTES)
    return is_needed or (is_small and is_foldable(node))


def _fault(group: str, sources: Iterable[int], error: Exception) -> Fault:
    """Raises the error again unless it is one that the next backend may avoid."""
    name = backend_of(group)
    if name == CpuRef.name or isinstance(error, ShapeError | ModelChangedError) or is_out_of_memory(error):
        raise error
    cause = (
        str(error) if isinstance(error, BackendError) else f"the backend {name} failed to compile ({explain(error)})"
    )
    return Fault(name, sorted(set(sources)), cause)


def _run_passes(editor: Editor, backend: Backend) -> int:
    """On the editor's group. Returns how many there were."""
    sources = [node.sources[0] for node in editor.nodes()]
    try:
        passes = backend.passes() if sources else ()
        for run_pass in passes:
            run_pass(editor)
    except Exception as error:
        raise CompileFailure([_fault(editor.backend, sources, error)]) from error
    return len(passes)


def _lower(graph: Graph, backends: dict[str, Backend], plan: PlanBuilder) -> None:
    faults: dict[int, Fault] = {}  # by the first source, since one operator may have become several nodes
    for node in graph.nodes:
        if not any(tensor.size for tensor in node.outputs):
            plan.skip(node, "its output is empty")
            continue
        backend = backends[node.backend]
        blame(node.sources[0])
        try:
            check_node(node, backend.target)
            backend.lower(node, plan)
        except Exception as error:
            failed = [node] if backend.lowers_nodes_apart else [n for n in graph.nodes if n.backend == node.backend]
            fault = _fault(node.backend, (source for each in failed for source in each.sources), error)
            faults.setdefault(fault.sources[0], fault)
            if not backend.lowers_nodes_apart:
                break
    if faults:
        raise CompileFailure(list(faults.values()), plan)


def compile_graph(graph: Graph, options: Options, target: Target, slabs: Slabs | None = None) -> Lowered:
    """The graph's inputs must have their real shapes. The graph is rewritten on the way.

    Raises ShapeError if the shapes are at fault. Any other exception means that a backend is, or that memory is short.
    """
    check_inputs(graph.inputs)
    groups = dict.fromkeys(node.backend for node in graph.nodes)
    backends = {name: make_backend(name, options, target) for name in dict.fromkeys(map(backend_of, groups))}
    begin = time.perf_counter()
    limit_biases(graph)
    editor = Editor(graph)
    infer_shapes_and_fold_constants(
        editor, lambda node: backends[backend_of(node.backend)].output_shapes(node), _should_fold, evaluate
    )
    passes = 0
    blame(None)
    for editor.backend in groups:
        passes += _run_passes(editor, backends[backend_of(editor.backend)])
    editor.finish()
    for node in graph.nodes:
        node.backend = backend_of(node.backend)
    rewritten = time.perf_counter()

    plan = PlanBuilder(graph, slabs)
    _lower(graph, backends, plan)
    lowered = time.perf_counter()
    result = plan.finish(editor.removed, target.threads, target.cores)
    packing = result.creation["packing"]
    result.creation = {
        "passes": (1 + passes, rewritten - begin),
        "lowering": (len(graph.nodes), max(lowered - rewritten - packing[1], 0)),
        "packing": packing,
        "planning": (1, time.perf_counter() - lowered),
    }
    outside = [tensor for tensor in (*graph.inputs, *graph.outputs) if editor.users(tensor) or editor.is_output(tensor)]
    check_memory(plan.arena_bytes + sum(tensor.size_bytes for tensor in outside), "the model", target)
    if not (options.enable_internal_profiling or options.serialize_to_dot):
        result.graph, result.step_nodes = None, []
    return Lowered(result, plan.words, plan.run_cycles)
