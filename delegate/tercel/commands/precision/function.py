"""Where a model's numbers go wrong: each tensor's statistics, and its error against TFLite's reference kernels."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

from tercel.base.files import FilePath
from tercel.commands.precision.blame import Blame, find_blame
from tercel.commands.precision.dump import file_name, write_dump
from tercel.commands.precision.float_original import Counterpart, FloatOriginal
from tercel.commands.precision.fused_steps import GroupJudge, GroupPrecision, stored_tensors
from tercel.commands.precision.tensor_statistics import Statistics, statistics
from tercel.graph.ir import Shape
from tercel.harness.contract import Contract, Verdict, on_demand
from tercel.harness.data.sizes import Shapes
from tercel.harness.job import QUIET, Job
from tercel.harness.probe import Probe, indices
from tercel.harness.runtime import OnRuntime
from tercel.harness.session import RunError
from tercel.reports.profile.rows import TFLITE
from tercel.tflite.model import Model


@dataclass(frozen=True)
class TensorPrecision:
    tensor: int
    name: str
    operator: int | None  # None for an input of the model
    op: str
    backend: str
    shape: Shape
    dtype: str
    fused_away: bool  # the real plan does not store it
    statistics: Statistics  # of tercel's real values, with every tensor kept
    unit: str  # of the errors: "relative" to the reference's largest value, quantization "steps", or plain "value"
    accumulated_error: float
    own_error: float  # on the reference's inputs
    bound: float | None  # of the own error; None for TFLite's operators
    problem: str  # empty unless it is out of bounds
    note: str  # why an error over the bound is no fault
    against: Counterpart | None


@dataclass(frozen=True)
class Fault:
    kind: str  # "layer", "fused step" or "whole plan"
    operators: list[int]
    op: str  # such as "CONV_2D+ADD"; of the whole plan, its last operator
    tensor: int
    name: str
    problem: str


@dataclass(frozen=True)
class Precision(OnRuntime):
    model: str
    reference: str  # "reference", or "builtin" or "stock" if the reference kernels cannot run the model
    within_bounds: bool
    first_fault: Fault | None
    tensors: list[TensorPrecision]  # in the order in which they are computed
    fused_steps: list[GroupPrecision]
    outputs: list[GroupPrecision]
    against: str | None  # the float model
    largest_drop: int | None  # the tensor at which the signal-to-noise ratio falls most
    dump: str | None  # the new folder
    blame: Blame | None = None  # the layer of the float model whose quantization does most harm


def precision(
    model: Model | FilePath,
    *,
    input_file: FilePath | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    options: Mapping[str, object] | None = None,
    against: Model | FilePath | None = None,
    dump: FilePath | None = None,
) -> Precision:
    """Examines the model's first `invoke`. The reference kernels, which are slow, run once."""
    job = Job(model, input_file, shapes, signature, options)
    ports = job.stock().inputs
    feed = dict(zip((port.index for port in ports), job.feeds()[0], strict=True))
    probe = Probe(job.model, signature)
    every, graph = probe.producers, probe.graph
    original = None if against is None else Job(against, signature=signature)
    quiet = {**job.options, **QUIET}

    plan = probe.run(feed, (), options=job.options)
    kept = probe.run(feed, every, options=quiet).values
    counterparts, blame = {}, None
    if original:
        in_float = FloatOriginal(original, probe, ports, feed)
        counterparts = in_float.counterparts(kept)
        with contextlib.suppress(RunError):  # the ratios stand without it
            blame = find_blame(in_float, probe, kept, counterparts)
    contract = Contract(probe, feed, quiet)
    reference, layers = contract.reference, contract.layers(plan.backends)
    groups = GroupJudge(probe, plan, reference, contract, layers)
    fused_steps = groups.fused_steps(quiet)
    outputs = groups.outputs(kept, on_demand(lambda: probe.run(feed, ()).values))
    stored = stored_tensors(probe, plan)

    def row(tensor: int) -> TensorPrecision:
        index, verdict = every.get(tensor), layers.get(tensor, Verdict(0.0))
        return TensorPrecision(
            tensor=tensor,
            name=graph.tensors[tensor].name,
            operator=index,
            op="input" if index is None else graph.nodes[index].op,
            backend="" if index is None else plan.backends.get(index, TFLITE),
            shape=kept[tensor].shape,
            dtype=graph.tensors[tensor].dtype,
            fused_away=index is not None and tensor not in stored,
            statistics=statistics(probe.real(tensor, kept[tensor])),
            unit=contract.unit(tensor),
            accumulated_error=contract.error(tensor, kept[tensor]),
            own_error=verdict.error,
            bound=verdict.bound,
            problem=verdict.problem,
            note=verdict.note,
            against=counterparts.get(tensor),
        )

    rows = [row(tensor) for tensor in dict.fromkeys([*indices(graph.inputs), *every])]
    fault = _first_fault(probe, rows, fused_steps, outputs)
    drops = {tensor: match.drop_db for tensor, match in counterparts.items() if match.drop_db}
    files = {
        folder + file_name(each.tensor, each.name): values[each.tensor]
        for folder, values in (("", kept), ("reference/", reference))
        for each in rows
    }
    return Precision(
        model=job.model.name,
        reference=contract.kernels,
        within_bounds=fault is None,
        first_fault=fault,
        tensors=rows,
        fused_steps=fused_steps,
        outputs=outputs,
        against=original.model.name if original else None,
        largest_drop=max(drops, key=drops.__getitem__, default=None),
        dump=None if dump is None else write_dump(dump, files),
        blame=blame,
    )


def _first_fault(
    probe: Probe, rows: list[TensorPrecision], fused_steps: list[GroupPrecision], outputs: list[GroupPrecision]
) -> Fault | None:
    """The earliest. A layer comes before the fused step that it is in, and the whole plan last."""
    operators = probe.graph.nodes
    faults = [Fault("layer", [probe.producers[r.tensor]], r.op, r.tensor, r.name, r.problem) for r in rows if r.problem]
    for step in fused_steps:
        if step.problem:
            ops = "+".join(operators[index].op for index in step.operators)
            faults.append(Fault("fused step", step.operators, ops, step.tensor, step.name, step.problem))
    if faults:
        return min(faults, key=lambda fault: fault.operators[-1])
    for each in outputs:
        if each.problem:
            op = operators[each.operators[-1]].op
            return Fault("whole plan", each.operators, op, each.tensor, each.name, each.problem)
    return None
