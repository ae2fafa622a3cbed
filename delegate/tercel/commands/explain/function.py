"""What the delegate does with each operator of a model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tercel.base.files import FilePath
from tercel.commands.explain.fallbacks import Fallback, rank_fallbacks
from tercel.graph.ir import Node, Shape
from tercel.harness.data.sizes import Shapes
from tercel.harness.job import Job
from tercel.harness.profiling import PROFILING, measure
from tercel.harness.runtime import OnRuntime
from tercel.plan.plan import StepRecord
from tercel.plan.program import Part
from tercel.reports.observing import SubgraphReport
from tercel.tflite.model import Model

_TIMING_SECONDS = 0.2


@dataclass(frozen=True)
class OperatorExplanation:
    index: int
    op: str
    input_shapes: list[Shape | None]  # as stored in the file
    output_shapes: list[Shape]
    backend: str | None  # None if it is left to TFLite
    partition: int | None
    steps: list[StepRecord]  # those that do its work
    fused_with: list[int]  # the other operators whose work those steps do
    reason: str  # why it was declined, or why it needs no step
    is_counted: bool = True  # not if it only unpacks weights


@dataclass(frozen=True)
class PartitionExplanation:
    operators: list[int]
    steps: int | None  # of the latest plans of its segments together; None if nothing was compiled
    arena_bytes: int | None


@dataclass(frozen=True)
class SubgraphExplanation:
    operators: list[OperatorExplanation]
    partitions: list[PartitionExplanation]
    is_nested: bool  # the partition that calls it runs it, so it has none of its own


@dataclass(frozen=True)
class Explanation(OnRuntime):
    model: str
    operators: int
    claimed: int
    subgraphs: list[SubgraphExplanation]
    fallbacks: list[Fallback]  # the costliest first


def explain(
    model: Model | FilePath,
    *,
    input_file: FilePath | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Explanation:
    """Runs the model, since a partition behind a dynamic tensor is compiled only then, and to time the fallbacks."""
    job = Job(model, input_file, shapes, signature, options)
    feeds, session = job.feeds(), job.delegated(PROFILING)
    session.invoke(feeds[0])
    fallbacks = []
    if any(not node.backend for report in session.reports for node in report.nodes):
        fallbacks = rank_fallbacks(session.reports, measure(session, feeds, None, len(feeds), _TIMING_SECONDS))
    claimed, operators = session.count_claimed()
    return Explanation(job.model.name, operators, claimed, list(map(_subgraph, session.reports)), fallbacks)


def _subgraph(report: SubgraphReport) -> SubgraphExplanation:
    homes: defaultdict[int, list[Part]] = defaultdict(list)  # a subgraph that is called twice is compiled twice
    segments: defaultdict[int, list[Part]] = defaultdict(list)
    for part in report.partitions:
        segments[part.partition].append(part)
        for index in part.nodes:
            homes[index].append(part)
    operators = [_operator(node, homes[node.index], report.is_nested) for node in report.nodes]
    partitions = [] if report.is_nested else list(map(_partition, segments.values()))
    return SubgraphExplanation(operators, partitions, report.is_nested)


def _partition(segments: Sequence[Part]) -> PartitionExplanation:
    plans = [part.plan for part in segments if part.plan]
    return PartitionExplanation(
        operators=sorted({index for part in segments for index in part.nodes}),
        steps=sum(len(plan.steps) for plan in plans) if plans else None,
        arena_bytes=max((plan.arena_bytes for plan in plans), default=None),
    )


def _operator(node: Node, homes: Sequence[Part], is_nested: bool) -> OperatorExplanation:
    home = next((part for part in homes if part.plan), homes[0] if homes else None)
    plan = home and home.plan
    steps = [step for step in plan.steps if node.index in step.sources] if plan else []
    if not node.backend or steps:
        reason = str(node.reason)
    elif home and node.index in home.stepless:
        reason = home.stepless[node.index]
    elif plan and node.op == "READ_VARIABLE":
        reason = "read in place, with no copy"
    elif plan:
        reason = plan.removed.get(node.index, "needs no step")
    else:
        reason = "compiled when it first runs"
    return OperatorExplanation(
        index=node.index,
        op=node.op,
        input_shapes=[tensor.shape if tensor else None for tensor in node.inputs],
        output_shapes=[tensor.shape for tensor in node.outputs],
        backend=node.backend or None,
        partition=home.partition if home and not is_nested else None,
        steps=steps,
        fused_with=sorted({index for step in steps for index in step.sources} - {node.index}),
        reason=reason,
        is_counted=not node.only_unpacks,
    )
