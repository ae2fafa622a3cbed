"""No kernel touches a byte outside its tensors, whatever is left over after its whole vectors."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tercel
from helpers.detecting import add_every_ranking
from helpers.graphs import always_chained, start
from helpers.guard_pages import SIDES, guard_pages
from helpers.host_models import size_of
from helpers.int16_layers import add_int16_product, int16_layer
from helpers.layers import ON_VALUES
from helpers.lstm_states import ARITHMETICS
from helpers.narrow_weights import INT4, Format, add_look_up, add_narrow_products, always_narrow
from helpers.quantized_models import layer
from helpers.running import assert_same_bits, delegated, noise, run, seeded_inputs, unclaimed
from helpers.sound import add_every_transform
from helpers.spellings import add_every_form
from tercel.backends.support import forms
from tercel.ops.forms import CASTABLE
from tercel.plan.machine import instruction_set
from tercel.reports.observing import observe
from tercel.testing.lstm import Cell

# The table has these only to publish the layout of a struct, or a number.
LAYOUTS = (
    "few_rows",
    "rotary_axis",
    "update_axis",
    "copy_axis",
    "epilogue",
    "gemm_matrix",
    "lstm_float_cell",
    "lstm_integer_cell",
    "lstm_matrix",
    "map_view",
)
LAYOUTS += (
    "chain_link",
    "chain_read",
    "patch_axis",
    "patch_zone",
    "resize_axis",
    "segment",
)
# These take very long sums, which tests/ops/quantized has.
RUN_ELSEWHERE = ("reduce_sum_int8_to_int64", "reduce_sum_int16_to_int64")
RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
ATTRIBUTES = {"LOCAL_RESPONSE_NORMALIZATION": {"radius": 2, "bias": 1.0}}


def _start(dtype, shape):
    network = tercel.Network()
    return network, network.input(shape, dtype, quantization={"int8": (0.05, -3), "int16": (0.05, 0)}.get(dtype))


@functools.cache
def without_weights(dtype):
    """Each operator that fits any width, side by side."""
    network, x = _start(dtype, (1, 2, 3, 1))
    column = network.input((3, 1), dtype, quantization=x.quantization)

    def add(op, *inputs, **attrs):
        network.output(network.op(op, *inputs, **attrs, **ATTRIBUTES.get(op, {})))

    for row in forms(ON_VALUES, types=[dtype]):
        if row.signature == "T -> T":
            add(row.op, x)
        elif row.signature.startswith("T, T -> "):
            add(row.op, x, column)
            add(row.op, column, x)
        elif row.signature.startswith("T, int32"):
            add(row.op, x, [3])
            add(row.op, x, [2])
    add("SELECT_V2", network.op("EQUAL", x, column), x, column)
    for target in (*CASTABLE, "int16"):
        add("CAST", x, dtype=target)
    for order in ([0, 3, 1, 2], [0, 2, 1, 3]):
        add("TRANSPOSE", x, order)
    add("PAD", x, [[0, 0], [1, 0], [0, 1], [1, 2]])
    add("REVERSE_V2", x, [3])
    add("STRIDED_SLICE", x, [0] * 4, [0] * 4, [1, 1, 1, 2], end_mask=15)
    add("CONCATENATION", x, x, axis=3)
    add("TILE", x, [1, 1, 1, 3])
    for index_type in ("int16", "int32", "int64"):
        add("GATHER", x, np.array([2, 0], index_type), axis=2)
    if dtype in ("float32", "int8", "int16"):
        add("RESIZE_BILINEAR", x, [3, 5])
        add("QUANTIZE", x, dtype="int8" if dtype == "int16" else "uint8", quantization=(0.1, 9))
        add("QUANTIZE", x, dtype="int16", quantization=(0.1, 0))
        for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
            add(op, x, filter_height=2, filter_width=3)
    if dtype in ("float32", "int32", "int64"):
        first, step = np.ones(2, dtype)
        add("RANGE", first, network.op("CAST", size_of(network, x, 3), dtype=dtype), step, shape=(-1,))
    if dtype in ("int8", "int16"):
        add("DEQUANTIZE", x)
    if dtype == "int16":
        add("PRELU", x, network.op("QUANTIZE", column, dtype="int8", quantization=(0.1, 9)))
        wide = network.op("QUANTIZE", x, dtype="int32", quantization=(0.01, 0))
        for target in ("int8", "int16"):
            add("QUANTIZE", wide, dtype=target, quantization=(0.1, 0))
    return network.to_bytes()


def _windows(width, only_winograd):
    """The operator, its filters or multiplier, its size and its stride."""
    yield from (("CONV_2D", width, size, 1) for size in ((3, 3), (1, 3), (3, 1)))
    yield "CONV_2D", width, (3, 3), 2
    if only_winograd:
        yield "CONV_2D", width, (5, 5), 1
        return
    yield "CONV_2D", width, (1, 1), 1
    yield from (("DEPTHWISE_CONV_2D", 1, (size, size), stride) for size in (3, 5) for stride in (1, 2))
    yield from (("DEPTHWISE_CONV_2D", 1, size, 1) for size in ((2, 4), (1, 3)))
    yield "DEPTHWISE_CONV_2D", 1, (3, 3), 9  # one output in each row


@functools.cache
def with_weights(width, only_winograd=False):
    """Layers of this many channels and filters, in each arithmetic, with and without a residual."""
    network, x = start((1, 5, 9, width))
    stored = network.input(x.shape, "int8", quantization=(0.05, -3))
    for op, filters, size, stride in _windows(width, only_winograd):
        integer = layer(op, "int8", x.shape, filters, size, stride=(stride, stride))
        dynamic = network.constant(
            np.maximum(integer.weights, -127), ([0.01] * width, 0, integer.filter_axis), dtype="int8"
        )
        for weights in (noise(integer.weights.shape), *([dynamic] if stride > 1 else [])):
            result = network.op(op, x, weights, noise((width,)), **integer.attrs)
            network.output(network.op("ADD", result, x) if stride == 1 else result)
        result = integer.add_to(network, stored)
        network.output(network.op("ADD", result, stored) if stride == 1 else result)
    if only_winograd:
        return network.to_bytes()
    for columns, dilation in ((16, 2), (18, 3)):  # both widths of strip
        integer = layer("DEPTHWISE_CONV_2D", "int8", (1, 5, columns, width), 1, dilation=(dilation, dilation))
        image, stored = network.input(integer.shape), network.input(integer.shape, "int8", quantization=integer.input)
        result = network.op(integer.op, image, noise(integer.weights.shape), noise((width,)), **integer.attrs)
        network.output(network.op("ADD", result, image), integer.add_to(network, stored))
    for op, filters in (("CONV_2D", width), ("DEPTHWISE_CONV_2D", 1)):
        wide = layer(op, "int8", x.shape, filters, dilation=(4, 5))
        result = network.op(op, x, noise(wide.weights.shape), noise((width,)), **wide.attrs)
        network.output(
            network.op("ADD", result, x), wide.add_to(network, network.input(x.shape, "int8", quantization=wide.input))
        )
    if width < 3:
        network.output(*(network.op(op, network.input((1, 1, 9, width)), [1, 4099]) for op in RESIZES))
        sides = (network.input(shape, "int8", quantization=(0.05, -3)) for shape in ((2, 32771), (32771, width)))
        network.output(network.op("BATCH_MATMUL", *sides))
    network.output(network.pool(network.depthwise(network.conv(x))))  # a chain
    few = layer("CONV_2D", "int8", x.shape, 3, stride=(2, 2))
    network.output(
        few.add_to(network, network.input(x.shape, "int8", quantization=few.input)),
        network.op("CONV_2D", x, noise((3, 1, 1, width)), noise((3,)), **few.attrs),
    )
    pruned = np.eye(48 + width, 48, dtype=np.float32)
    network.output(network.op("FULLY_CONNECTED", network.input((31 + width, 48)), pruned, None))
    for rows in (1, 7):
        integer = layer("FULLY_CONNECTED", "int8", (rows, width), width)
        matrix, stored = network.input(integer.shape), network.input(integer.shape, "int8", quantization=integer.input)
        dynamic = network.constant(np.maximum(integer.weights, -127), (0.01, 0), dtype="int8")
        network.output(network.dense(matrix), network.op("FULLY_CONNECTED", matrix, dynamic, None))
        network.output(integer.add_to(network, stored))
        network.output(integer.changed(weights=np.maximum(integer.weights, -127)).add_to(network, stored))
        network.output(network.op("FULLY_CONNECTED", matrix, integer.weights.astype(np.float32), None))
        for left in (matrix, stored):
            right = network.input((width, width), left.dtype, quantization=left.quantization)
            network.output(*(network.op("BATCH_MATMUL", left, right, adj_y=adj_y) for adj_y in (False, True)))
    for arithmetic in ARITHMETICS:
        cell = Cell(arithmetic, width, width, 2, 2, peepholes=True, norm=width % 2 == 0, projection=width % 3 and width)
        network.output(cell.add(network, cell.operands(network, cell.input(network))))
    for dtype in ("float32", "int8"):
        rows = network.input((35, width), dtype, quantization=(0.05, -3) if dtype == "int8" else None)
        network.output(network.op("ARG_MAX", rows, [1]))
    return add_every_form(network, width).to_bytes()


@functools.cache
def with_int16_layers(width):
    network, image = tercel.Network(), (1, 5, 9, width)
    layers = [int16_layer(op, image, n, size, stride=(step, step)) for op, n, size, step in _windows(width, False)]
    layers += [int16_layer("CONV_2D", image, width, (2, 3), dilation=(4, 5))]
    layers += [int16_layer("FULLY_CONNECTED", (rows, 512 + width), width) for rows in (1, 7)]
    layers += [layers[1].with_int4(), layers[-1].with_int4()]
    if width < 3:
        layers += [int16_layer("FULLY_CONNECTED", (rows, 1025), 128 + width) for rows in (3, 7)]
    network.output(*(each.add_to(network) for each in layers), add_int16_product(network, (7, width), (width, width)))
    return network.to_bytes()


@functools.cache
def with_narrow_tables(width):
    network = tercel.Network()
    indices = network.input((3,), "int32")
    for form, columns in (
        (Format("int8", "channel"), width),
        (INT4[1], 2 * width),
        (Format("int4", 2 * width), 4 * width),
    ):
        network.output(add_look_up(network, form, (8, columns), indices)[0])
    network.output(add_look_up(network, INT4[0], (8, 2 * width), indices, "GATHER")[0])
    return network.to_bytes()


def _positive(shape, dtype):
    """Small and never zero, so that integers can be divisors and exponents."""
    return (noise(shape, dtype="uint8") % 7 + 1).astype(dtype)


def widths_for(lanes):
    """Every tail of a vector, and both sides of the tiles that are made of several."""
    return (*range(1, lanes + 2), 2 * lanes - 1, 2 * lanes + 1, 4 * lanes - 1, 4 * lanes + 1)


def run_everything(options, side):
    """The outputs, and the names of the kernels that ran."""
    widths = widths_for(instruction_set(options["isa"]).lanes)
    outputs, kernels = [], set()
    variants = [{"winograd": winograd} for winograd in ("off", "f2", "f4")]
    if "gemm_float16" in instruction_set(options["isa"]).kernels:
        variants.append({"winograd": "off", "reduce-fp32-to-fp16": True})

    def record(interpreter, inputs):
        assert not unclaimed(interpreter)
        outputs.extend(run(interpreter, inputs))
        kernels.update(step.kernel for partition in reports[-1].partitions for step in partition.plan.steps)

    with guard_pages(side), always_chained(), observe() as reports:
        for dtype in ("float32", "int8", "int16", "int32", "int64", "bool"):
            interpreter = delegated(without_weights(dtype), options)
            for width in widths:
                record(interpreter, [_positive((1, 2, 3, width), dtype), _positive((3, 1), dtype)])
        for width in widths:
            for variant in variants:
                interpreter = delegated(with_weights(width, variant["winograd"] != "off"), options | variant)
                record(interpreter, seeded_inputs(interpreter))
            interpreter = delegated(with_int16_layers(width), options | {"winograd": "f4"})
            record(interpreter, seeded_inputs(interpreter))
            record(delegated(with_narrow_tables(width), options), [np.int32([7, 0, 7])])
            interpreter = delegated(add_every_ranking(tercel.Network(), width), options)
            record(interpreter, seeded_inputs(interpreter))
            interpreter = delegated(add_every_transform(tercel.Network(), width), options)
            record(interpreter, seeded_inputs(interpreter))
            with always_narrow():
                interpreter = delegated(add_narrow_products(tercel.Network(), width, 32), options)
                record(interpreter, seeded_inputs(interpreter))
    return outputs, kernels


@pytest.mark.runtime("ai-edge-litert")
def test_every_kernel_stays_inside_its_buffers(cpu_acc):
    (first, kernels), (second, _) = (run_everything(cpu_acc, side) for side in SIDES)
    assert_same_bits(first, second)
    table = instruction_set(cpu_acc["isa"]).kernels
    # An extension's kernels take the place of some of those that every instruction set has.
    added = {name for name in table if "dot_" in name or name == "gemm_float16"}
    steps = {name for name in added or table if table[name].blank != table["clamp_float32"].blank}
    missed = {name for name in steps if table[name].id.name not in kernels} - {*LAYOUTS, *RUN_ELSEWHERE}
    assert not missed, "add a case that runs these kernels"


@pytest.mark.parametrize(("side", "offset"), [("start", -1), ("end", 5)])
def test_the_byte_beside_a_guarded_buffer_cannot_be_read(side, offset):
    script = f"""if True:
        import ctypes, resource, sys
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        sys.path.insert(0, {str(Path(__file__).parents[1])!r})
        from helpers.guard_pages import guarded_bytes
        memory = guarded_bytes(5, {side!r})
        print(ctypes.string_at(memory.ctypes.data, 5).hex(), flush=True)
        ctypes.string_at(memory.ctypes.data + {offset}, 1)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (result.stdout.strip(), result.returncode < 0) == ("ff" * 5, True)
