"""Small models that between them reach every kernel, in forms that the oldest supported runtime accepts if any.

An interpreter is slow to make under emulation, so most models hold many independent operators. The shapes are fixed
and not drawn, since each is there to reach a kernel or a tail that only some CPUs have.
"""

import itertools
from typing import NamedTuple

import numpy as np

import tercel
from helpers.detecting import add_every_ranking
from helpers.graphs import Net, start
from helpers.host_models import size_of
from helpers.int16_layers import add_int16_product, int16_layer
from helpers.layers import convolution, depthwise, fully_connected, window_attributes
from helpers.lstm_states import TOLERANCES
from helpers.narrow_weights import BLOCKS, INT4, Format, add_look_up, add_narrow_products
from helpers.quantized_models import TYPES, Operand, affine, layer
from helpers.running import TOLERANCE, WINOGRAD_TOLERANCE, noise, single_operator
from helpers.sound import add_every_transform
from helpers.spellings import add_every_form
from tercel.backends.support import forms
from tercel.ops.families.elementwise import COMPARISONS
from tercel.ops.operator import Trait, ops_with
from tercel.testing.lstm import Cell
from tercel.testing.recipes import RECIPES, values

HALF = {"reduce-fp32-to-fp16": True}
NUMBERS = ("float32", "int32", "int64")
IMAGE = (2, 7, 9, 19)  # no vector width divides a row

# The input's shape, the filters, and the rest. Rows and filters lie on both sides of every tile's size.
CONVOLUTIONS = [
    ((1, 9, 11, 3), 17, {"stride": (2, 2), "activation": "RELU6"}),
    ((2, 5, 7, 37), 53, {"size": (1, 1)}),
    ((1, 6, 5, 16), 32, {"size": (1, 1), "activation": "RELU"}),
    ((1, 7, 6, 10), 7, {"size": (3, 2), "dilation": (2, 1)}),
    ((2, 9, 11, 10), 21, {"dilation": (4, 7)}),
    ((1, 5, 5, 12), 10, {"groups": 2}),
    *(((1, 1, rows, 21), 4 * rows + 1, {"size": (1, 1)}) for rows in (2, 3, 4, 5, 6, 7)),
]
DEPTHWISE = [
    ((1, 9, 13, 19), 1, {}),
    ((2, 9, 12, 32), 1, {"stride": (2, 2), "activation": "RELU6"}),
    ((1, 8, 11, 13), 1, {"size": (5, 5)}),
    ((1, 11, 14, 21), 1, {"size": (5, 5), "stride": (2, 2)}),
    ((2, 5, 2, 37), 1, {}),
    ((1, 9, 16, 19), 1, {"dilation": (2, 2)}),
    ((1, 8, 18, 19), 1, {"dilation": (3, 3)}),
    ((1, 8, 13, 37), 1, {"dilation": (5, 5)}),
    ((1, 7, 8, 3), 2, {"size": (2, 4), "dilation": (2, 1)}),
]
FULLY_CONNECTED = [((1, 67), 101), ((13, 37), 17), ((4, 1), 3)]


class Case(NamedTuple):
    name: str
    network: tercel.Network
    options: dict = {}  # noqa: RUF012
    tolerance: float = TOLERANCE  # for float outputs; all others are exact
    needs_litert: bool = False  # only the aarch64 system has it


class Bundle:
    """A model in which the result of every operator is an output."""

    def __init__(self, dtype):
        self.network, self.dtype = tercel.Network(), dtype

    def input(self, shape, quantization=(0.05, -3)):
        if self.dtype in TYPES:
            return Operand(shape, quantization).add_to(self.network, self.dtype)
        return self.network.input(shape, self.dtype, quantization=quantization if self.dtype == "int16" else None)

    def add(self, ops, *operands, **attrs):
        for op in ops.split():
            self.network.output(self.network.op(op, *operands, **attrs))

    def add_both_ways(self, ops, x, y, **attrs):
        self.add(ops, x, y, **attrs)
        self.add(ops, y, x, **attrs)


def _made_by(recipe, dtype):
    """The recipe's elementwise operators of this type. Noise is no exponent, so POW is left out."""
    ops = [op for op in ops_with(Trait.FUNCTION) if RECIPES[op] is recipe and op != "POW"]
    return " ".join(dict.fromkeys(row.op for row in forms(ops, types=[dtype])))


def _maps(dtype):
    bundle = Bundle(dtype)
    network, x, row = bundle.network, bundle.input(IMAGE), bundle.input(IMAGE[-1:], (0.02, 11))
    condition = network.input(IMAGE, "bool")
    bundle.add("SELECT_V2", condition, x, bundle.input(IMAGE))
    if dtype in TYPES:  # the other functions need quantizations that suit them
        bundle.add_both_ways(" ".join(["ADD SUB MUL", *COMPARISONS]), x, row)
    else:
        bundle.add(_made_by(values.unary, dtype), x)
        bundle.add_both_ways(_made_by(values.binary, dtype), x, row)
    if dtype != "bool":
        bundle.add_both_ways("MAXIMUM MINIMUM", x, bundle.input((9, 1)))
        bundle.add("ADD", x, x, fused_activation_function="RELU6")
    if dtype in ("float32", "int32"):
        bundle.add("POW", x, network.constant(np.arange(19) % 4, dtype=dtype))
        bundle.add("POW", row, network.constant(np.arange(5 * 19).reshape(5, 19) % 4, dtype=dtype))
    source = network.input((37,), dtype)
    source = network.op("ABS", source) if dtype == "float32" else source  # a negative float has no uint8
    for target in (*NUMBERS, *TYPES, "int16", "bool"):
        bundle.add("CAST", source, dtype=target)
    return network


def _float_functions():
    bundle = Bundle("float32")
    network, x, row = bundle.network, bundle.input((5, 19)), bundle.input((19,))
    bundle.add("GELU", x, approximate=True)
    bundle.add("MUL", row, network.op("LOGISTIC", row))
    bundle.add_both_ways("POW", x, row)
    for exponent in (3, -1, 0.5, -0.5):
        bundle.add("POW", x, np.float32(exponent))
    for dtype in TYPES:
        bundle.add("QUANTIZE", x, dtype=dtype, quantization=affine((0.017, 4), dtype))
    return network


def _quantized_functions(dtype):
    bundle = Bundle(dtype)
    x, row = bundle.input(IMAGE), bundle.input((19,), (0.02, 11))
    bundle.add("DEQUANTIZE HARD_SWISH LOGISTIC TANH", x)
    bundle.add_both_ways("PRELU", x, row)
    tiny = 1e-4, 0  # the ratio of the scales is too large for fixed point
    bundle.add_both_ways("SUB", x, bundle.input((19,), tiny), quantization=affine(tiny, dtype))
    if dtype == "int8":
        bundle.add_both_ways("SQUARED_DIFFERENCE", x, row, quantization=(0.3, -128))
        bundle.add_both_ways("FLOOR_DIV FLOOR_MOD", bundle.input(IMAGE, (1, 0)), bundle.input((19,), (1, 0)))
    else:
        bundle.add_both_ways("DIV", bundle.input(IMAGE, (0.05, -128)), bundle.input((19,), (0.04, -128)))
    return bundle.network


def _reductions(dtype):
    bundle = Bundle(dtype)
    x, small = bundle.input(IMAGE), bundle.input((5, 3, 6), (0.01, 2))
    for axes in ([3], [1, 2], [0, 2]):
        bundle.add("REDUCE_ALL REDUCE_ANY" if dtype == "bool" else "REDUCE_MAX REDUCE_MIN SUM", x, axes)
    if dtype in (*NUMBERS, "int8"):
        bundle.add("REDUCE_PROD", small, [1])
    if dtype != "int64":
        for axis in (1, 3):
            bundle.add("ARG_MAX ARG_MIN", x, np.int32(axis))
    if dtype in ("float32", *TYPES):
        bundle.add("MEAN", x, [1, 2])
        bundle.add("SOFTMAX LOG_SOFTMAX L2_NORMALIZATION", x)
        bundle.add("RESIZE_BILINEAR", x, [11, 16], half_pixel_centers=True)
        for stride in ((1, 1), (2, 2)):
            bundle.add("MAX_POOL_2D AVERAGE_POOL_2D", x, filter_height=3, filter_width=3, **window_attributes(stride))
    if dtype == "float32":
        bundle.add("LOCAL_RESPONSE_NORMALIZATION", x, radius=2, bias=1.0, alpha=0.1, beta=0.75)
    return bundle.network


def _int16_operators():
    bundle = Bundle("int16")
    network, other = bundle.network, {"quantization": (3.1e-4, 0)}
    x, row, column = bundle.input(IMAGE, (2e-4, 0)), bundle.input((19,), (7e-5, 0)), bundle.input((9, 1), (2e-4, 0))
    bundle.add_both_ways("ADD SUB MUL DIV", x, row, **other)
    bundle.add("SUB", x, bundle.input((19,), (5e-4, 0)), **other)
    bundle.add_both_ways(" ".join(["MAXIMUM MINIMUM FLOOR_DIV FLOOR_MOD", *COMPARISONS]), x, column)
    for source, shape in ((x, (19,)), (row, IMAGE)):
        bundle.add("PRELU", source, network.input(shape, "int8", quantization=(0.01, 4)), **other)
    for dtype in (*NUMBERS, *TYPES, "bool"):
        bundle.add("CAST", network.input((37,), "int16"), dtype=dtype)
    bundle.add("SELECT_V2", network.input(IMAGE, "bool"), x, column)
    bundle.add("DEQUANTIZE LOGISTIC TANH RELU6", x)
    bundle.add("LEAKY_RELU", x, alpha=0.2, **other)
    bundle.add("SOFTMAX", x, beta=1.0)
    wide = network.op("QUANTIZE", x, dtype="int32", quantization=(3e-6, 0))
    for source in (x, wide):
        bundle.add("QUANTIZE", source, dtype="int8", quantization=(0.03, 5))
        bundle.add("QUANTIZE", source, dtype="int16", **other)
    for source in (network.input(IMAGE), network.input(IMAGE, "int8", quantization=(0.05, -3))):
        bundle.add("QUANTIZE", source, dtype="int16", **other)
    for axes in ([3], [1, 2], [0, 2]):
        bundle.add("REDUCE_MAX REDUCE_MIN", x, axes)
        bundle.add("MEAN SUM", x, axes, **other)
    bundle.add("MEAN", bundle.input((2, 70_001), (2e-4, 0)), [1], quantization=(1e-6, 0))
    bundle.add("REDUCE_PROD", bundle.input((5, 3, 6), (2e-4, 0)), [1], quantization=(0.01, 0))
    bundle.add("RESIZE_BILINEAR", x, [11, 16], half_pixel_centers=True)
    bundle.add("MAX_POOL_2D AVERAGE_POOL_2D", x, filter_height=3, filter_width=3, **window_attributes((1, 1)))
    return network


def _copies(dtype):
    bundle = Bundle(dtype)
    network, x, narrow = bundle.network, bundle.input(IMAGE), bundle.input((2, 7, 9, 3))
    for order in ([0, 3, 1, 2], [0, 2, 1, 3], [3, 2, 1, 0]):
        bundle.add("TRANSPOSE", x, order)
        bundle.add("TRANSPOSE", narrow, order)
    bundle.add("CONCATENATION", narrow, x, narrow, axis=3)
    bundle.add("PAD", x, [[0, 0], [1, 2], [2, 1], [1, 0]])
    bundle.add("STRIDED_SLICE", x, [0, 1, 8, 1], [2, 7, 0, 18], [1, 2, -1, 3])
    bundle.add("SLICE", x, [0, 1, 1, 1], [2, 5, 7, 13])
    bundle.add("MIRROR_PAD", narrow, [[0, 0], [2, 1], [1, 3], [0, 0]], mode="REFLECT")
    bundle.add("TILE", narrow, [1, 2, 1, 3])
    if dtype != "int64":
        for size in ([3, 4099], [4099, 1]):
            bundle.add("RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR", bundle.input((1, 2, size[1] % 8, 3)), size)
    for index_type in ("int16", "int32", "int64"):
        for axis in (1, 3):
            bundle.add("GATHER", x, network.constant([5, 0, 3, 3, 6], dtype=index_type), axis=axis)
    return network


def _products(dtype):
    """Of two operands that both vary."""
    bundle = Bundle(dtype)
    attrs = {"quantization": (1.5, 3)} if dtype == "int8" else {}
    bundle.add("BATCH_MATMUL", bundle.input((2, 11, 21)), bundle.input((2, 21, 18)), **attrs)
    bundle.add("BATCH_MATMUL", bundle.input((2, 11, 21)), bundle.input((2, 18, 21)), adj_y=True, **attrs)
    if dtype == "int8":
        bundle.add("BATCH_MATMUL", bundle.input((2, 33_001)), bundle.input((33_001, 3)), quantization=(50.0, 3))
    return bundle.network


def _float_layers():
    for number, (shape, filters, rest) in enumerate(CONVOLUTIONS):
        yield f"convolution {number}", convolution(shape, filters, **rest)
    for number, (shape, units) in enumerate(FULLY_CONNECTED):
        yield f"fully connected {number}", fully_connected(shape, units)


def _quantized_layers(dtype):
    yield from (layer("CONV_2D", dtype, shape, filters, **rest) for shape, filters, rest in CONVOLUTIONS)
    yield from (layer("DEPTHWISE_CONV_2D", dtype, shape, multiplier, **rest) for shape, multiplier, rest in DEPTHWISE)
    yield from (layer("FULLY_CONNECTED", dtype, shape, units) for shape, units in FULLY_CONNECTED)


def _together(layers):
    network = tercel.Network()
    for built in layers:
        network.output(built.add_to(network, Operand(built.shape, built.input).add_to(network, built.dtype)))
    return network


def _int16_layers():
    network = tercel.Network()
    layers = [int16_layer("CONV_2D", shape, filters, **rest) for shape, filters, rest in CONVOLUTIONS[:6]]
    layers += [int16_layer("DEPTHWISE_CONV_2D", shape, count, **rest) for shape, count, rest in DEPTHWISE[:6]]
    layers += [int16_layer("FULLY_CONNECTED", (rows, 1031), units) for rows in (1, 7) for units in (37, 129)]
    layers.append(int16_layer("FULLY_CONNECTED", (5, 530), 37).with_int4().changed(per_channel=False))
    network.output(*(each.add_to(network) for each in layers), add_int16_product(network, (2, 7, 301), (2, 301, 18)))
    return network


def _dynamic_range():
    network = tercel.Network()
    for built in _quantized_layers("int8"):
        filters = built.weights.shape[built.filter_axis]
        scales = np.linspace(0.002, 0.01, filters if built.per_channel else 1)
        weights = network.constant(np.maximum(built.weights, -127), (scales, 0, built.filter_axis), dtype="int8")
        network.output(network.op(built.op, network.input(built.shape), weights, noise((filters,)), **built.attrs))
    return network


def _narrow_tables():
    network = tercel.Network()
    indices = network.op("CAST", network.input((9,), "uint8"), dtype="int32")
    for form in (Format("int8", "channel"), *INT4):
        network.output(add_look_up(network, form, (256, 70), indices)[0])
    network.output(add_look_up(network, INT4[0], (256, 70), indices, "GATHER")[0])
    return network


def _classifier(dtype):
    """A residual block, an inverted bottleneck and a head, large enough to be shared between threads."""
    bundle = Bundle(dtype)
    network = bundle.network

    def weighted(op, x, filters, size=(3, 3), **window):
        built = layer(op, "uint8" if dtype == "uint8" else "int8", x.shape, filters, size, **window)
        if dtype != "float32":
            return built.changed(output_zero_point=built.input_zero_point).add_to(network, x)
        bias = noise(built.bias.shape) / 10
        return network.op(op, x, np.float32(built.weights * built.factor * 1.5), bias, **built.attrs)

    x = weighted("CONV_2D", bundle.input((1, 40, 40, 3)), 24, stride=(2, 2), activation="RELU")
    x = network.op("ADD", x, weighted("CONV_2D", weighted("CONV_2D", x, 24, activation="RELU"), 24))
    x = network.op("MAX_POOL_2D", x, filter_height=3, filter_width=3, **window_attributes((2, 2)))
    wide = network.op("HARD_SWISH", weighted("CONV_2D", x, 72, (1, 1)))
    wide = weighted("DEPTHWISE_CONV_2D", wide, 1, activation="RELU6")
    x = network.op("ADD", x, weighted("CONV_2D", wide, 24, (1, 1)))
    logits = weighted("FULLY_CONNECTED", network.op("MEAN", x, [1, 2]), 10)
    network.output(x, logits, network.op("SOFTMAX", logits))
    return network


def _ranges():
    """Only a plan for a range of shapes has these as steps."""
    network, x = start((37,))
    for dtype in NUMBERS:
        first, step = np.ones(2, dtype)
        limit = network.op("CAST", size_of(network, x, 0), dtype=dtype)
        network.output(network.op("RANGE", first, limit, step, shape=(-1,)))
    network.output(network.op("TANH", x))
    return network


def _chain():
    """Its wide tensors are too large for any L2 that qemu reports."""
    network, x = start((1, 512, 32, 2))
    network.output(network.conv(network.depthwise(network.conv(x, 32)), 2))
    return network


def cases():
    direct = {"winograd": "off"}
    for dtype in (*NUMBERS, *TYPES, "bool"):
        yield Case(f"{dtype} maps", _maps(dtype))
        yield Case(f"{dtype} reductions", _reductions(dtype))
    for dtype in ("float32", "int8", "int64"):
        yield Case(f"{dtype} copies", _copies(dtype))
    yield Case("int16 operators", _int16_operators())
    yield Case("float32 functions", _float_functions())
    for name, network in _float_layers():
        yield Case(f"float32 {name}", network, direct)
        yield Case(f"half {name}", network, direct | HALF)
    for number, (shape, multiplier, rest) in enumerate(DEPTHWISE):
        yield Case(f"float32 depthwise {number}", depthwise(shape, multiplier=multiplier, **rest))
    for dtype in TYPES:
        yield Case(f"{dtype} functions", _quantized_functions(dtype))
        yield Case(f"{dtype} layers", _together(_quantized_layers(dtype)), direct)
    for dtype in ("float32", "int8"):
        yield Case(f"{dtype} products", _products(dtype))
    windows = [*({"size": size} for size in ((3, 3), (1, 3), (3, 1), (5, 5))), {"stride": (2, 2)}]
    for tile, window in itertools.product(("f2", "f4"), windows):
        name, options, shape = f"Winograd {tile} {window}", {"winograd": tile}, (2, 9, 14, 17)
        yield Case(f"float32 {name}", convolution(shape, 33, **window), options, WINOGRAD_TOLERANCE)
        integers = (layer("CONV_2D", dtype, shape, 33, **window) for dtype in TYPES)
        yield Case(f"integer {name}", _together(integers), options)
    dilated = {"dilation": (2, 3)}
    yield Case("dilated Winograd", convolution(IMAGE, 9, **dilated), {"winograd": "f4"}, WINOGRAD_TOLERANCE)
    volume = single_operator("CONV_3D", (1, 4, 3, 5, 6), noise((2, 2, 3, 6, 7)), None)
    yield Case("a volume stays in float32", volume, HALF)
    yield Case("int16 layers", _int16_layers(), direct)
    yield Case("narrow tables", _narrow_tables())
    network, _, result = int16_layer("CONV_2D", (2, 9, 14, 21), 33).start()
    network.output(result)
    yield Case("int16 Winograd", network, {"winograd": "f4"})
    yield Case("chain", _chain())
    yield Case("ranges", _ranges())
    yield Case("norms and attention", add_every_form(Net(), 19))
    yield Case("rankings and scatters", add_every_ranking(tercel.Network(), 19))
    yield Case("Fourier transforms", add_every_transform(tercel.Network(), 19))
    yield Case("dynamic range", _dynamic_range())
    yield Case("narrow weights", add_narrow_products(tercel.Network(), 53, 2496, INT4[:1]))
    yield Case("blocks", add_narrow_products(tercel.Network(), 53, 192, BLOCKS[::3]), needs_litert=True)
    for arithmetic, tolerance in TOLERANCES.items():
        yield Case(f"{arithmetic} LSTM", Cell(arithmetic, cells=37).network(), {}, tolerance)
        full = Cell(arithmetic, peepholes=True, norm=True, projection=20, batches=4)
        yield Case(f"{arithmetic} LSTM with every part", full.network(), {}, tolerance)
    threads = {"number-of-threads": 3}
    for dtype in ("float32", *TYPES):
        yield Case(f"{dtype} classifier", _classifier(dtype), threads, WINOGRAD_TOLERANCE)
    yield Case("half classifier", _classifier("float32"), threads | HALF, WINOGRAD_TOLERANCE)


def inputs_of(interpreter):
    """Noise, but no integer is zero, since some are divisors."""
    arrays = []
    for seed, detail in enumerate(interpreter.get_input_details()):
        array = noise(tuple(detail["shape"]), seed, detail["dtype"])
        arrays.append(np.where(array == 0, 1, array) if array.dtype.kind in "iu" else array)
    return arrays
