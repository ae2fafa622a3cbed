"""Work that moves across a 1x1 convolution, and resizes that share steps and memory with their neighbours."""

import pytest

from helpers.graphs import Compiled, Net, start
from helpers.quantized_models import Operand, layer
from helpers.running import assert_same_bits, run_claimed

RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")


def products(compiled):
    return sum(step.multiply_adds for step in compiled.steps)


@pytest.mark.parametrize("op", RESIZES)
@pytest.mark.parametrize("activation", ["NONE", "RELU6"])
def test_a_convolution_runs_before_the_image_grows(cpu_acc, op, activation):
    net, x = start((2, 3, 5, 17))
    y = net.conv(net.op(op, x, [7, 9], half_pixel_centers=True), 9, fused_activation_function=activation)
    assert products(Compiled(net, net.op("ADD", y, net.input(y.shape)), options=cpu_acc)) == x.size * 9


@pytest.mark.parametrize("flaw", ["shrinks", "needed", "window", "stride"])
def test_otherwise_it_stays_behind(flaw):
    net, x = start((1, 4, 4, 16))
    resized = net.op("RESIZE_BILINEAR", x, [3, 3] if flaw == "shrinks" else [8, 8])
    y = net.conv(resized, size=3 if flaw == "window" else 1, stride=2 if flaw == "stride" else 1)
    compiled = Compiled(net, y, *([resized] if flaw == "needed" else []))
    assert compiled.groups == [(0,), (1,)]


@pytest.mark.parametrize("op", RESIZES)
@pytest.mark.parametrize(("batch", "before", "after"), [(1, [], [5]), (2, [7], []), (2, [3, 4], [6])])
def test_a_pixel_that_is_spread_over_the_image_is_multiplied_once(cpu_acc, op, batch, before, after):
    net, pixel = start((batch, 1, 1, 17))
    parts = [net.input((batch, 5, 7, channels)) for channels in (*before, *after)]
    parts.insert(len(before), net.op(op, pixel, [5, 7]))
    y = net.conv(net.concat(*parts), 9, fused_activation_function="RELU")
    assert products(Compiled(net, y, options=cpu_acc)) == batch * (17 + 35 * sum(before + after)) * 9


@pytest.mark.parametrize("flaw", ["a row", "needed", "window", "joined as rows"])
def test_otherwise_it_is_multiplied_everywhere(flaw):
    net, pixel = start((1, 1, 2 if flaw == "a row" else 1, 16))
    spread = net.op("RESIZE_BILINEAR", pixel, [5, 7])
    joined = net.concat(spread, net.input(spread.shape), axis=1 if flaw == "joined as rows" else 3)
    y = net.conv(joined, 9, size=3 if flaw == "window" else 1)
    compiled = Compiled(net, y, *([spread] if flaw == "needed" else []))
    assert products(compiled) == joined.size * 9 * (9 if flaw == "window" else 1)


@pytest.mark.parametrize("op", RESIZES)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integers_keep_their_bits(op, dtype):
    net, built = Net(), layer("CONV_2D", dtype, (1, 6, 8, 16), 9, (1, 1))
    net.output(built.add_to(net, net.op(op, Operand((1, 3, 4, 16), built.input).add_to(net, dtype), [6, 8])))
    assert_same_bits(run_claimed(net, {}), run_claimed(net, {"disabled-optimizations": "late-resize"}))


@pytest.mark.parametrize("op", RESIZES)
@pytest.mark.parametrize("channels", [3, 21])
def test_a_resize_reads_and_writes_concatenations_in_place(cpu_acc, op, channels):
    net, x = start((2, 3, 5, channels))
    small = net.conv(x)
    large = net.concat(net.conv(net.input((2, 7, 11, 2))), net.op(op, small, [7, 11]))
    compiled = Compiled(net, large, net.concat(small, net.conv(x)), options=cpu_acc)
    assert compiled.copies(3) == compiled.copies(5) == 0


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_resize_has_an_epilogue(cpu_acc, dtype):
    net, quantization = Net(), (0.05, -3) if dtype == "int8" else None
    x, other = (net.input((2, *size, 19), dtype, quantization=quantization) for size in ((3, 9), (41, 23)))
    y = net.op("ADD", other, net.op("RESIZE_BILINEAR", x, [41, 23]), quantization=quantization)
    compiled = Compiled(net, y, options=cpu_acc, steps=1)
    assert compiled.groups == [(0, 1)]
    assert_same_bits(
        compiled.outputs, run_claimed(net, {"disabled-optimizations": "epilogues", "number-of-threads": 3} | cpu_acc)
    )


@pytest.mark.parametrize(
    ("dtype", "target"), [("uint8", "uint8"), ("uint8", "int8"), ("int8", "uint8"), ("float32", "int32")]
)
def test_an_epilogue_may_change_the_type_of_a_resize(dtype, target):
    shape = (1, 5, 7, 19)
    net, operand = Net(), Operand(shape, (0.05, -3))
    y = net.op("RESIZE_BILINEAR", net.input(shape) if dtype == "float32" else operand.add_to(net, dtype), [13, 11])
    if target != dtype:
        y = (
            net.op("CAST", y, dtype=target)
            if dtype == "float32"
            else net.op("QUANTIZE", y, dtype=target, quantization=(0.05, 9))
        )
    compiled = Compiled(net, y, steps=1)
    assert {step.backend for step in compiled.steps} == {"CpuAcc"}
    assert_same_bits(compiled.outputs, run_claimed(net, {"disabled-optimizations": "epilogues"}))
