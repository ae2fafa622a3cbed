"""Sends a sequence of shapes through a random graph, so that plans for ranges of shapes run it.

Exact plans are the standard, since the Checker holds those to the reference kernels. An output must have their bits.
Only one that floats lead to may differ, and must then meet the Checker's bound.
"""

import dataclasses
from contextlib import contextmanager, nullcontext, suppress
from unittest import mock

import numpy as np

from fuzz.checker import Checker, blaming, run_afresh
from fuzz.generator import generate
from fuzz.oracle import RefusedError
from helpers.compiling import compiled_plans, faults_of_ranges
from helpers.flow import Flow
from helpers.graphs import always_chained
from helpers.guard_pages import guard_pages
from helpers.running import assert_same_bits, run, unclaimed
from tercel.compiler import segment
from tercel.graph.ir import Graph
from tercel.ops.forms import SIZES
from tercel.ops.operator import OPERATORS
from tercel.passes.simplify import folding
from tercel.testing.comparison import assert_near
from tercel.tflite.network import graph_of
from tercel.tflite.writer import write_model

EXACT = {"disabled-optimizations": "shape-ranges"}
_CALLS = 24
_MOST_ELEMENTS = 60_000


def _outcome(interpreter, inputs):
    """None if it refuses them."""
    with suppress(RuntimeError):
        return run_afresh(interpreter, inputs)
    return None


def _have_same_bits(first, second):
    return first.shape == second.shape and first.tobytes() == second.tobytes()


class Stream:
    def __init__(self, seed, oracle, backends="CpuAcc"):
        self.g = grower = generate(seed, oracle, (3, 6, 12)[seed % 3])  # few shapes suit a long graph
        self.checker, self._band_rows = Checker(grower, backends), grower.pick(None, None, 1, 2, 3)
        self.fitted = 0  # calls with new shapes or sizes that needed no new plan
        self._rounded = set()
        for node in grower.graph.nodes:
            if any(tensor.dtype == "float32" or tensor in self._rounded for tensor in (*node.reads(), *node.outputs)):
                self._rounded.update(node.outputs)

    def check_shapes(self):
        """Returns how many calls with new shapes ran on a plan that was there already."""
        with self._surroundings():
            ranged, exact = self.checker.load(), self.checker.load(self.g.network, EXACT)
            calls = self._calls(exact)
            self._compare(ranged, self.g.network, calls)
            has_state = any(tensor.is_variable for node in self.g.graph.nodes for tensor in node.reads())
            if not (has_state or self.checker.on_cpu_ref):  # which names operators by their places
                self._check_inside_calls([call for call in calls if call[1] is not None][:4])
        return self.fitted

    def check_sizes(self):
        """The same, with the constants that decide shapes as inputs of the model."""
        g = self.g
        model, sizes = self._with_sizes_fed()
        feeds = {tensor: g.values[tensor] for tensor in g.graph.inputs}
        with self._surroundings():
            expected = _outcome(self.checker.load(), [*feeds.values()])
            if not sizes or expected is None:
                return 0
            exact, values = self.checker.load(model, EXACT), [tensor.value for tensor in sizes]
            calls = [([*feeds.values(), *values], expected, feeds)]
            places, legal = [(number, at) for number, value in enumerate(values) for at in range(value.size)], []
            for _ in range(_CALLS if places else 0):
                changed = [value.copy() for value in values]
                number, at = g.pick(*(legal if legal and g.chance(0.8) else places))
                changed[number].flat[at] += g.pick(-3, -2, -1, -1, 1, 1, 2, 5)
                inputs = [*feeds.values(), *changed]
                calls.append((inputs, _outcome(exact, inputs), None))
                if calls[-1][1] is not None:
                    values, legal = changed, [*legal, (number, at)]
            self._compare(self.checker.load(model), model, calls)
        return self.fitted

    @contextmanager
    def _surroundings(self):
        with (
            guard_pages(self.checker.guard) if self.checker.guard else nullcontext(),
            always_chained(self._band_rows) if self._band_rows else nullcontext(),
            mock.patch.object(segment, "_COMPILE_CYCLES", 10**15),  # so that no plan that fits is replaced
            mock.patch.object(folding, "MAX_ELEMENTS", 8 * _MOST_ELEMENTS),  # or a broadcast may fill the memory
        ):
            yield

    def _with_sizes_fed(self):
        """TFLite's kernels trust a stored shape that has no open length, so every tensor gets some."""
        graph, nodes, sizes = self.g.graph, [], {}
        opened = {
            tensor: dataclasses.replace(tensor, shape=(-1,) * len(tensor.shape))
            for node in graph.nodes
            for tensor in node.outputs
            if tensor not in self.g.known
        }
        for node in graph.nodes:
            inputs = [opened.get(tensor, tensor) for tensor in node.inputs]
            for position in OPERATORS[node.op].shape_inputs if node.op in OPERATORS else ():
                tensor = node.optional(position)
                if tensor and tensor.constant and tensor.dtype in SIZES and node.output in opened:
                    inputs[position] = dataclasses.replace(tensor, constant=None)
                    sizes[inputs[position]] = tensor
            nodes.append(node.changed(inputs=inputs, outputs=[opened.get(each, each) for each in node.outputs]))
        outputs = [opened.get(tensor, tensor) for tensor in graph.outputs]
        return write_model([Graph(nodes, [*graph.inputs, *sizes], outputs)], signatures=()), list(sizes.values())

    def _calls(self, exact):
        """Each is the inputs, the outputs of an exact plan, and the feeds. Lengths that began alike stay so."""
        g = self.g
        places = [(axis - len(t.shape), length) for t in g.graph.inputs for axis, length in enumerate(t.shape)]
        places = [*dict.fromkeys(places)]
        lengths, calls, seen = {}, [], [{}]
        for number in range(_CALLS):
            changed = dict(lengths)
            if places and number:
                place = g.pick(*(changed if changed and g.chance(0.75) else places))
                now = changed.get(place, place[1])
                near = now + 1, now + 1, now + 2, max(now - 1, 0), now // 2, 2 * now, now + place[1]
                changed[place] = g.pick(*near, 1, g.between(0, 9), g.between(2, 70), g.between(2, 400))
                if g.chance(0.1):  # where kernels cut an axis into pieces
                    others = max(t.size for t in (calls[-1][0] if calls else g.graph.inputs)) // max(now, 1)
                    changed[place] = g.between(1, _MOST_ELEMENTS // max(others, 1) + 1)
                changed = g.pick(*seen) if g.chance(0.1) else changed
            shapes = [
                [changed.get((axis - len(t.shape), length), length) for axis, length in enumerate(t.shape)]
                for t in g.graph.inputs
            ]
            if max(map(np.prod, shapes)) > _MOST_ELEMENTS:
                continue
            feeds = {tensor: g.feed(tensor, shape) for tensor, shape in zip(g.graph.inputs, shapes, strict=True)}
            calls.append(([*feeds.values()], _outcome(exact, [*feeds.values()]), feeds))
            if calls[-1][1] is not None:
                lengths = changed
                seen.append(changed)
        return calls

    def _compare(self, ranged, model, calls):
        twin, seen = self.checker.load(model), set()
        for number, (inputs, expected, feeds) in enumerate(calls):
            key = tuple(each.shape if feeds else each.tobytes() for each in inputs)
            spelled = [each.tolist() if not feeds and each.size < 17 else each.shape for each in inputs]
            with blaming(f"call {number}, with {self.checker.options} and inputs {spelled}"):
                with compiled_plans() as plans, faults_of_ranges() as faults:
                    actual = _outcome(ranged, inputs)
                assert not faults, faults[0]
                assert (actual is None) == (expected is None), (
                    f"only {'the range' if expected else 'an exact'} plan fails"
                )
                if actual is not None:
                    self._assert_agree(actual, expected, feeds)
                    assert_same_bits(run_afresh(twin, inputs), actual)
                    self.fitted += not plans and key not in seen
                else:
                    assert _outcome(twin, inputs) is None
            seen.add(key)

    def _assert_agree(self, actual, expected, feeds):
        triples = list(zip(self.g.graph.outputs, actual, expected, strict=True))
        differing = [
            (tensor, result, wanted) for tensor, result, wanted in triples if not _have_same_bits(result, wanted)
        ]
        for tensor, result, wanted in differing:
            assert result.shape == wanted.shape, f"{tensor.name} has the shape {result.shape}, not {wanted.shape}"
            assert tensor in self._rounded, f"{tensor.name} has other bits than on an exact plan"
        far = [(tensor, result) for tensor, result, wanted in differing if not _is_near(result, wanted)]
        if far and feeds:
            with suppress(RefusedError):
                values, slack = self.checker.step_through(feeds)
                for tensor, result in far:
                    with blaming(tensor.name):
                        assert_near(result, values[tensor], slack[tensor])
        else:
            assert all(result.dtype.kind not in "fc" for _, result in far) or not self._is_smooth(), "the floats differ"

    def _is_smooth(self):
        """Whether no operator turns a float's rounding into a step."""
        nodes = [node for node in self.g.graph.nodes if not self._rounded.isdisjoint(node.outputs)]
        steps = ("CEIL", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "ROUND", "SIGN", "ATAN2")
        return all(node.op not in steps and node.output.dtype == "float32" for node in nodes)

    def _check_inside_calls(self, calls):
        """The graph gives the same as a branch, and as the body of a loop."""
        graph, net = self.g.graph, Flow()
        if not all(tensor.size for tensor in graph.outputs):  # a constant of no bytes passes for an input
            return
        inputs = [net.input(each.shape, each.dtype, quantization=each.quantization) for each in graph.inputs]

        def whole(inner, *parameters):
            renamed = dict(zip(graph.inputs, parameters, strict=True))
            for node in graph.nodes:
                graph_of(inner).nodes.append(node.changed(inputs=[renamed.get(each, each) for each in node.inputs]))
            return graph.outputs

        if self.g.flip():
            net.output(*net.branch(net.constant(self.g.flip()), inputs, whole, whole))
        else:
            blanks = [net.constant(self.g.values[each], each.quantization) for each in graph.outputs]

            def step(inner, _, *values):
                return *values[: len(inputs)], *whole(inner, *values[: len(inputs)])

            net.output(*net.repeat(self.g.between(1, 3), [*inputs, *blanks], step)[len(inputs) :])
        interpreter = self.checker.load(net)
        for values, expected, feeds in () if unclaimed(interpreter) else calls:  # TFLite's own WHILE has faults
            with blaming(f"inside {graph_of(net).nodes[-1].op}, with inputs {[each.shape for each in values]}"):
                self._assert_agree(run(interpreter, values), expected, feeds)


def _is_near(result, wanted):
    """So near that the Checker's bound, which takes long to find, is not needed."""
    if result.dtype.kind not in "fc":
        return False
    with np.errstate(all="ignore"):
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        return np.allclose(result, wanted, rtol=0, atol=1e-4 * max(largest, 1), equal_nan=True)
