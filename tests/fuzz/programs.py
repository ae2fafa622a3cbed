"""Random models with loops, branches, variables and sizes from data, and random calls of them.

The operators are few and tame, so that whole models can be compared. What varies is how values travel.
"""

import itertools
import tempfile
from contextlib import nullcontext

import numpy as np

from fuzz.checker import blaming, describe
from fuzz.oracle import RefusedError
from fuzz.walker import Walker
from helpers.compiling import faults_of_ranges
from helpers.flow import Flow, with_row
from helpers.guard_pages import SIDES, guard_pages
from helpers.host_models import through_tflite
from helpers.running import OpResolverType, assert_same_bits, delegated
from tercel.host.cache.keeper import write_due
from tercel.reports.observing import observe
from tercel.testing.comparison import assert_near
from tercel.testing.maker import Maker
from tercel.tflite.network import graph_of

_MOST_DEPTH = 3


class Scope:
    """One subgraph. A matrix has any number of rows, but at least one. A number is a scalar that is not negative."""

    def __init__(self, program, net, values, depth):
        self.p, self.m, self.net, self.depth = program, program.maker, net, depth
        self.matrices = [each for each in values if each.shape]
        self.numbers = [each for each in values if not each.shape]

    def grow(self, count):
        steps = [self.function, self.dense, self.binary, self.binary, self.joined, self.cut, self.row, self.rewritten]
        steps += [self.made_to_size, self.view, self.arithmetic, self.measured]
        steps += [self.loop, self.loop, self.branch] * (self.depth < _MOST_DEPTH and self.p.has_calls)
        steps += [self.read, self.assign] * 2 * bool(self.p.variables and (not self.depth or self.p.shares))
        steps += [self.declined] * self.p.declines
        for _ in range(count):
            for result in self.m.pick(*steps)():
                (self.matrices if result.shape else self.numbers).append(result)
        return self

    def _op(self, op, *inputs, **attrs):
        return self.net.op(op, *inputs, shape=(-1, self.p.width), **attrs)

    def _constant(self):
        return self.net.constant(self.m.noise((self.m.between(1, 3), self.p.width)))

    def matrix(self):
        if not self.matrices or self.m.chance(0.08):
            return self._constant()
        return self.m.pick(*(self.matrices[-2:] if self.m.flip() else self.matrices))

    def number(self, limit=None):
        is_new = not self.numbers or self.m.chance(0.15)
        number = self.net.constant(self.m.between(0, 3)) if is_new else self.m.pick(*self.numbers)
        return number if limit is None else self.net.op("FLOOR_MOD", number, limit)

    def like(self, value):
        return self.matrix() if value.shape else self.number()

    def _rows(self, x):
        return self.net.op("STRIDED_SLICE", self.net.op("SHAPE", x), [0], [1], [1], shrink_axis_mask=1)

    def _pair(self, first, second):
        return self.net.op("PACK", first, second)

    def _one_row(self):
        return self.net.op("MEAN", self.matrix(), [0], keep_dims=True)

    def function(self):
        return [self._op(self.m.pick("TANH", "NEG", "ABS", "SOFTMAX"), self.matrix())]

    def dense(self):
        return [self._op("TANH", self.net.dense(self.matrix()))]

    def binary(self):
        return [self._op("TANH", self._op(self.m.pick("ADD", "MUL", "SUB"), self.matrix(), self._one_row()))]

    def joined(self):
        return [self._op("CONCATENATION", self.matrix(), self._one_row(), axis=0)]

    def cut(self):
        x = self.matrix()
        at = self.number(self._rows(x))
        if self.m.flip():
            return [self._op("SLICE", x, self._pair(at, 0), [-1, -1])]
        return [self._op("STRIDED_SLICE", x, [0, 0], self._pair(self.net.op("ADD", at, 1), 0), [1, 1], end_mask=2)]

    def row(self):
        x = self.matrix()
        return [self._op("GATHER", x, self.net.op("RESHAPE", self.number(self._rows(x)), [1]), axis=0)]

    def rewritten(self):
        x = self.matrix()
        return [with_row(self.net, x, self.number(self._rows(x)), self.net.op("MEAN", self.matrix(), [0]))]

    def made_to_size(self):
        op, count = self.m.pick("FILL", "PAD", "RANGE", "TILE"), self.net.op("ADD", self.number(4), 1)
        if op == "FILL":
            return [self._op(op, self._pair(count, self.p.width), np.float32(0.5))]
        if op == "PAD":
            return [self._op(op, self._one_row(), self._pair(self._pair(count, 0), [0, 0]))]
        if op == "TILE":
            return [self._op(op, self._one_row(), self._pair(count, 1))]
        line = self.net.op("CAST", self.net.op(op, 0, count, 1, shape=(-1,)), dtype="float32")
        return [
            self._op("TANH", self._op("ADD", self.net.op("RESHAPE", line, [-1, 1], shape=(-1, 1)), self._one_row()))
        ]

    def view(self):
        x = self.matrix()
        return [self._op("RESHAPE", x, self.m.pick([-1, self.p.width], self._pair(self._rows(x), -1)))]

    def declined(self):
        return [through_tflite(self.net, self.matrix())]

    def arithmetic(self):
        return [self.net.op(self.m.pick("ADD", "MAXIMUM"), self.number(7), self.number(5))]

    def measured(self):
        return [self._rows(self.matrix())]

    def read(self):
        return [self.net.read(self.m.pick(*self.p.variables), (1, self.p.width))]

    def assign(self):
        row = self.m.pick(
            self._one_row, self._one_row, lambda: self.read()[0], lambda: self.m.noise((1, self.p.width))
        )()
        self.net.assign(self.m.pick(*self.p.variables), row)
        return []

    def _arguments(self):
        """TFLite's own WHILE and IF do not copy a tensor that is passed twice."""
        drawn = [self.m.pick(self.matrix, self.matrix, self.number)() for _ in range(self.m.between(1, 4))]
        return [*dict.fromkeys(drawn)]

    def _inner(self, net, values):
        return Scope(self.p, net, values, self.depth + 1).grow(self.m.between(0, 4))

    def loop(self):
        def step(net, at, *values):
            inner = self._inner(net, [*values, at])
            return [inner.next_value(each, at) for each in values]

        return self.net.repeat(self.number(4), self._arguments(), step)

    def next_value(self, value, at):
        if value.shape and self.m.chance(0.2):
            place = self.net.op("FLOOR_MOD", at, self._rows(value)) if self.m.flip() else self.net.constant(0)
            return with_row(self.net, value, place, self.net.op("MEAN", self.matrix(), [0]))
        return value if self.m.chance(0.25) else self.like(value)

    def branch(self):
        kinds = [self.m.pick(self.matrix, self.matrix, self.number)() for _ in range(self.m.between(1, 3))]

        def side(net, *values):
            inner = self._inner(net, values)
            return [inner.like(each) for each in kinds]

        flag = self.net.constant(self.m.flip()) if self.m.chance(0.1) else self.net.op("LESS", self.number(2), 1)
        return self.net.branch(flag, self._arguments(), side, side)


class Program:
    def __init__(self, seed, backends="CpuAcc"):
        self.maker = m = Maker(np.random.default_rng(seed))
        self.width, self.net = m.pick(1, 3, 8, 17), Flow(is_dynamic=True)
        self.variables = ["a", "b", "c"][: m.pick(0, 0, 1, 2, 3)]
        self.has_calls, self.declines, self.shares = m.chance(0.8), m.chance(0.25), m.chance(0.3)
        self.entries = {"serving_default": self.net}
        if m.chance(0.2):
            self.entries["other"] = self.net.signature("other")
        for net in self.entries.values():
            inputs = [net.input((-1, self.width), name=name) for name in "xy"]
            inputs += [net.input((), "int32", name=name) for name in "ij"]
            if self.variables:
                net.initialize(**{name: m.noise((1, self.width)) for name in self.variables if net is self.net})
            scope = Scope(self, net, inputs, 0).grow(m.between(2, 9))
            made = [each for each in (*scope.matrices, *scope.numbers) if each not in inputs]
            kept = [each for each in made[:-1] if m.chance(0.4)] + made[-1:]
            net.output(*kept, *scope.function(), *(net.read(name, (1, self.width)) for name in self.variables[:1]))
        self.calls = [self._call() for _ in range(6)]
        self.guard = m.pick(None, None, *SIDES)
        self.options = {"logging-severity": "error", "claim-all": m.chance(0.7), "number-of-threads": m.pick(1, 1, 2)}
        self.options["disabled-optimizations"] = m.pick("", "", "", "", "loop-rewrites", "shape-ranges")
        self.options["backends"] = backends
        self.kernels = m.pick("BUILTIN_REF", "AUTO")

    def _call(self):
        m = self.maker
        feeds = {name: m.noise((m.pick(1, 2, 3, 3, 3, m.between(1, 20)), self.width)) for name in "xy"}
        return m.pick(*self.entries), feeds | {name: np.array(m.between(0, 9), np.int32) for name in "ij"}

    def describe(self):
        for net in self.net.subgraphs:
            graph = graph_of(net)
            yield f"subgraph {net.number} of {', '.join(tensor.name for tensor in graph.inputs)}"
            yield from map(describe, graph.nodes)
            yield f"outputs: {', '.join(tensor.name for tensor in graph.outputs)}"

    def check(self, oracle):
        """Returns whether it could be checked. What TFLite is left to run must be right without the delegate."""
        model, walker = self.net.to_bytes(), Walker(self.net)
        expected = [walker.call(self.entries[key], feeds) for key, feeds in self.calls]
        with guard_pages(self.guard) if self.guard else nullcontext(), blaming(f"with {self.options}, {self.kernels}"):
            resolver = OpResolverType[self.kernels]
            with observe() as reports:
                first, second = (delegated(model, self.options, experimental_op_resolver_type=resolver) for _ in "ab")
            try:
                _assert_agree(oracle.ask(model, make_calls, self.calls, self.kernels), expected)
            except (AssertionError, RefusedError):
                oracle.stop()
                if not all(node.backend for report in reports for node in report.nodes):
                    return False
            with faults_of_ranges() as faults:
                actual = make_calls(first, self.calls)
            assert not faults, faults[0]
            _assert_agree(actual, expected)
            # A file cannot hold the guarded buffers.
            for again in (make_calls(second, self.calls), actual if self.guard else self._from_cache(model, resolver)):
                assert_same_bits(*([*itertools.chain(*map(dict.values, each))] for each in (actual, again)))
        return True

    def _from_cache(self, model, resolver):
        """The cache has the plans of an earlier interpreter, which got only some of the calls."""
        with tempfile.TemporaryDirectory() as folder:
            for calls in (self.calls[self.maker.between(0, 1) : self.maker.between(2, 6)], self.calls):
                options = self.options | {"cache-dir": folder}
                results = make_calls(delegated(model, options, experimental_op_resolver_type=resolver), calls)
                write_due()
        return results


def make_calls(interpreter, calls):
    return [interpreter.get_signature_runner(key)(**feeds) for key, feeds in calls]


def _assert_agree(actual, expected):
    for number, (results, wanted) in enumerate(zip(actual, expected, strict=True)):
        for name, value in wanted.items():
            with blaming(f"call {number}, output {name}"):
                assert_near(results[name], value, 1e-3 if value.dtype.kind == "f" else 0)
