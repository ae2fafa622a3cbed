"""Checks a random graph in two parts, so that drift needs no allowance.

First each operator runs alone, on the reference kernels and on the delegate with the same inputs, and must meet
its own bound. The delegate's results feed the next one. Then the whole graph runs, with all its passes, and must
give those same results: exactly, unless they depend on float rounding. How much they do is measured, by running the
lone operators again with their float results disturbed.
"""

from contextlib import contextmanager, nullcontext, suppress
from unittest import mock

import numpy as np

from fuzz.grower import is_tame
from fuzz.oracle import RefusedError, exact_quotient, lacks_reference_kernel
from helpers.guard_pages import SIDES, guard_pages
from helpers.running import delegated, run
from tercel.backends.cpu_acc import CpuAcc
from tercel.graph.types import STORED_RANGES
from tercel.numerics.contract import (
    DYNAMIC_FEEDBACK_TOLERANCE,
    TOLERANCE,
    WINOGRAD_TOLERANCE,
    float_bound,
    largest_difference,
    largest_float,
)
from tercel.ops.accuracy import MAY_USE_WINOGRAD, copies, steps_of
from tercel.ops.operator import Trait, has_trait
from tercel.plan.machine import instruction_sets
from tercel.reports.observing import observe
from tercel.testing.comparison import assert_near


def describe(node):
    def spell(tensor):
        if tensor is None:
            return "None"
        if tensor.constant and tensor.size <= 12 and not tensor.quantization:
            return str(tensor.value.tolist())
        if tensor.block_size:
            return f"{tensor.name}:{tensor.dtype}{list(tensor.shape)} in blocks of {tensor.block_size}"
        affine = f"({tensor.affine.scale:.9g}, {tensor.affine.zero_point})" if tensor.quantization else ""
        return f"{tensor.name}:{tensor.dtype}{list(tensor.shape)}{affine}"

    return f"{', '.join(map(spell, node.outputs))} = {node.op}({', '.join(map(spell, node.inputs))}) {node.attrs}"


def _rounding(node, inputs, result, largest_input=0):
    """The float error to allow. A sum may cancel, so the inputs count towards its size."""
    if result.dtype.kind not in "fc" or copies(node):
        return 0
    tolerance = WINOGRAD_TOLERANCE if node.op in MAY_USE_WINOGRAD else TOLERANCE
    return float_bound(node, result, tolerance, largest_input, largest_float(inputs), whole_sum=True)


def _bound(node, inputs, result):
    if result.dtype.name in STORED_RANGES:
        return 0 if copies(node) else steps_of(node.op)
    constants = [tensor.value for tensor in node.reads() if tensor.constant and not tensor.quantization]
    if has_trait(node, Trait.RECURRENT) and node.input(2).quantization:
        return DYNAMIC_FEEDBACK_TOLERANCE * largest_float([*inputs, *constants, result])
    return _rounding(node, [*inputs, *constants], result, largest_float(inputs))


@contextmanager
def blaming(what):
    try:
        yield
    except (AssertionError, RuntimeError, ValueError) as error:
        raise AssertionError(f"{what}: {error}") from error


def run_afresh(interpreter, inputs):
    outputs = run(interpreter, inputs)
    interpreter.reset_all_variables()
    return outputs


class Checker:
    def __init__(self, grower, backends="CpuAcc"):
        self.backends = backends
        self.g = g = grower
        nodes = g.graph.nodes
        self.on_cpu_ref = g.random.permutation(len(nodes))[: g.pick(0, 0, 0, 2)].tolist()
        self.guard = g.pick(None, None, *SIDES)
        self.options = self._options()
        if g.chance(0.15) and not any(map(lacks_reference_kernel, nodes)):
            self.options["claim-all"] = False

    def _options(self):
        pick = self.g.pick
        options = {"isa": pick(*instruction_sets()), "winograd": pick("auto", "off", "f2", "f4")}
        return options | {"number-of-threads": pick(1, 1, 2, 3), "logging-severity": "error"}

    def check(self):
        """Returns how many sets of inputs it checked. Raises AssertionError, naming what is at fault."""
        g = self.g
        with guard_pages(self.guard) if self.guard else nullcontext():
            whole = self.load()
            first = {tensor: g.values[tensor] for tensor in g.graph.inputs}
            cases = []
            for feeds in (first, self._resized(), self._resized()):
                with suppress(RefusedError):
                    cases.append((feeds, *self.step_through(feeds)))
            for feeds, expected, slack in cases + cases[:1]:
                with blaming(f"the graph, with {self.options} and inputs {[a.shape for a in feeds.values()]}"):
                    for tensor, actual in zip(g.graph.outputs, run_afresh(whole, [*feeds.values()]), strict=True):
                        with blaming(tensor.name):
                            assert_near(actual, expected[tensor], slack[tensor])
                    self._assert_no_fallback(self._report)
        return len(cases)

    def load(self, model=None, more_options=None):
        honest = CpuAcc.support.refusal

        def refusal(node):
            reason = honest(node)
            return reason or ("the test says so" if node.sources[0] in self.on_cpu_ref else None)

        options = self.options | {"backends": f"{self.backends},CpuRef" if self.on_cpu_ref else self.backends}
        with blaming("loading"), observe() as reports, mock.patch.object(CpuAcc.support, "refusal", refusal):
            interpreter = delegated(model or self.g.network, options | (more_options or {}))
        self._report = self._report if model else reports[-1]
        return interpreter

    @staticmethod
    def _assert_no_fallback(report):
        """An operator that fails to compile still gives right answers, on CpuRef."""
        for step in (step for partition in report.partitions if partition.plan for step in partition.plan.steps):
            assert all(report.nodes[source].backend == step.backend for source in step.sources), "compiling failed"

    def _resized(self):
        """New inputs, in which one length has changed wherever it stands."""
        g = self.g
        shape = g.graph.inputs[0].shape
        axis = g.between(-len(shape), -1) if shape else 0
        old, new = shape[axis] if shape else None, g.pick(0, 1, 2, 3, 6, 9, 11)
        feeds = {}
        for tensor in g.graph.inputs:
            lengths = list(tensor.shape)
            if len(lengths) >= -axis > 0 and lengths[axis] == old:
                lengths[axis] = new
            feeds[tensor] = g.feed(tensor, lengths)
        return feeds

    def step_through(self, feeds):
        """The value of each tensor when the operators run one by one, and how far rounding can move it."""
        g, values = self.g, dict(feeds)
        disturbed = {sign: dict(feeds) for sign in (-1, 1)}
        slack = {}
        for node, report in zip(g.graph.nodes, self._report.nodes, strict=True):
            model, fed = g.alone(node, values)
            inputs = [values[tensor] for tensor in fed]
            results = g.oracle.run(node, model, inputs, is_declined=not report.backend)
            if node.op == "DIV" and node.output.quantization:
                results = exact_quotient(node, values)
            if not all(map(is_tame, results)):
                raise RefusedError("overflow")
            options = self._options() | {"backends": report.backend or CpuAcc.name}
            if report.backend:
                with blaming(f"{describe(node)}, alone with {options} and inputs {[a.shape for a in inputs]}"):
                    with observe() as reports:
                        interpreter = delegated(model, options)
                    results = self._compare(node, model, inputs, results, run_afresh(interpreter, inputs))
                    self._assert_no_fallback(reports[-1])
            values |= zip(node.outputs, results, strict=True)

            read = [values[tensor] for tensor in node.reads() if tensor in values]
            roundings = [0 if node.output in g.known else _rounding(node, read, result) for result in results]
            shakes = [g.random.uniform(0.5, 1, r.shape) * g.random.choice([-1, 1], r.shape) for r in results]
            for sign, others in disturbed.items():
                moved, outputs = [others[tensor] for tensor in fed], results
                if any(largest_difference(left, right) for left, right in zip(moved, inputs, strict=True)):
                    outputs = (
                        run_afresh(interpreter, moved) if report.backend else g.oracle.run(node, model, moved, True)
                    )
                for tensor, output, rounding, shake in zip(node.outputs, outputs, roundings, shakes, strict=True):
                    if not is_tame(output):
                        raise RefusedError("overflow")
                    if rounding:
                        output = np.asarray(output + sign * rounding * shake * (output != 0), output.dtype)
                    others[tensor] = output
                    spread = 2 * largest_difference(output, values[tensor]) + rounding
                    slack[tensor] = max(slack.get(tensor, 0), spread)
        return values, slack

    def _compare(self, node, model, inputs, expected, actual):
        for attempt in (1, 2):
            try:
                for result, wanted in zip(actual, expected, strict=True):
                    assert_near(result, wanted, _bound(node, inputs, wanted))
                break
            except AssertionError:
                if attempt == 2:
                    raise
                self.g.oracle.stop()  # an earlier operator may have corrupted its memory
                expected = self.g.oracle.run(node, model, inputs)
        return actual
