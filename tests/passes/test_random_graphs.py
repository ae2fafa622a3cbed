"""The passes together, on graphs that nobody thought of. The profile `long` tries many more."""

import random

from hypothesis import given
from hypothesis import strategies as st

from host.models import DECLINED, through_tflite
from passes.graphs import Compiled, Net, per_channel
from support import FUSED_ACTIVATIONS, WINOGRAD_TOLERANCE
from tercel.formats.network import graph_of


class Grower:
    """Adds random operators to a network. Each keeps the batch, height and width."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.net = Net()
        self.pixels = self.pick([1, 1, 2]), self.pick([1, 4, 7]), self.pick([1, 5, 7])
        self.tensors = [self.net.input((*self.pixels, self._channels())) for _ in range(2)]

    def _channels(self):
        return self.pick([1, 2, 3, 4, 8, 18, 33])

    def _activation(self):
        return {"fused_activation_function": self.pick([*FUSED_ACTIVATIONS, "NONE", "NONE", "NONE"])}

    def _other(self, x):
        """A tensor that can be broadcast with this one."""
        return self.pick([t for t in self.tensors if 1 in (t.channels, x.channels) or t.channels == x.channels])

    def _padded(self, x):
        return self.net.pad(x, height=self.pick([(1, 1), (2, 0)]), width=self.pick([(1, 1), (0, 2)]))

    def convolution(self, x):
        groups = self.pick([1, 1, x.channels, 2 - x.channels % 2])
        filters = groups * (self._channels() if groups < 3 else 1)
        return self.net.conv(x, filters, self.pick([1, 1, 2, 3, 3]), groups=groups, **self._activation())

    def depthwise(self, x):
        return self.net.depthwise(x, self.pick([1, 3, 5]), self.pick([1, 1, 2]), **self._activation())

    def matrix(self, x):
        return self.pick([self.net.dense, self.net.matmul])(x, self.pick([None, self._channels()]))

    def pooling(self, x):
        return self.net.pool(x, self.pick(["MAX_POOL_2D", "AVERAGE_POOL_2D"]), self.pick([1, 3]), **self._activation())

    def padded_window(self, x):
        return self.pick([self.net.conv, self.net.depthwise, self.net.pool])(self._padded(x), size=3, padding="VALID")

    def padded_shortcut(self, x):
        extra = self.pick([1, 6])
        layer = self.net.conv(self.pick(self.tensors), x.channels + extra, self.pick([1, 3]))
        return self.net.op("ADD", layer, self.net.pad(x, channels=(0, extra)))

    def unary(self, x):
        return self.net.op(self.pick(["RELU", "RELU6", "LOGISTIC", "LEAKY_RELU", "SOFTMAX"]), x)

    def silu(self, x):
        return self.net.op("MUL", x, self.net.op("LOGISTIC", x))

    def binary(self, x):
        return self.net.op(self.pick(["ADD", "ADD", "SUB", "MAXIMUM"]), *self.random.sample([x, self._other(x)], 2))

    def gate(self, x):
        gate = self.net.op("MEAN", self._other(x), self.pick([[1, 2], [3], [0]]), keep_dims=True)
        return self.net.op("MUL", x, self.net.op("LOGISTIC", gate))

    def with_constant(self, x):
        shape = [self.pick([1, length]) for length in x.shape]
        operand = self.pick([per_channel(self.net, x), self.net.noise(*shape), 1.0])
        return self.net.op(self.pick(["ADD", "SUB", "MUL"]), *self.random.sample([x, operand], 2), **self._activation())

    def concatenation(self, x):
        parts = [x, *(t for t in self.random.choices(self.tensors[-4:], k=2) if t.channels < 80)]
        return self.net.concat(*self.random.sample(parts, len(parts)))

    def round_trip(self, x):
        order = self.random.sample(range(4), 4)
        moved = self.net.op("TRANSPOSE", x, order)
        if self.pick([True, False]):
            return self.net.op("RESHAPE", moved, x.shape)
        return self.net.op("TRANSPOSE", moved, [order.index(axis) for axis in range(4)])

    def grow(self):
        """Returns the tensors to make outputs."""
        kinds = [self.convolution, self.binary, self.concatenation] * 2
        kinds += [self.depthwise, self.matrix, self.pooling, self.padded_window, self.padded_shortcut, self.unary]
        kinds += [self.silu, self.gate, self.with_constant, self.round_trip, lambda x: through_tflite(self.net, x)]
        for _ in range(self.random.randint(3, 14)):
            self.tensors.append(self.pick(kinds)(self.pick([self.tensors[-1], self.pick(self.tensors)])))
        read = {tensor for node in graph_of(self.net).nodes for tensor in node.reads()}
        return [t for t in self.tensors[2:] if t not in read or self.random.random() < 0.1]


@given(seed=st.integers(0, 2**32))
def test_a_random_graph_keeps_its_answers(seed, cpu_acc):
    grower = Grower(seed)
    outputs = grower.grow()
    nodes = graph_of(grower.net).nodes
    claimed = [index for index, node in enumerate(nodes) if node.op not in DECLINED]
    Compiled(
        grower.net,
        *outputs,
        options=cpu_acc | {"winograd": grower.pick(["off", "f2", "f4"]), "number-of-threads": grower.pick([1, 3])},
        on_cpu_ref=grower.random.sample(claimed, min(len(claimed), grower.pick([0, 0, 2]))),
        declined=[node.op for node in nodes if node.op in DECLINED],
        tolerance=WINOGRAD_TOLERANCE,
    )
