"""Holds one operator's result against the numerical contract in docs/numerics.md."""

import contextlib
import functools
import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

import numpy as np

from tercel.graph.constant import Array
from tercel.graph.ir import Node, Tensor
from tercel.graph.types import STEPPED_TYPES
from tercel.harness.probe import Probe, Run, Values, indices
from tercel.harness.session import BUILTIN, REFERENCE, STOCK, RunError
from tercel.numerics.agreement import judge
from tercel.numerics.contract import (
    DENORMAL,
    STEPS,
    TOLERANCE,
    clamped,
    errors,
    fault,
    float_bound,
    largest_difference,
    largest_float,
    magnitude,
    tolerance_of,
    uses_winograd,
)
from tercel.numerics.quantization import dequantize
from tercel.ops.accuracy import CALL_SUBGRAPHS, PASS_OVER_NAN, may_cancel, rounds_as_stock
from tercel.ops.evaluation import evaluate
from tercel.ops.families.detection import DETECTION
from tercel.ops.operator import OPERATORS, Operands, Trait, has_trait, operands_of


@dataclass(frozen=True)
class Verdict:
    error: float  # in the tensor's unit
    bound: float | None = None  # in the same unit
    problem: str = ""  # empty unless it is out of bounds
    note: str = ""  # why an error over the bound is no fault


def on_demand(run: Callable[[], Values]) -> Callable[[], Values]:
    """A further witness, which has nothing to say if it cannot run the model."""

    @functools.cache
    def values() -> Values:
        try:
            return run()
        except RunError:
            return {}

    return values


def _run_reference(probe: Probe, feed: Values) -> tuple[str, Values]:
    """Older runtimes lack some reference kernels, and some custom operators exist only in XNNPACK."""
    for name, kernels in (("reference", REFERENCE), ("builtin", BUILTIN)):
        with contextlib.suppress(RunError):
            return name, probe.run(feed, probe.producers, kernels=kernels).values
    return "stock", probe.run(feed, probe.producers, kernels=STOCK).values


class Contract:
    """Runs the reference kernels once. The same operators run on XNNPACK and on CpuRef only if that is needed."""

    def __init__(self, probe: Probe, feed: Values, options: Mapping[str, object]) -> None:
        self._probe, self._options = probe, options
        self.kernels, self.reference = _run_reference(probe, feed)
        self._stock = on_demand(lambda: self._each_alone(None).values)
        self._exact = on_demand(lambda: self._each_alone({**options, "backends": "CpuRef"}).values)

    def layers(self, claimed: Container[int]) -> dict[int, Verdict]:
        """By tensor. Only the `claimed` operators have a bound."""
        alone = self._each_alone(self._options)
        return {tensor: self.check(tensor, alone, index in claimed) for tensor, index in self._probe.producers.items()}

    def _each_alone(self, options: Mapping[str, object] | None) -> Run:
        every = self._probe.producers
        return self._probe.run(self.reference, every, cuts=every, options=options)

    def unit(self, tensor: int) -> str:
        if self._probe.step(tensor):
            return "steps"
        return "relative" if self.reference[tensor].dtype.kind in "fc" else "value"

    def scale(self, tensor: int) -> float:
        """The size of the tensor's unit, in stored values."""
        return (magnitude(self.reference[tensor]) or 1.0) if self.unit(tensor) == "relative" else 1.0

    def error(self, tensor: int, actual: Array) -> float:
        return largest_difference(actual, self.reference[tensor]) / self.scale(tensor)

    def check(self, tensor: int, run: Run, is_claimed: bool) -> Verdict:
        """In the run, each operator had the reference's inputs."""
        index = self._probe.producers[tensor]
        actual, expected = run.values[tensor], self._expected(tensor)
        error = largest_difference(actual, expected) / self.scale(tensor)
        if self._probe.graph.nodes[index].op in CALL_SUBGRAPHS:
            # No one bound holds for all that it calls, of which tercel may run some even where it is declined.
            witnesses = [expected, self._stock().get(tensor, expected)] if error else []
            step = float(self.unit(tensor) == "steps")
            return Verdict(error, problem=disagreement(actual, witnesses, step) if error else "")
        if not is_claimed or index not in run.backends:
            return Verdict(error)
        bound = self._bound(tensor, run)
        if error <= bound:
            return Verdict(error, bound)
        allowed = bound * self.scale(tensor)
        if actual.shape == expected.shape and (note := self._excuse(tensor, run, allowed)):
            return Verdict(error, bound, note=note)
        return Verdict(error, bound, fault(actual, expected, allowed))

    def _expected(self, tensor: int) -> Array:
        """Of the operator alone."""
        node, reference = self._probe.graph.nodes[self._probe.producers[tensor]], self.reference[tensor]
        return self._stock().get(tensor, reference) if rounds_as_stock(node) else reference

    def _unrounded(self, node: Node) -> Array:
        """What a dynamic-range layer would give if it did not round its input."""

        def real(tensor: Tensor) -> Array:
            values = tensor.value if tensor.constant else self.reference[tensor.index]
            return dequantize(values, tensor.affine) if tensor.dtype in STEPPED_TYPES else values

        inputs = [tensor and Tensor.of(real(tensor)) for tensor in node.inputs]
        layer = node.changed(inputs=inputs, outputs=[node.output.like(self.reference[node.output.index].shape)])
        return evaluate(layer, [tensor.value if tensor else None for tensor in inputs])[0]

    def _bound(self, tensor: int, run: Run, rounds_otherwise: bool = False) -> float:
        """With `rounds_otherwise`, that of a dynamic-range layer allows for another rounding of every input."""
        if self.unit(tensor) != "relative":
            return float(STEPS if self.unit(tensor) == "steps" else 0)
        node, scale = self._probe.graph.nodes[self._probe.producers[tensor]], self.scale(tensor)
        source = self.reference.get(node.input((operands_of(node.op) or Operands()).source).index)
        largest_input = largest_float([source]) if source is not None and node.op in OPERATORS else 0
        tolerance = tolerance_of([step.kernel for step in run.steps.get(node.index, ())])
        whole_sum = rounds_otherwise or not rounds_as_stock(node)
        bound = float_bound(node, self.reference[tensor], tolerance, largest_input, scale, whole_sum)
        # The bound holds for one step of a sequence, whose time is the first axis or the second.
        if has_trait(node, Trait.RECURRENT) and source is not None and source.ndim > 2:
            bound *= max(source.shape[:-1])
        return max(bound, DENORMAL) / scale

    def _excuse(self, tensor: int, run: Run, allowed: float) -> str:
        """The contract's exceptions, in which the reference kernel is not the oracle."""
        index = self._probe.producers[tensor]
        node, actual, expected = self._probe.graph.nodes[index], run.values[tensor], self._expected(tensor)
        floats = [x for x in map(self.reference.get, indices(node.inputs)) if x is not None and x.dtype.kind == "f"]
        gaps = errors(actual, expected)
        strays = actual.reshape(-1)[gaps > allowed]
        if node.op in PASS_OVER_NAN and any(np.isnan(x).any() for x in floats):
            return "tercel always passes over NaN, and TFLite does not"
        if node.op == DETECTION:
            return self._excuse_detections(node, run, tensor, allowed)
        is_winograd = uses_winograd(step.kernel for step in run.steps.get(index, ()))
        if is_winograd and not all((np.abs(x) <= magnitude(x)).all() for x in floats):
            return "Winograd spreads NaN and infinity over a tile"
        is_sum = may_cancel(node) and actual.dtype.kind in "fc"
        if is_sum and gaps.max() <= TOLERANCE * largest_float(floats):
            return "its sums cancel, and it is within the bound of its largest input"
        if rounds_as_stock(node):
            return self._excuse_rounding(node, run, allowed)
        stock = self._stock().get(tensor, expected)
        if largest_difference(actual, stock) <= allowed:
            return "stock TFLite departs from the reference kernel in the same way"
        if is_sum and gaps.max() <= 2 * largest_difference(stock, expected) < math.inf:
            return "stock TFLite's sums differ about as much from the reference kernel's"
        if self.unit(tensor) == "steps" and run.backends[index] != "CpuRef":
            limits = np.iinfo(actual.dtype)
            may_overflow = node.op == "DIV" or np.isin(strays, (limits.min, limits.max)).all()
            if may_overflow and largest_difference(actual, self._exact().get(tensor, expected)) <= allowed:
                return "the reference kernel overflows, and tercel follows exact arithmetic"
        return ""

    def _excuse_detections(self, node: Node, run: Run, tensor: int, allowed: float) -> str:
        scores, count = indices(node.outputs[2:])
        used = run.values[scores] != 0
        has_same_scores = np.array_equal(run.values[scores][used], self.reference[scores][used])
        is_exact = largest_difference(run.values[tensor], self._exact().get(tensor, self.reference[tensor])) <= allowed
        if is_exact and has_same_scores and run.values[count] == self.reference[count]:
            return "TFLite leaves old values in unused rows, or orders equal scores in another way"
        return ""

    def _excuse_rounding(self, node: Node, run: Run, allowed: float) -> str:
        """For a dynamic-range layer, of which XNNPACK leaves some to kernels that round in another way."""
        tensor = node.output.index
        actual, stock = run.values[tensor], self._expected(tensor)
        if largest_difference(actual, self._exact().get(tensor, stock)) > allowed:
            return ""
        if largest_difference(actual, stock) <= self._bound(tensor, run, rounds_otherwise=True) * self.scale(tensor):
            return "stock TFLite rounds this layer in another way"
        unrounded = self._unrounded(node)
        is_closer = largest_difference(actual, unrounded) < largest_difference(stock, unrounded)
        return "stock TFLite is further than tercel from the result without rounding" if is_closer else ""


def disagreement(actual: Array, witnesses: list[Array], step: float) -> str:
    """For the result of several operators, whose errors may grow: as `tercel compare` judges a model."""
    return judge("", [clamped(actual)], [[clamped(each)] for each in witnesses], step).problem
