"""Builds models that have loops, branches and resource variables."""

import numpy as np

from helpers.graphs import Net
from tercel.tflite.network import graph_of
from tercel.tflite.writer import Signature, write_model


class Flow(Net):
    """A Net with subgraphs. A function that describes one takes a Flow and its inputs, and returns its outputs."""

    def __init__(self, caller=None, is_dynamic=False):
        """If it `is_dynamic`, the first length of what a subgraph takes and gives is open."""
        super().__init__()
        self.main = caller.main if caller else self
        self._seeds = self.main._seeds
        if not caller:
            self.is_dynamic = is_dynamic
            self.subgraphs, self._entries, self._initializer = [], {"serving_default": self}, None
        self.number = len(self.main.subgraphs)
        self.main.subgraphs.append(self)
        self._handles = {}

    def to_bytes(self):
        signatures = [Signature(key, entry.number) for key, entry in self._entries.items()]
        return write_model(list(map(graph_of, self.subgraphs)), signatures)

    def signature(self, key):
        """Another way into the model."""
        self._entries[key] = Flow(self)
        return self._entries[key]

    def rename_signature(self, key):
        self._entries[key] = self._entries.pop("serving_default")

    def subgraph(self, function, arguments):
        inner = Flow(self)
        parameters = [inner.input(self._shape(each), each.dtype, quantization=each.quantization) for each in arguments]
        graph_of(inner).outputs.extend(function(inner, *parameters))
        return inner

    def call(self, op, inputs, likes, **attrs):
        lists = {f"{name}s": [getattr(each, name) for each in likes] for name in ("dtype", "quantization")}
        return self.multi_op(op, *inputs, shapes=list(map(self._shape, likes)), **lists, **attrs)

    def _shape(self, like):
        return (-1, *like.shape[1:]) if like.shape and self.main.is_dynamic else like.shape

    def loop(self, arguments, condition, step):
        first, second = self.subgraph(condition, arguments), self.subgraph(step, arguments)
        return self.call(
            "WHILE", arguments, arguments, cond_subgraph_index=first.number, body_subgraph_index=second.number
        )

    def repeat(self, count, arguments, step):
        """A loop of `count` rounds. `step` gets the number of the round before the other values."""

        def counted(net, at, limit, *values):
            return net.op("ADD", at, 1), limit, *step(net, at, *values)

        counters = [self.constant(0), self.constant(count) if isinstance(count, int) else count]
        return self.loop([*counters, *arguments], lambda net, at, limit, *_: [net.op("LESS", at, limit)], counted)[2:]

    def branch(self, flag, arguments, if_true, if_false):
        first, second = self.subgraph(if_true, arguments), self.subgraph(if_false, arguments)
        results = graph_of(first).outputs
        return self.call(
            "IF", [flag, *arguments], results, then_subgraph_index=first.number, else_subgraph_index=second.number
        )

    def handle(self, name):
        if name not in self._handles:
            self._handles[name] = self.op("VAR_HANDLE", shape=(), dtype="resource", shared_name=name)
        return self._handles[name]

    def initialize(self, **values):
        """Gives variables their first values. Without any, it only calls the subgraph that does."""
        self.main._initializer = initializer = self.main._initializer or Flow(self)
        for name, value in values.items():
            initializer.assign(name, initializer.constant(*value) if isinstance(value, tuple) else value)
        self.multi_op("CALL_ONCE", shapes=[], init_subgraph_index=initializer.number)

    def read(self, name, shape, dtype="float32", quantization=None):
        return self.op("READ_VARIABLE", self.handle(name), shape=shape, dtype=dtype, quantization=quantization)

    def assign(self, name, value):
        self.multi_op("ASSIGN_VARIABLE", self.handle(name), value, shapes=[])


def with_row(net, whole, at, row):
    """`whole` with one row replaced, as Keras writes the output of a step."""
    rest = len(whole.shape) - 1

    def leading(number, others):
        return net.concat(net.op("RESHAPE", number, [1]), [others] * rest, axis=0)

    head = net.op("SLICE", whole, [0] * (1 + rest), leading(at, -1), shape=(-1, *whole.shape[1:]))
    tail = net.op("SLICE", whole, leading(net.op("ADD", at, 1), 0), [-1] * (1 + rest), shape=(-1, *whole.shape[1:]))
    return net.op("CONCATENATION", head, net.op("EXPAND_DIMS", row, 0), tail, axis=0, shape=whole.shape)


def keras_rnn(net, sequence, units=6, count=None, finish=lambda net, state: state):
    """The output of each step and the last state, for a sequence of [steps, batch, features], as Keras 3 exports it."""

    def step(net, at, outputs, state, sequence):
        total = net.op("ADD", net.dense(net.op("GATHER", sequence, at, axis=0), units), net.dense(state))
        state = finish(net, net.op("TANH", total))
        return with_row(net, outputs, at, state), state, sequence

    lengths = net.op("SLICE", net.op("SHAPE", sequence), [0], [2])
    zeros = net.op("FILL", net.concat(lengths, [units], axis=0), np.float32(0), shape=(*sequence.shape[:2], units))
    steps = net.op("STRIDED_SLICE", lengths, [0], [1], [1], shrink_axis_mask=1)
    return net.repeat(steps if count is None else count, [zeros, net.op("SUM", zeros, [0]), sequence], step)[:2]
