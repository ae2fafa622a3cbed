"""Runs a model so that its inner tensors can be read, and so that operators can be given other inputs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tercel.graph.constant import Array
from tercel.graph.ir import Tensor
from tercel.graph.types import NUMPY_TYPES, TYPES
from tercel.harness.session import STOCK, Session, make_delegate
from tercel.ops.accuracy import UNPACKING
from tercel.ops.operator import Trait, has_trait
from tercel.plan.plan import StepRecord
from tercel.plan.program import Program
from tercel.reports.observing import SubgraphReport
from tercel.tflite.model import Model
from tercel.tflite.writer import isolate_subgraph

Values = dict[int, Array]  # by the index of the tensor


def indices(tensors: Iterable[Tensor | None]) -> list[int]:
    """Without the optional ones that are left out."""
    return [tensor.index for tensor in tensors if tensor]


@dataclass(frozen=True)
class Run:
    values: Values
    backends: dict[int, str]  # of each operator that tercel claimed
    steps: dict[int, list[StepRecord]]  # those that do each operator's work
    segments: dict[int, int]  # most partitions are one


class Probe:
    """One subgraph of a model. Each run is the first `invoke` of a new interpreter, so states start afresh."""

    def __init__(self, model: Model, signature: str | None) -> None:
        self.model = model
        self.subgraph = model.subgraph_of(signature)
        self.graph = graph = model.graph(self.subgraph)
        self.producers: dict[int, int] = {}  # for each tensor that can be read, in order. Weights are left out.
        weights = {tensor for tensor in graph.tensors if tensor.constant}
        known = set(weights)
        for node in graph.nodes:
            if has_trait(node, Trait.READS_SHAPE) or (node.reads() and known.issuperset(node.reads())):
                known.update(node.outputs)
            if node.op in UNPACKING and weights.issuperset(node.reads()):
                weights.update(node.outputs)
            else:
                self.producers |= {t.index: node.index for t in node.outputs if t.dtype in (*NUMPY_TYPES, "string")}
        # What the compiler works out from shapes and constants must stay so, or it would decline the readers.
        free = (t for t in graph.tensors if t not in known and t.dtype != "string" and not t.is_variable)
        self.cuttable = self.producers.keys() & indices(free)

    def run(
        self,
        given: Values,
        wanted: Iterable[int],
        *,
        cuts: Collection[int] = (),
        kernels: str = STOCK,
        options: Mapping[str, object] | None = None,
    ) -> Run:
        """`given` holds the model's inputs, and what the readers of each tensor in `cuts` get in its place.

        With `options`, even empty ones, tercel runs it.
        """
        graph = self.model.graph(self.subgraph)
        inputs = indices(graph.inputs)
        for tensor in graph.inputs:
            tensor.shape = given[tensor.index].shape
        cut = sorted({index for node in graph.nodes for index in indices(node.inputs)} & self.cuttable & set(cuts))
        twins = {graph.tensors[index]: graph.tensors[index].like(given[index].shape) for index in cut}
        for node in graph.nodes:
            node.inputs = [tensor and twins.get(tensor, tensor) for tensor in node.inputs]
        outputs = list(dict.fromkeys([*indices(graph.outputs), *wanted]))
        graph.inputs, graph.outputs = [*graph.inputs, *twins.values()], [graph.tensors[index] for index in outputs]
        model = isolate_subgraph(self.model, graph)
        session = Session(model, kernels=kernels, delegate=None if options is None else make_delegate(options))
        results = session.run([given[index] for index in (*inputs, *cut)])
        values = {index: given[index] for index in inputs} | dict(zip(outputs, results, strict=True))
        return _describe(
            values,
            session.reports[0] if session.reports and graph.nodes else SubgraphReport(Program([], [], [], [])),
        )

    def real(self, index: int, values: Array) -> Array:
        """The numbers that a tensor's stored values stand for. Those of strings are their lengths."""
        if values.dtype.kind in "SUO":
            return np.array([len(text) for text in values.flat], np.float64).reshape(values.shape)
        real = np.array(np.abs(values) if values.dtype.kind == "c" else values, np.float64)
        if step := self.step(index):
            affine = self.graph.tensors[index].quantization
            assert affine is not None
            real -= affine.zero_point
            real *= step
        return real

    def step(self, index: int) -> float:
        """The distance between the values of a quantized tensor, and 0 for any other."""
        tensor = self.graph.tensors[index]
        affine = tensor.quantization
        is_integer = tensor.dtype in TYPES and TYPES[tensor.dtype].kind in ("signed", "unsigned")
        return affine.scale if affine and affine.per_tensor and is_integer else 0.0

    def ancestors(self, tensor: int, stop: Collection[int]) -> list[int]:
        """The operators that make the tensor out of the model's inputs and the tensors in `stop`."""
        found: set[int] = set()
        pending = [tensor]
        while pending:
            index = self.producers.get(pending.pop())
            if index is not None and index not in found:
                found.add(index)
                pending += [each for each in indices(self.graph.nodes[index].inputs) if each not in stop]
        return sorted(found)


def _describe(values: Values, report: SubgraphReport) -> Run:
    steps: dict[int, list[StepRecord]] = {}
    for partition in report.partitions:
        for step in partition.plan.steps if partition.plan else ():
            for source in step.sources:
                steps.setdefault(source, []).append(step)
    homes = {index: number for number, partition in enumerate(report.partitions) for index in partition.nodes}
    return Run(values, {node.index: node.backend for node in report.nodes if node.backend}, steps, homes)
