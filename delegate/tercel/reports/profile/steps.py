"""Describes each step of a plan, so that a profile need not keep the plan and its weights alive."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tercel.graph.ir import Node, Shape, Tensor
from tercel.numerics.contract import uses_half
from tercel.ops.accuracy import copies
from tercel.ops.families.windows import window_of
from tercel.ops.operator import OPERATORS, Trait, has_trait
from tercel.plan.plan import Plan, StepRecord

_LAYOUTS = {4: "NHWC", 5: "NDHWC"}
# Any other operator without products, such as a norm, counts as one operation for each value that it reads.
_WITHOUT_SCAN = Trait.POINTWISE | Trait.RESIZE | Trait.RECURRENT


class Work(NamedTuple):
    """What a row of a profile says before it is timed. The members are those of `rows.Row`."""

    operators: tuple[int, ...]
    op: str
    name: str
    backend: str
    precision: str
    layout: str
    kernel: str
    remark: str
    input_shapes: tuple[Shape, ...] = ()
    filter_shape: Shape | None = None
    output_shapes: tuple[Shape, ...] = ()
    giga_operations: float | None = None
    bytes_moved: int | None = None
    estimates: Mapping[str, float] | None = None  # the step keeps these up to date
    sizes_vary: bool = False


def layout_of(shape: Shape) -> str:
    return _LAYOUTS.get(len(shape), "rows")


def joined(ops: Iterable[str]) -> str:
    """Such as "CONV_2D+ADD", with a count for an operator that repeats."""
    runs = ((op, len(list(group))) for op, group in itertools.groupby(ops))
    return "+".join(op if count == 1 else f"{op}*{count}" for op, count in runs)


def _operations(node: Node, step: StepRecord, is_last: bool) -> int:
    if step.multiply_adds or not is_last:
        return 2 * step.multiply_adds
    if has_trait(node, Trait.POOLING):
        return node.output.size * math.prod(window_of(node).size)
    is_scan = node.op in OPERATORS and not (has_trait(node, _WITHOUT_SCAN) or copies(node))
    if is_scan or node.op in ("GROUP_NORM", "LAYER_NORM"):
        return node.input().size
    return node.output.size * len(node.epilogue)


def _size_bytes(tensor: Tensor) -> int:
    return tensor.size_bytes if tensor.dtype != "string" else 0


def _storage(weights: Tensor | None) -> str:
    """What the step's precision does not say of its weights."""
    if weights and weights.block_size:
        return f"{weights.dtype} in blocks of {weights.block_size}"
    return "int4" if weights and weights.dtype == "int4" else ""


def _describe(node: Node, step: StepRecord, is_last: bool, ops: Mapping[int, str]) -> Work:
    weights = node.optional(1) if step.multiply_adds else None
    weights = weights if weights and weights.constant else None
    inputs = [tensor for tensor in node.reads() if tensor.constant is None]
    table = OPERATORS[node.op].table_input if node.op in OPERATORS else None  # its other rows are not moved
    moved = [tensor for position, tensor in enumerate(node.reads()) if position != table] + node.outputs
    first = weights or (inputs or node.outputs)[0]
    is_dynamic_range = weights and inputs and weights.dtype != inputs[0].dtype == "float32"
    is_16x8 = weights and inputs and inputs[0].dtype == "int16"
    precision = "int8" if is_dynamic_range else "int16" if is_16x8 else first.array_dtype
    return Work(
        operators=step.sources,
        op=joined(ops[source] for source in step.sources) or node.op,
        name=node.output.name,
        backend=step.backend or "CpuAcc",
        precision="float16" if uses_half([step.kernel]) else precision,
        layout=layout_of(node.output.shape),
        kernel=step.kernel,
        remark=" ".join(filter(None, [step.remark, _storage(weights)])),
        input_shapes=tuple(tensor.shape for tensor in inputs),
        filter_shape=weights.shape if weights and node.plan is None else None,  # a chain has several
        output_shapes=tuple(tensor.shape for tensor in node.outputs),
        giga_operations=_operations(node, step, is_last) / 1e9,
        bytes_moved=sum(map(_size_bytes, moved)),
        estimates=step.estimates,
    )


def describe_steps(plan: Plan, ops: Mapping[int, str]) -> list[Work]:
    """The plan must have kept its nodes. `ops` names the subgraph's operators by their indices."""
    following = [*plan.step_nodes[1:], None]
    steps = []
    for node, step, after in zip(plan.step_nodes, plan.steps, following, strict=False):
        work = _describe(node, step, node is not after, ops)
        varies = node in plan.varying_nodes
        steps.append(work._replace(giga_operations=None, bytes_moved=None, sizes_vary=True) if varies else work)
    return steps


def boundary(nodes: Sequence[Node]) -> tuple[list[Tensor], list[Tensor]]:
    """What these operators together read and write, without constants."""
    made = {tensor: None for node in nodes for tensor in node.outputs}
    read = {tensor: None for node in nodes for tensor in node.reads() if tensor.constant is None}
    outputs = [tensor for tensor in made if tensor not in read and tensor.constant is None]
    return [tensor for tensor in read if tensor not in made], outputs
