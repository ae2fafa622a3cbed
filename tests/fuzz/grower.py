"""A Maker whose operators build on one another. It keeps those that the reference kernels run."""

import dataclasses
import math

import numpy as np

import tercel
from fuzz.oracle import RefusedError, lacks_reference_kernel
from tercel.backends.cpu_acc import CpuAcc
from tercel.graph.constant import Constant
from tercel.graph.ir import Graph
from tercel.graph.types import STORED_RANGES, TYPES
from tercel.ops.accuracy import steps_of
from tercel.ops.operator import OPERATORS, Trait, fixed_output_of, has_trait, ops_with
from tercel.testing.maker import Maker
from tercel.testing.recipes import RECIPES
from tercel.tflite.network import graph_of
from tercel.tflite.writer import write_model

_MOST_ELEMENTS = 40_000
_MOST_WEIGHTS = 60_000
_MOST_RECURRENT_INPUTS = 3000
_LARGEST_VALUE = 1e4


def require(condition):
    if not condition:
        raise RefusedError("the recipe does not fit this tensor")


def is_tame(array):
    """NaN and overflow have tests of their own. Here they would hide what follows them."""
    if array.dtype.kind not in "fi" or array.dtype.name in STORED_RANGES:
        return True
    return bool((np.abs(array.astype(np.float64)) <= _LARGEST_VALUE).all())


def _rescales(row):
    """Whether its tensors may have quantizations of their own."""
    traits = OPERATORS[row.op].traits
    keeps_scale = traits & (Trait.POOLING | Trait.RESIZE) or "..." in row.signature
    return bool(traits & Trait.RESCALES or (steps_of(row.op) and not keeps_scale))


class Grower(Maker):
    def __init__(self, seed, oracle):
        super().__init__(np.random.default_rng(seed))
        self.oracle = oracle
        self.graph = graph_of(self.network)
        self.values = {}  # what the reference kernels give for each tensor that is not a constant of the file
        self.known = set()  # those that follow from constants and shapes
        self.index_limits = {}  # for each input that holds indices
        self._models = {}

    def follow(self, recipe, x, ops=None, attrs=None, having=None, **choices):
        """Adds one of the recipe's operators, or of `ops`, behind x. `attrs` replace those that the recipe draws.

        `having` is a type that the form must offer.
        """
        ops = ops or [op for op in RECIPES if RECIPES[op] is recipe]
        forms = [[row for row in OPERATORS[op].rows if x.dtype in row.types] for op in ops]
        forms = [[row for row in rows if having is None or having in row.dtypes] for rows in forms]
        require(any(forms))
        rows = self.pick(*filter(None, forms))
        row = rows[0] if self.chance(0.6) else self.pick(*rows)  # the first has plain weights
        self.start(row, x.dtype)
        self._x, self._attrs, self._shared = x, attrs or {}, None
        if x.quantization and not _rescales(row):
            self._shared = (
                x.affine.scale * (256 if x.dtype == "int16" else 1),
                x.affine.zero_point - 128 * (x.dtype == "uint8"),
            )
        recipe(self, **choices)
        return self.graph.nodes[-1].output

    # What a recipe draws.

    def dares(self, probability):
        return self.chance(probability)

    def channels(self):
        return self.pick(1, 2, 3, 4, 8, 16, 18, 33, self.between(1, 70))

    def affine(self):
        zero_point = self.pick(0, -128, self.between(-128, 127), self.between(-30, 30), self.between(-30, 30))
        return self.pick(1 / 32, self.random.uniform(0.008, 0.06)), zero_point

    def source(self, position=0, shape=None, ranks=(0, 8), multiples=None, positive=False, constant=False):
        require(0 < self._x.size < _MOST_RECURRENT_INPUTS or self.op not in ops_with(Trait.RECURRENT))
        x = self.with_rank(self._x, min(max(len(self._x.shape), ranks[0]), ranks[1]))
        if multiples and any(extras := [-n % each for n, each in zip(x.shape, multiples, strict=True)]):
            x = self.attach("PAD", x, [(0, extra) for extra in extras])
        return self._within_domain(x, position, positive)

    def operand(self, position, shape, fits=None, positive=False, constant=False):
        """Often an earlier tensor, which may be the source."""
        dtype = self.dtype(position)
        affine = self.quantization(dtype, self._shared)
        found = [t for t in self.values if t.dtype == dtype and (fits or shape.__eq__)(t.shape)]
        if found and self.chance(0.3 if constant else 0.8):
            tensor = self.pick(*(found[-5:] if self.chance(0.7) else found))
            if affine and self._shared and tensor.quantization != self._x.quantization:
                tensor = self.attach("QUANTIZE", tensor, dtype=dtype, quantization=affine)
        elif 0 in shape or self.chance(0.2 if constant else 0.4):
            tensor = self.input(shape, dtype, affine)
        else:
            tensor = self.constant(shape, dtype, affine)
            tensor = self.attach("TRANSPOSE", tensor, sizes(range(len(shape)))) if self.chance(0.1) else tensor
        return self._within_domain(tensor, position, positive)

    def _within_domain(self, x, position, positive):
        if positive:
            least = x.affine.zero_point + (5000 if x.dtype == "int16" else 20) if x.quantization else 1
            require(x.dtype != "bool" and (not x.quantization or least <= np.iinfo(x.dtype).max))
            x = self.attach("MAXIMUM", x, self.network.constant(least, x.quantization, dtype=x.dtype))
        return self.attach("MINIMUM", x, np.array(3, x.dtype)) if (self.op, position) == ("POW", 1) else x

    def indices(self, position, shape, limit):
        require(limit)
        if self.flip():
            return self.integers(position, self.random.integers(0, limit, shape))
        tensor = super().indices(position, shape, limit)
        self.index_limits[tensor] = limit
        return tensor

    def weights(self, position, shape, axis, per_channel=True):
        require(0 < math.prod(shape) < _MOST_WEIGHTS)
        spread = np.float32((shape[axis] / math.prod(shape)) ** 0.5)
        dtype = self.dtype(position)
        if dtype in ("int4", "int8") and position == OPERATORS[self.op].blockwise_input and self.chance(0.4):
            return self._in_blocks(shape, dtype, spread, self.pick("float16", "float32"))
        is_special = dtype == "float32" and self.chance(0.33)
        kind = self.pick("float16", "input", "shared", "narrow") if is_special else ""
        if kind == "narrow":
            return self.dequantized(shape, axis, spread)
        if kind == "float16":
            return self.attach("DEQUANTIZE", (self.noise(shape) * spread).astype(kind), version=3)
        if kind == "input":
            return self.attach("MUL", self.input(shape, "float32"), spread)
        return self.constant(shape, "float32") if kind else super().weights(position, shape, axis, per_channel)

    def dequantized(self, shape, axis, spread=1):
        """Float weights that are stored as integers."""
        dtype = self.pick("int4", "int8")
        if len(shape) == 2 and self.chance(0.3):
            # Stock crashes on int8 blocks behind a DEQUANTIZE, and only the newer form of int4 ones may stand there.
            return self.attach("DEQUANTIZE", self._in_blocks(shape, "int4", spread, "float32"))
        scales = self._scales(self.pick(1, shape[axis]), dtype, spread)
        affine = scales, self.random.integers(-2, 3, scales.size) * self.flip(), axis if scales.size > 1 else 0
        return self.attach("DEQUANTIZE", self.network.constant(self.noise(shape, dtype), affine, dtype=dtype))

    def _scales(self, shape, dtype, spread):
        return self.random.uniform(1, 2, shape) * spread / TYPES[dtype].range[1]

    def _in_blocks(self, shape, dtype, spread, scale_type):
        sizes = [
            size for size in range(1, shape[-1] + 1) if shape[-1] % size == 0 and (dtype == "int8" or size % 2 == 0)
        ]
        require(sizes)
        scales = self._scales((*shape[:-1], shape[-1] // self.pick(*sizes)), dtype, spread)
        return self.network.constant(self.noise(shape, dtype), dtype=dtype, block_scales=scales.astype(scale_type))

    def fed(self, shape, dtype, affine, draw):
        tensor = super().fed(shape, dtype, affine, draw)
        self.values[tensor] = draw()
        return tensor

    def add(self, *inputs, **attrs):
        try:
            super().add(*inputs, **attrs | self._attrs)
        except tercel.TercelError as error:
            raise RefusedError(str(error)) from None

    def keep(self, results):
        """The node stays if the reference runs it."""
        node = self.graph.nodes.pop()
        require(all(tensor.size <= _MOST_ELEMENTS and len(tensor.shape) <= 8 for tensor in results))
        # TOPK_V2's int16 indices have no scale, and TFLite's arithmetic on them is undefined.
        require(all(each.quantization or each.dtype != "int16" or each.constant for each in node.reads()))
        require(not lacks_reference_kernel(node) or CpuAcc.support.refusal(node) is None)
        model, fed = self.alone(node, self.values)
        values = self.oracle.run(node, model, [self.values[tensor] for tensor in fed])
        require(all(map(is_tame, values)))
        self.graph.nodes.append(node)
        self.values |= zip(results, values, strict=True)
        if has_trait(node, Trait.READS_SHAPE) or all(t.constant or t in self.known for t in node.reads()):
            self.known.update(results)

    # What patterns are built with.

    def input(self, shape, dtype, affine=None):
        return self.fed(shape, dtype, affine or self.quantization(dtype), lambda: self.noise(shape, dtype))

    def feed(self, tensor, shape):
        """New values for an input."""
        if tensor in self.index_limits:
            return np.asarray(self.random.integers(0, self.index_limits[tensor], shape), tensor.dtype)
        return self.noise(shape, tensor.dtype)

    def constant(self, shape, dtype, affine=None):
        """A new one, or one that another operator has too."""
        new = self.network.constant(self.noise(shape, dtype), affine)
        old = [t for node in self.graph.nodes for t in node.reads() if t.constant and is_tame(t.value)]
        old = [t for t in old if (t.shape, t.dtype, t.quantization) == (new.shape, dtype, new.quantization)]
        return self.pick(*old) if old and self.flip() else new

    def with_rank(self, x, rank):
        if len(x.shape) == rank:
            return x
        shape = (1,) * rank + x.shape
        lengths = shape[len(shape) + 1 - rank :]
        return self.attach("RESHAPE", x, sizes([-1 if x.size else math.prod(shape[: len(shape) + 1 - rank]), *lengths]))

    def attach(self, op, *inputs, **attrs):
        """As `Network.op`."""
        try:
            result = self.network.op(op, *inputs, **attrs)
        except tercel.TercelError as error:
            raise RefusedError(str(error)) from None
        self.keep([result])
        return result

    def rescaling(self, op, x, *inputs, **attrs):
        """An operator whose output has a quantization of its own."""
        quantization = None if fixed_output_of(op) else self.quantization(x.dtype)
        return self.attach(op, x, *inputs, quantization=quantization, **attrs)

    def alone(self, node, values):
        """A model of this node only, and the tensors to feed it. Those that are known become constants."""
        read = [tensor for tensor in dict.fromkeys(node.reads()) if tensor in values]
        fed = [tensor for tensor in read if tensor not in self.known or not values[tensor].size]
        key = node, *((values[tensor].shape, tensor in fed or values[tensor].tobytes()) for tensor in read)
        if key not in self._models:
            copies = {tensor: dataclasses.replace(tensor, shape=values[tensor].shape) for tensor in read}
            for tensor in set(read).difference(fed):
                copies[tensor].constant = Constant.of(values[tensor])
            single = node.changed(inputs=[copies.get(tensor, tensor) for tensor in node.inputs])
            self._models[key] = write_model([Graph([single], [copies[t] for t in fed], node.outputs)], signatures=())
        return self._models[key], fed

    def finish(self):
        """Makes outputs of the tensors that nothing reads, and of a few that something does."""
        read = {tensor for node in self.graph.nodes for tensor in node.reads()}
        made = [tensor for node in self.graph.nodes for tensor in node.outputs]
        self.network.output(*(tensor for tensor in made if tensor not in read or self.chance(0.12)))


def sizes(values):
    return np.array(values, np.int32)
