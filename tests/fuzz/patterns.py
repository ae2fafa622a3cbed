"""Several operators that belong together, such as the passes look for. Each adds to a Grower `g` behind `x`."""

import math
from types import SimpleNamespace

import numpy as np

from fuzz.grower import require, sizes
from helpers.spellings import ATTENTIONS, NORMS
from tercel.graph.types import STORED_RANGES
from tercel.ops.families.elementwise import COMPARISONS
from tercel.testing.recipes import layers, movement, values

_KEEPING_SIZE = {"stride_h": 1, "stride_w": 1, "padding": "SAME"}


def sum_or_product(g, x):
    g.follow(values.binary, x, ["ADD", "ADD", "SUB", "MUL"])


def silu(g, x):
    g.rescaling("MUL", *[x, g.attach("LOGISTIC", x)][:: g.pick(1, -1)])


def gate(g, x):
    require(x.shape)
    mean = g.rescaling("MEAN", x, [g.axis(len(x.shape)) for _ in range(2)], keep_dims=True)
    g.rescaling("MUL", x, g.attach("LOGISTIC", mean))


def scale_and_shift(g, x):
    for op in g.pick(("MUL", "ADD"), ("SUB", "MUL"), ("ADD",), ("PRELU",)):
        attrs = {} if op == "PRELU" else {"fused_activation_function": g.pick("NONE", "NONE", "RELU", "RELU6")}
        dtype = "int8" if (op, x.dtype) == ("PRELU", "int16") else x.dtype
        x = g.rescaling(op, x, g.constant(x.shape[-1:], dtype, g.quantization(dtype)), **attrs)


def masking(g, x):
    g.follow(values.binary, x, COMPARISONS)
    g.follow(values.selection, x, ["SELECT", "SELECT_V2", "SELECT_V2"])


def conversion(g, x):
    """Only between types whose ranges make it defined."""
    if x.quantization and g.chance(0.6):
        g.attach("DEQUANTIZE", x)
    elif x.quantization or (x.dtype == "float32" and g.chance(0.6)):
        dtype = g.pick(*STORED_RANGES)
        g.attach("QUANTIZE", x, dtype=dtype, quantization=g.quantization(dtype))
    else:
        g.attach("CAST", x, dtype=g.pick("float32", "float32", "int32", "int64", "bool"))


def across_a_reshape(g, x):
    """Elementwise work behind a RESHAPE that keeps the channels, ahead of which it may be moved."""
    pixels = g.random.permutation([*x.shape[:-1], 1]).tolist()
    x = g.attach("RESHAPE", x, [*g.pick(pixels, [-1], [-1, pixels[0]], [1, -1, 1]), x.channels])
    if g.chance(0.45):
        g.pick(sum_or_product, masking, conversion)(g, x)
    else:
        g.follow(g.pick(values.unary, values.binary, values.binary), x)


def declined(g, x):
    """No backend computes in doubles."""
    require(x.dtype == "float32")
    g.attach("CAST", g.attach("CAST", x, dtype="float64"), shape=x.shape, dtype="float32")


def undone_transpose(g, x):
    moved = g.follow(movement.transpose, x)
    if g.flip():
        g.attach("TRANSPOSE", moved, sizes(np.argsort(g.graph.nodes[-1].input(1).value)))
    else:
        g.attach("RESHAPE", moved, sizes(x.shape))


def computed_shape(g, x):
    """What the converter writes for a dynamic batch."""
    require(x.shape and x.size)
    shape = g.attach("SHAPE", x)
    batch = g.attach("STRIDED_SLICE", shape, [0], [1], [1], shrink_axis_mask=1)
    kind = g.between(0, 3)
    if kind == 0:
        g.attach("RESHAPE", x, g.attach("PACK", batch, -1), shape=(x.shape[0], math.prod(x.shape[1:])))
    elif kind == 1:
        g.rescaling("ADD", x, g.attach("FILL", shape, g.constant((), x.dtype, x.quantization), shape=x.shape))
    elif kind == 2:
        g.attach("BROADCAST_TO", x, g.attach("BROADCAST_ARGS", shape, [1], shape=shape.shape), shape=x.shape)
    else:
        g.attach("RANGE", g.attach("RANK", x), g.attach("ADD", batch, len(x.shape)), 1, shape=x.shape[:1])


def padded_window(g, x):
    paddings = [(0, 0), *(g.pick((1, 1), (1, 1), (2, 0), (0, 1), (0, 3)) for _ in "hw"), (0, 0)]
    padded, padding = g.attach("PAD", g.with_rank(x, 4), paddings), g.pick("VALID", "VALID", "SAME")
    g.follow(g.pick(layers.convolution, layers.depthwise, layers.pooling), padded, attrs={"padding": padding})


def padded_shortcut(g, x):
    x, extra = g.with_rank(x, 4), g.pick(1, 6)
    layer = g.follow(layers.convolution, x, attrs=_KEEPING_SIZE, filters=x.channels + extra)
    g.rescaling("ADD", layer, g.attach("PAD", x, [(0, 0)] * 3 + [(0, extra)]))


def dilated(g, x):
    x, block = g.with_rank(x, 4), g.pick((2, 2), (3, 3), (g.between(1, 3), g.between(1, 3)))
    extras = [-length % step for length, step in zip(x.shape[1:3], block, strict=True)]
    paddings = [(step, step + extra) for step, extra in zip(block, extras, strict=True)]
    spread = g.attach("SPACE_TO_BATCH_ND", x, block, paddings)
    layer = g.follow(g.pick(layers.convolution, layers.depthwise), spread, attrs=_KEEPING_SIZE | {"padding": "VALID"})
    g.attach("BATCH_TO_SPACE_ND", layer, block, [(0, extra) for extra in extras])


def enlarged(g, x):
    x = g.with_rank(x, 4)
    require(x.size)
    resized = g.attach(g.pick("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), x, [2 * x.shape[1], x.shape[2] + 1])
    g.follow(layers.convolution, resized, filters=g.channels(), size=g.pick(None, (1, 1)))


def norm(g, x):
    # Normalizing a few values magnifies rounding errors.
    require(x.dtype == "float32" and x.size and x.channels > 7)
    first = len(x.shape) - 1 if g.chance(0.75) else g.between(0, len(x.shape) - 1)
    gain, offset = (g.noise(x.shape[g.pick(first, -1) :]) if g.chance(0.7) else None for _ in range(2))
    g.pick(*NORMS)(SimpleNamespace(op=g.attach), x, list(range(first, len(x.shape))), gain, offset)


def attention(g, x):
    require(x.dtype == "float32" and x.size)
    q, tokens = g.with_rank(x, 4), g.channels()
    k, v = (g.input((q.shape[0], tokens, q.shape[2], depth), "float32") for depth in (q.channels, g.channels()))

    def masked(scores):
        shape = [g.pick(1, length) for length in scores.shape[g.between(0, 3) :]]
        if g.chance(0.3):
            return g.attach("SELECT_V2", g.input(shape, "bool"), scores, np.float32(-100))
        return g.attach("ADD", scores, g.input(shape, "float32")) if g.chance(0.6) else scores

    g.pick(*ATTENTIONS)(SimpleNamespace(op=g.attach), q, k, v, masked)


def narrow_layer(g, x):
    """Most weights of 4 bits, or in blocks, are those of a FULLY_CONNECTED."""
    g.follow(layers.fully_connected, x, having="int4")


def embedding(g, x):
    """Rows of a quantized table, each as long as x's, which are added to it."""
    require(x.dtype == "float32" and x.size and len(x.shape) > 1)
    indices = g.network.constant(g.random.integers(0, 5, x.shape[-2]), dtype="int32")
    if g.flip():
        indices = g.fed(indices.shape, "int32", None, lambda: g.random.integers(0, 5, x.shape[-2], np.int32))
        g.index_limits[indices] = 5
    table = g.dequantized((5, x.channels), 0)
    g.attach("ADD", x, g.attach("GATHER", table, indices) if g.flip() else g.attach("EMBEDDING_LOOKUP", indices, table))
