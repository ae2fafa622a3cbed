"""CpuAcc's kernels for weights that stay at 8 or 4 bits in memory."""

import tracemalloc

import numpy as np
import pytest

import tercel
from helpers.narrow_weights import Format, always_narrow
from helpers.quantized_models import REF, filled, layer, stored
from helpers.running import assert_close, assert_same_bits, delegated, noise, run, run_claimed
from tercel.backends.cpu_acc.products import panels
from tercel.reports.observing import observe

pytestmark = [pytest.mark.usefixtures("no_fallback"), pytest.mark.runtime("ai-edge-litert")]
BY_CHANNEL = (Format("int8", "channel"), Format("int4", "channel"))
IN_BLOCKS = (Format("int4", 8), Format("int4", 32), Format("int4", 136), Format("int8", 32), Format("int8", 136))
# Rows on both sides of each tile, filters of every width of panel, and a depth of several blocks of the cache.
SIZES = [(1, 67, 4352), (2, 33, 544), (3, 5, 544), (4, 48, 1088), (5, 20, 544), (6, 1, 544), (11, 100, 2176)]


@pytest.fixture(autouse=True)
def _small_layers_count_as_large(monkeypatch):
    monkeypatch.setattr(panels, "PART_VALUES", 1 << 15)
    with always_narrow():
        yield


def dense(form, rows, filters, depth, dequantizes=False):
    network = tercel.Network()
    weights, real = form.add_to(network, (filters, depth))
    weights = network.op("DEQUANTIZE", weights) if dequantizes else weights
    network.output(network.op("FULLY_CONNECTED", network.input((rows, depth)), weights, noise((filters,))))
    return network.to_bytes(), real


def whole_steps(shape):
    """Rounding to 8 bits leaves them as they are."""
    x = noise(shape, dtype="uint8").astype(np.float32) - 55
    x[:, :2] = -55, 200
    return x


def packed_bytes(report):
    return sum({each.address: each.memory.size for part in report.partitions for each in part.plan.weights}.values())


@pytest.mark.parametrize("form", [*BY_CHANNEL, *IN_BLOCKS], ids=str)
def test_dynamic_range_products_are_exact(cpu_acc, form):
    for rows, filters, depth in SIZES:
        (model, real), x = dense(form, rows, filters, depth), whole_steps((rows, depth))
        outputs = run_claimed(model, cpu_acc, [x])
        assert_close(*outputs, np.float32(x @ real.T + noise((filters,))))
        assert_same_bits(run_claimed(model, cpu_acc | {"number-of-threads": 3}, [x]), outputs)


@pytest.mark.parametrize("form", IN_BLOCKS[1::2], ids=str)
def test_a_row_of_zeros_gives_the_bias(cpu_acc, form):
    model, _ = dense(form, 1, 19, 2048)
    assert_same_bits(run_claimed(model, cpu_acc, [np.zeros((1, 2048), np.float32)]), [noise((19,))[None]])


@pytest.mark.parametrize(("dtype", "weight"), [("int4", -8), ("int4", 7), ("int8", -128), ("int8", 127)])
@pytest.mark.parametrize("block", [0, 256])
def test_extreme_values_do_not_saturate(cpu_acc, dtype, weight, block):
    network, depth = tercel.Network(), 32768
    scales = {"block_scales": np.ones((9, depth // block), np.float16)} if block else {"quantization": (1.0, 0)}
    weights = network.constant(np.full((9, depth), weight, np.int8), dtype=dtype, **scales)
    network.output(network.op("FULLY_CONNECTED", network.input((7, depth)), weights, None))
    x = np.float32([[255], [-255]] * 4)[:7].repeat(depth, 1)
    assert_close(*run_claimed(network, cpu_acc, [x]), (x.sum(1, keepdims=True) * weight).repeat(9, 1), 1e-6)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_integer_layers_give_the_bits_of_the_reference_backend(cpu_acc, dtype):
    layers = [layer("FULLY_CONNECTED", "int8", (rows, depth + 3), filters) for rows, filters, depth in SIZES]
    layers += [layer("CONV_2D", "int8", (2, 9, 11, 13), 21, dilation=spacing) for spacing in ((1, 1), (4, 7))]
    layers.append(layer("CONV_2D", "int8", (1, 5, 5, 12), 10, groups=2))
    for built in layers:
        network = tercel.Network()
        x = network.input(built.shape, "int8", quantization=built.input)
        values, scale = (built.weights >> 4, 16) if dtype == "int4" else (built.weights, 1)
        weights = network.constant(values, (built.weight_scales * scale, 0, 0), dtype=dtype)
        network.output(network.op(built.op, x, weights, None, quantization=built.output, **built.attrs))
        inputs = [stored(filled(built.shape), "int8")]
        outputs = run_claimed(network, cpu_acc | {"winograd": "off"}, inputs)
        assert_same_bits(outputs, run_claimed(network, REF, inputs))
        assert len(np.unique(outputs[0])) > 3


@pytest.mark.parametrize(
    "form", [*BY_CHANNEL, Format("int4", "tensor", zero_point=-3), Format("int4", 34), Format("int8", 17)], ids=str
)
def test_weights_behind_a_dequantize_give_the_bits_of_floats(cpu_acc, form):
    floats = {"disabled-optimizations": "narrow-weights,folded-depth,compact-weights"}
    for sizes in SIZES:
        model, _ = dense(form, *sizes, dequantizes=True)
        x = noise((max(sizes[0], 2), sizes[2]))
        with observe() as reports:
            outputs = run_claimed(model, cpu_acc, [x[: sizes[0]]])
        assert any(f"gemm_{form.dtype}_float32" in step.kernel for step in reports[0].partitions[0].plan.steps)
        # The float kernel for a single row adds in an order of its own.
        several, _ = dense(form, len(x), *sizes[1:], dequantizes=True)
        assert_same_bits(outputs, [each[: sizes[0]] for each in run_claimed(several, cpu_acc | floats, [x])])


@pytest.mark.parametrize("form", BY_CHANNEL, ids=str)
def test_other_layers_behind_a_dequantize(cpu_acc, form):
    network = tercel.Network()
    image, matrix = network.input((2, 9, 11, 6)), network.input((3, 5, 14))

    def weights(shape, axis):
        return network.op("DEQUANTIZE", form.add_to(network, shape, axis)[0])

    for shape in ((21, 3, 3, 6), (10, 3, 3, 3)):
        network.output(network.op("CONV_2D", image, weights(shape, 0), noise(shape[:1]), dilation_w_factor=7))
    for shape, axis in [((14, 19), 1), ((14, 19), 0), ((19, 14), 0), ((3, 14, 19), 2)]:
        network.output(network.op("BATCH_MATMUL", matrix, weights(shape, axis), adj_y=shape[-1] == 14))
    for actual, expected in zip(run_claimed(network, cpu_acc), run_claimed(network, REF), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("dequantizes", [False, True])
@pytest.mark.parametrize("form", [*BY_CHANNEL, Format("int4", 128)], ids=str)
def test_one_small_packing_serves_any_number_of_rows(cpu_acc, form, dequantizes):
    model, real = dense(form, 1, 4096, 1024, dequantizes)
    stored_bytes = real.size // (2 if form.dtype == "int4" else 1)
    with observe() as reports:
        interpreter = delegated(model, cpu_acc)
    tracemalloc.start()
    try:
        addresses = set()
        for rows in (1, 4, 9):
            run(interpreter, [noise((rows, 1024))])
            addresses |= {each.address for each in reports[0].partitions[0].plan.weights if each.memory.size > 1 << 20}
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(addresses) == 1
    assert packed_bytes(reports[0]) < 1.2 * stored_bytes
    assert peak_bytes < stored_bytes  # the packed weights are mapped, and are not traced
