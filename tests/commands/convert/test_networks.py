"""Whole networks and awkward attributes, against onnxruntime at a batch size that the converter has not tried."""

import itertools
import os

import numpy as np
import pytest

import tercel
from helpers.onnx_graphs import Graph, onnx, onnxruntime
from tercel.harness.runtime import load_runtime
from tercel.harness.session import Session, make_delegate
from tercel.tflite.model import read_model


@pytest.fixture
def convert(tmp_path):
    """Converts, and runs the result through its signature on stock TFLite, and on tercel."""

    def run(graph, *outputs, batch=2, nhwc=False, sizes=None, **keywords):
        path = graph.save(tmp_path, *outputs)
        result = tercel.convert(path, tmp_path / "model.tflite", nhwc=nhwc, **keywords)
        shapes = {port.name: [batch if size == -1 else size for size in port.shape] for port in result.inputs}
        shapes |= sizes or {}
        feed = {
            port.name: (3 * graph.random.normal(size=shapes[port.name])).astype(port.dtype) for port in result.inputs
        }

        def moved(array, order):
            return array.transpose(order) if nhwc and array.ndim == 4 else array

        original = onnxruntime.InferenceSession(path)
        expected = original.run(outputs, {name: moved(x, (0, 3, 1, 2)) for name, x in feed.items()})
        by_name = load_runtime().Interpreter(result.file).get_signature_runner()(**feed)
        in_order = Session(read_model(result.file), delegate=make_delegate({})).run(list(feed.values()))
        for name, claimed, wanted in zip(outputs, in_order, expected, strict=True):
            for actual in (by_name[name], claimed):
                np.testing.assert_allclose(actual, moved(wanted, (0, 2, 3, 1)), rtol=1e-4, atol=1e-4, strict=True)
        return result

    return run


def assert_fully_claimed(result):
    assert tercel.explain(result.file).claimed == sum(result.operators.values())


@pytest.mark.parametrize("nhwc", [False, True])
@pytest.mark.parametrize("opset", [11, 21])
def test_resnet(convert, opset, nhwc):
    g = Graph(opset)
    x = g.Relu(g.norm(g.conv(g.input("batch", 3, 32, 32), 3, 8, 7, 2), 8))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = g.Relu(g.Add(g.norm(g.conv(g.Relu(g.norm(g.conv(x, 8, 8, 3), 8)), 8, 8, 3), 8), x))
    y = g.Gemm(g.view(g.GlobalAveragePool(x), -1), g.noise(5, 8), g.noise(5), transB=1, out="logits")
    result = convert(g, y, nhwc=nhwc)
    layers = {"CONV_2D": 3, "PAD": 2, "MAX_POOL_2D": 1, "ADD": 1, "MEAN": 1, "RESHAPE": 1, "FULLY_CONNECTED": 1}
    assert result.operators == layers | ({} if nhwc else {"TRANSPOSE": 1})
    assert result.inputs[0].shape == ((-1, 32, 32, 3) if nhwc else (-1, 3, 32, 32))
    assert [(port.name, port.shape) for port in result.outputs] == [("logits", (-1, 5))]
    assert [check.batch for check in result.checks] == [1, 3]
    assert_fully_claimed(result)


def test_mobile_blocks_need_no_transposes(convert):
    g = Graph()
    x = g.Conv(g.Pad(g.input("batch", 3, 16, 16), [0, 0, 0, 0, 0, 0, 1, 1]), g.noise(8, 3, 3, 3), strides=[2, 2])
    x = g.Mul(x, g.HardSigmoid(x, alpha=1 / 6))
    y = g.Clip(g.conv(x, 8, 16, 5, group=8), 0.0, 6.0)
    gate = g.MatMul(g.ReduceMean(y, axes=[2, 3], keepdims=0), g.noise(16, 16))
    y = g.Mul(g.HardSigmoid(g.Unsqueeze(gate, [2, 3]), alpha=1 / 6), y)
    y = g.PRelu(g.conv(g.Mul(y, g.Sigmoid(y)), 16, 8, 3, group=2), g.noise(8, 1, 1))
    result = convert(g, g.Softmax(g.norm(g.Add(x, y), 8), axis=1), nhwc=True)
    assert result.operators["HARD_SWISH"] == 1
    assert not {"TRANSPOSE", "PAD", "RELU6"} & set(result.operators)
    assert_fully_claimed(result)


def yolo_neck(g):
    x = g.conv(g.input("batch", 3, 8, 12), 3, 8, 3)
    a, b = g.Split(g.conv(x, 8, 8, 3, 2), [3, 5], axis=1, outputs=2)
    y = g.Concat(b, g.MaxPool(a, kernel_shape=[5, 5], pads=[2] * 4), axis=1)
    y = g.Resize(y, "", [1.0, 1.0, 2.0, 2.0], coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    return g.Concat(y, x, axis=1)


def test_yolov5_head(convert):
    g = Graph()
    y = g.Sigmoid(g.Transpose(g.view(g.conv(yolo_neck(g), 16, 21), 3, 7, 8, 12), perm=[0, 1, 3, 4, 2]))
    xy, wh, rest = g.Split(y, [2, 2, 3], axis=4, outputs=3)
    grid = g.Expand(g.Unsqueeze(g.Cast(g.Range(0, 12, 1), to=onnx.TensorProto.FLOAT), [1]), [1, 3, 8, 12, 2])
    boxes = g.Concat(g.Add(g.Mul(xy, 2.0), grid), g.Pow(g.Mul(wh, 2.0), 2.0), rest, axis=4)
    result = convert(g, g.view(boxes, -1, 7), nhwc=True, batch=5)
    assert (result.outputs[0].shape, result.operators["TRANSPOSE"]) == ((-1, 288, 7), 1)
    assert_fully_claimed(result)


def test_yolov8_head(convert):
    g = Graph()
    box, classes = g.Split(g.view(g.conv(yolo_neck(g), 16, 19), 19, -1), [16, 3], axis=1, outputs=2)
    bins = g.Softmax(g.Transpose(g.view(box, 4, 4, -1), perm=[0, 2, 1, 3]), axis=1)
    sides = g.view(g.Conv(bins, np.arange(4.0).reshape(1, 4, 1, 1)), 4, -1)
    corner = g.Sub(g.noise(1, 2, 96), g.Slice(sides, [0], [2], [1]))
    result = convert(g, g.Concat(g.Div(corner, 2.0), g.Sigmoid(classes), axis=1), nhwc=True)
    assert (result.outputs[0].shape, result.operators["TRANSPOSE"]) == ((-1, 5, 96), 1)
    assert_fully_claimed(result)


def test_windows(convert):
    g = Graph(19)
    x, line, outputs = g.input("batch", 4, 9, 8), g.input("batch", 4, 9, name="line"), []
    for stride, window, pads in itertools.product([1, 2, 3], [2, 3], [[0] * 4, [1] * 4, [0, 1, 1, 0]]):
        common = {"strides": [stride] * 2, "pads": pads}
        outputs.append(g.Conv(x, g.noise(6, 2, window, window), group=2, dilations=[2, 1], **common))
        filters = g.noise(4, 3, window, window)
        outputs.append(g.ConvTranspose(x, filters, g.noise(6), group=2, output_padding=[stride - 1, 0], **common))
        outputs.append(g.Relu(g.ConvTranspose(x, filters, dilations=[1, 2], **common)))
        for ceil_mode in (0, 1):
            pool = {"kernel_shape": [window] * 2, "ceil_mode": ceil_mode, **common}
            outputs += [g.MaxPool(x, **pool), *(g.AveragePool(x, count_include_pad=n, **pool) for n in (0, 1))]
    outputs.append(g.MaxPool(g.Conv(line, g.noise(4, 1, 3), group=4, auto_pad="SAME_LOWER"), kernel_shape=[2]))
    assert len(convert(g, *outputs).outputs) == len(outputs)


def test_resizes(convert):
    g = Graph()
    x, outputs = g.input("batch", 2, 4, 6), []
    transforms = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    for transform, size in itertools.product(transforms, [[8, 12], [7, 4]]):
        sizes = g.Concat(g.Shape(x, end=2), size, axis=0)
        for mode in ({"mode": "linear"}, {"nearest_mode": "floor"}, {}):
            outputs.append(g.Resize(x, "", "", sizes, coordinate_transformation_mode=transform, **mode))
    assert convert(g, *outputs).operators["RESIZE_BILINEAR"] == 8


@pytest.mark.parametrize("nhwc", [False, True])
def test_movement_in_either_layout(convert, nhwc):
    g = Graph(11)
    x = g.input("batch", 4, 2, 6)
    outputs = [g.Softmax(x, axis=axis) for axis in (1, 2, 3)] + [g.Flatten(x, axis=axis) for axis in range(5)]
    outputs += [g.view(x, *sizes) for sizes in ([4, 12], [2, 2, 2, 6], [8, 6], [4, 3, 4], [1, 4, 1, 12], [6, 8])]
    outputs += [g.Pad(x, [0, 1, 0, 2, 0, 0, 1, -1], 0.5, mode=mode) for mode in ("constant", "edge", "reflect")]
    outputs += [g.Slice(x, [-1, 1], [-(2**63), 2**63 - 1], [1, 3], [-2, 2]), g.Gather(x, [[2, -1]], axis=1)]
    outputs += [g.ReduceMean(x, axes=[axis], keepdims=0) for axis in range(4)]
    outputs += [g.ReduceLogSumExp(g.Mul(x, 40.0), axes=[1]), g.ArgMax(x, axis=1), g.ArgMin(x, axis=3, keepdims=0)]
    assert len(convert(g, *outputs, nhwc=nhwc).outputs) == len(outputs)


def test_values_that_follow_the_batch(convert):
    g = Graph()
    x = g.input("batch", 3)
    zeros = g.ConstantOfShape(g.Shape(x))
    outputs = [g.Concat(x, zeros, axis=1), g.Shape(x), g.Slice(x, [0], [32], [0]), g.Slice(x, [-33], [2**62], [0])]
    assert convert(g, *outputs, batch=40).outputs[0].shape == (-1, 6)


def test_ports_keep_their_names_and_order(convert):
    g = Graph()
    z, a = g.input(2, 3, name="z"), g.input(2, 3, name="a", dtype=onnx.TensorProto.UINT8)
    y = g.Sub(z, g.Cast(a, to=onnx.TensorProto.FLOAT), out="y")
    outputs = [y, g.Identity(y, out="again"), g.Dropout(z, out="same"), g.Relu(y, out="b"), g.Neg([1.0], out="fixed")]
    result = convert(g, *outputs)
    assert [port.name for port in result.inputs + result.outputs] == ["z", "a", *outputs]


@pytest.mark.parametrize(
    ("shapes", "expected"), [([(3, 8, 6)], (-1, 3, 8, 6)), ({"x": (2, 3, 8, 6)}, (2, 3, 8, 6))], ids=["batch", "fixed"]
)
def test_shapes_settle_dynamic_sizes(convert, shapes, expected):
    g = Graph()
    assert convert(g, g.conv(g.input("n", 3, "h", "w"), 3, 3), shapes=shapes).outputs[0].shape == expected


@pytest.mark.parametrize("batch", [1, 31, 40])
def test_arithmetic_on_sizes_is_translated(convert, batch):
    g = Graph()
    x = g.input("batch", 3)
    rows = g.Gather(g.Shape(x), [0])
    counts = [
        g.Min(rows, [32]),
        g.Max(g.Sub(rows, [35]), [1]),
        g.Div(g.Add(rows, [2]), [3]),
        g.Add(g.Mod(rows, [7]), [1]),
    ]
    outputs = [*counts, *(g.Slice(x, [0], count, [0]) for count in counts), g.Tile(x, g.Concat([1], counts[0], axis=0))]
    outputs += [g.Mul(x, g.Sqrt(g.Cast(rows, to=onnx.TensorProto.FLOAT))), g.Where(g.Greater(rows, [35]), x, 0.0)]
    outputs += [g.Range(g.Squeeze(rows, [0]), 0, -3), g.Gather(x, -1), g.Slice(x, [-2], [-(2**62)], [0], [-2])]
    assert convert(g, *outputs, batch=batch).outputs[4].shape == (-1, 3)


def test_unknown_sizes_need_not_be_equal(convert):
    g = Graph()
    y = g.Flatten(g.Transpose(g.input("?", "?", "?"), perm=[2, 0, 1]), axis=2)
    assert convert(g, y, sizes={"x": (2, 5, 7)}).outputs[0].shape == (-1, -1)
    assert convert(g, y, shapes=[(2, 5, 7)]).outputs[0].shape == (14, 5)


@pytest.mark.parametrize("size", [(9, 14), (16, 11)])
def test_images_of_any_size(convert, size):
    g = Graph(19)
    x, outputs = g.input("batch", 4, "height", "width"), []
    for stride, padding in itertools.product(
        [1, 2], [{"pads": [1] * 4}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]
    ):
        common = {"strides": [stride] * 2, **padding}
        outputs += [g.Conv(x, g.noise(6, 4, 3, 3), **common), g.MaxPool(x, kernel_shape=[3, 3], **common)]
    outputs += [g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1), g.AveragePool(x, kernel_shape=[3, 2])]
    outputs += [g.ConvTranspose(x, g.noise(4, 3, 3, 3), strides=[2, 2], pads=[1] * 4), g.view(x, 4, -1)]
    outputs += [
        g.Resize(x, "", [1.0, 1.0, 2.0, 3.0]),
        g.Resize(outputs[6], "", "", g.Concat(g.Shape(x, end=1), [6], g.Shape(x, start=2), axis=0), mode="linear"),
    ]
    outputs += [g.DepthToSpace(x, blocksize=2, mode="CRD"), *g.Split(x, axis=3, num_outputs=2, outputs=2)]
    assert convert(g, *outputs, sizes={"x": (2, 4, *size)}).inputs[0].shape == (-1, 4, -1, -1)


@pytest.mark.parametrize("half", ["first", "last", "gate"])
def test_an_encoder_of_any_length(convert, half):
    g = Graph()
    ids = g.input("batch", "tokens", dtype=onnx.TensorProto.INT64)
    places = g.Slice(np.arange(512)[None], [0], g.Shape(ids, start=1), [1])
    x = g.Add(g.Gather(g.noise(200, 8), ids), g.Gather(g.noise(512, 8), places))
    x = g.LayerNormalization(x, g.noise(8), g.noise(8))
    heads = g.Transpose(g.Reshape(x, g.Concat(g.Shape(ids), [2, 4], axis=0)), perm=[0, 2, 1, 3])
    scores = g.Where(g.Unsqueeze(g.Equal(ids, 0), [1, 2]), -1e4, g.MatMul(heads, g.Transpose(heads, perm=[0, 1, 3, 2])))
    x = g.Reshape(g.Transpose(g.MatMul(g.Softmax(scores), heads), perm=[0, 2, 1, 3]), [0, 0, -1])
    gate = g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)
    y = g.Mul(g.Mul(x, 0.5) if half == "first" else x, g.Mul(0.5, gate) if half == "gate" else gate)
    result = convert(g, g.Mul(y, 0.5) if half == "last" else y, sizes={"x": (2, 13)})
    assert (result.outputs[0].shape, result.operators["GELU"], "EXP" in result.operators) == ((-1, -1, 8), 1, False)
    assert_fully_claimed(result)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "attrs"), [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})])
def test_recurrent_layers_start_afresh_or_from_given_states(convert, op, attrs, direction):
    g = Graph()
    x, sides, states = g.input(5, "batch", 3), 1 + (direction == "bidirectional"), 1 + (op == "LSTM")
    gates, layer = 4 * (2 + states), getattr(g, op)
    weights = [g.noise(sides, gates, 3), g.noise(sides, gates, 4), g.noise(sides, 2 * gates)]
    given = [g.input(sides, "batch", 4, name=f"state_{n}") for n in range(states)]
    common = {"hidden_size": 4, "direction": direction, "outputs": 1 + states, **attrs}
    assert_fully_claimed(convert(g, *layer(x, *weights, **common), *layer(x, *weights, "", *given, **common)))


def test_a_recurrent_layer_needs_a_fixed_length(convert):
    g = Graph()
    y = g.GRU(g.input("steps", 1, 3), g.noise(1, 12, 3), g.noise(1, 12, 4), hidden_size=4)
    with pytest.raises(tercel.TercelError, match=r"GRU with a dynamic size.*--shape"):
        convert(g, y)
    assert convert(g, y, shapes=[(6, 1, 3)]).outputs[0].shape == (6, 1, 1, 4)


def test_unrolled_steps_share_their_weights(convert):
    g = Graph()
    weights = g.noise(1, 256, 64)
    result = convert(g, g.LSTM(g.input(10, 1, 64), g.noise(1, 256, 64), weights / 8, hidden_size=64))
    assert os.path.getsize(result.file) < 3 * 4 * weights.size


def test_einsums(convert):
    g = Graph()
    x, matrix = g.input("batch", 2, "tokens", 4), g.noise(4, 5)
    outputs = [
        g.Einsum(x, x, equation=each) for each in ("bhid,bhjd->bhij", "...id,...jd", "bhid,bgjd->gb", "bhid,bhid->i")
    ]
    outputs += [g.Einsum(x, matrix, equation="...d, de -> e..."), g.Einsum(x, equation="bhid->db")]
    outputs.append(g.Einsum(x, matrix, g.noise(2, 5, 3), equation="bhid,de,hef->bif"))
    assert len(convert(g, *outputs, sizes={"x": (2, 2, 3, 4)}).outputs) == len(outputs)


@pytest.mark.parametrize("nhwc", [False, True])
def test_indices_from_data(convert, nhwc):
    g = Graph()
    x = g.input("batch", 3, 4, 5)
    outputs = [g.GatherElements(x, g.TopK(x, [2], axis=axis, outputs=2)[1], axis=axis) for axis in (1, -1)]
    outputs += [g.GatherElements(x, np.array([[[[-1, 0]], [[2, -4]]]]), axis=2), g.Trilu(x, -1), g.Trilu(x, upper=0)]
    moved, updates = (
        g.Transpose(x, perm=[1, 2, 0, 3]),
        g.Transpose(g.Slice(x, [0, 0], [2, 1], [1, 2]), perm=[1, 2, 0, 3]),
    )
    outputs += [
        g.ScatterND(moved, np.array([[[0, -1]], [[2, 1]]]), updates, reduction=each) for each in ("none", "add")
    ]
    outputs += [g.LRN(x, size=3, alpha=0.5), g.LpNormalization(g.Relu(x), axis=1), g.LpNormalization(x, p=1)]
    assert_fully_claimed(convert(g, *outputs, nhwc=nhwc))


def test_a_causal_mask_of_any_length(convert):
    g = Graph()
    x = g.input("rows", "columns")
    y = g.Trilu(x, g.Sub(g.Gather(g.Shape(x), 1), 4), upper=0)
    assert convert(g, y, sizes={"x": (3, 5)}).outputs[0].shape == (-1, -1)
