"""What the quantizer keeps, what it leaves in float, and what it refuses."""

import io
import tracemalloc
import zipfile

import numpy as np
import pytest

from helpers.quantizing import (
    UNIT_STRIDES,
    assert_close,
    built,
    calibrated,
    conv,
    decibels,
    model_of,
    ops,
    quantize_and_check,
    samples,
)
from helpers.running import noise
from tercel import Network
from tercel.base.errors import TercelError
from tercel.commands.quantize.quantizer import Quantizer
from tercel.harness.session import Session, make_delegate
from tercel.tflite.model import Model
from tercel.tflite.tables import Flatbuffer, Table, pack
from tercel.tflite.writer import Signature, write_model

SHAPE = (1, 6, 6, 4)


def chain(count=3, shape=SHAPE, filters=4):
    net = Network()
    x = net.input(shape, name="image")
    for layer in range(count):
        x = conv(net, x, filters, size=3, seed=layer, name=f"layer{layer}")
    return model_of(net, x)


def root_of(model):
    return Flatbuffer(model.content).root


def reasons(quantizer, skip=()):
    return {layer.op: layer.reason for layer in quantizer.left_in_float(skip)}


def test_float_weights_are_gone():
    model = chain(shape=(1, 4, 4, 64), filters=64)
    assert len(quantize_and_check(model).content) < 0.27 * len(model.content)


def test_a_skipped_layer_lies_between_one_pair():
    model = chain()
    quantizer = calibrated(model)
    assert [(x.index, x.name, x.weights) for x in quantizer.layers] == [(i, f"layer{i}", 144) for i in range(3)]
    result = built(quantizer, skip=[1, 2])
    assert ops(result) == ["QUANTIZE", "CONV_2D", "DEQUANTIZE", "CONV_2D", "CONV_2D"]
    assert reasons(quantizer, [1]) == {"CONV_2D": "it is skipped"}
    assert_close(model, result, samples(model)[0])
    assert quantizer.build() == calibrated(model).build()


def test_batch_norm_and_relu_are_folded():
    net = Network()
    x = net.op("MUL", conv(net, net.input(SHAPE)), np.float32([100, 1, -0.01, 0]))
    model = model_of(net, net.op("RELU", net.op("SUB", net.op("ADD", noise((4,)), x), np.float32(0.5))))
    assert ops(quantize_and_check(model, least=35)) == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]


@pytest.mark.parametrize("bias_shape", [(8, 1), (1, 8)], ids=str)
def test_a_bias_that_is_no_vector_is_folded(bias_shape):
    net = Network()
    x = net.op("FULLY_CONNECTED", net.input((6, 8)), noise((8, 8)), noise(bias_shape))
    assert "MUL" not in ops(quantize_and_check(model_of(net, net.op("MUL", x, noise((8,))))))


def test_a_global_average_gets_its_own_scale():
    net = Network()
    x = conv(net, net.input((1, 16, 16, 4)), size=3)
    window = {"filter_height": 16, "filter_width": 16, **UNIT_STRIDES, "padding": "VALID"}
    assert "MEAN" in ops(quantize_and_check(model_of(net, net.op("AVERAGE_POOL_2D", x, **window)), least=35))


def test_dead_and_tiny_filters_keep_their_bias():
    net = Network()
    weights = noise((4, 1, 1, 4)) * np.float32([1, 0, 1e-12, 1e-38]).reshape(4, 1, 1, 1)
    model = model_of(net, net.op("CONV_2D", net.input(SHAPE), weights, np.float32([0, 3, -2, 0]), **UNIT_STRIDES))
    quantize_and_check(model, least=35)


def test_the_bias_takes_back_the_mean_error_of_the_weights():
    weights = np.full((2, 256), 0.4 / 127, np.float32)  # all are rounded to 0 but the first
    weights[:, 0] = 1
    net = Network()
    model = model_of(net, net.op("FULLY_CONNECTED", net.input((8, 256)), weights, None))
    quantize_and_check(model, [[noise((8, 256), seed) / 10 + 1] for seed in range(4)], least=35)


@pytest.mark.parametrize("method", ["percentile", "mse"])
def test_a_rare_outlier_is_clipped(method):
    model = chain(2, (1, 256, 256, 4))
    feeds = samples(model, 2)
    feeds[0][0][0, 9, 9] = 12

    def step(**arguments):
        tensors = built(calibrated(model, feeds, **arguments)).graph().tensors
        return next(tensor.quantization.scale for tensor in tensors if tensor.name == "layer0")

    assert step(method=method) < 0.95 * step(method="minmax")


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("skip", [(), (0, 2)])
def test_integer_inputs_and_outputs(dtype, skip):
    model = chain()
    session = Session(built(calibrated(model), skip=skip, io=dtype), signature="serving_default")
    (source,), (result,), (feed,) = session.inputs, session.outputs, samples(model, 1)
    assert [(port.name, port.alias, port.dtype) for port in (source, result)] == [
        ("image", "image", dtype),
        ("layer2", "layer2", dtype),
    ]
    limits = np.iinfo(dtype)
    stored = np.clip(np.rint(feed[0] / source.scale) + source.zero_point, limits.min, limits.max).astype(dtype)
    actual = (session.run([stored])[0].astype(float) - result.zero_point) * result.scale
    assert decibels(Session(model).run(feed)[0], actual) > 28


def test_ports_keep_their_names_and_order():
    net = Network()
    a, words, b = net.input((3, 8), name="a"), net.input((3,), "int32", name="words"), net.input((3, 8), name="b")
    embedded = net.op("ADD", net.op("GATHER", noise((50, 8)), words), b, name="embedded")
    dense = net.op("FULLY_CONNECTED", net.op("ADD", embedded, a), noise((5, 8)), None, name="dense")
    model = model_of(net, dense, net.op("ADD", words, words, name="twice"), embedded)
    feeds = [[noise((3, 8), i), np.int32([i, 7, 49]), noise((3, 8), 9 + i)] for i in range(4)]
    result = quantize_and_check(model, feeds)
    before, after = (Session(each, signature="serving_default") for each in (model, result))
    assert [(p.name, p.alias) for p in after.inputs + after.outputs] == [
        (p.name, p.alias) for p in before.inputs + before.outputs
    ]
    assert {tensor.dtype for tensor in result.graph().tensors if tensor.shape == (50, 8)} == {"int8"}


def test_metadata_and_label_files_are_kept_without_a_signature():
    root = root_of(chain())
    root["buffers"].append(Table("Buffer", data=np.frombuffer(b"about the model", np.uint8)))
    names = (b"TFLITE_METADATA", b"OfflineMemoryAllocation")
    metadata = [Table("Metadata", name=name, buffer=len(root["buffers"]) - 1) for name in names]
    file = io.BytesIO(pack(root.changed(metadata=metadata, signature_defs=None, description=b"mine")))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    result = quantize_and_check(Model("labelled", file.getvalue()))
    root = root_of(result)
    kept = {each["name"]: root["buffers"][each["buffer"]]["data"].tobytes() for each in root["metadata"]}
    assert (kept, root["description"]) == ({b"TFLITE_METADATA": b"about the model"}, b"mine")
    assert zipfile.ZipFile(io.BytesIO(result.content)).read("labels.txt") == b"cat\ndog\n"


@pytest.mark.parametrize("op", ["DEQUANTIZE", "DENSIFY"])
def test_packed_weights_are_quantized_or_stay_packed(op):
    net = Network()
    values = np.maximum(noise((4, 3, 3, 4)), 0)
    stored = net.constant(values.astype(np.float16) if op == "DEQUANTIZE" else values)
    if op == "DENSIFY":
        stored.encoding = "sparse"
    weights = net.op(op, stored, shape=values.shape, dtype="float32", version=3 if op == "DEQUANTIZE" else 1)
    model = model_of(net, net.op("CONV_2D", net.input(SHAPE), weights, noise((4,)), **UNIT_STRIDES))
    assert ops(quantize_and_check(model)) == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]
    assert ops(quantize_and_check(model, least=90, skip=[1])) == [op, "CONV_2D"]


def test_shared_weights_are_stored_once():
    net = Network()
    x, weights, bias = net.input((2, 128)), net.constant(noise((128, 128)) / 11), net.constant(noise((128,)))
    for _ in range(3):
        x = net.op("FULLY_CONNECTED", x, weights, bias)
    model = model_of(net, x)
    assert len(quantize_and_check(model).content) < 2 * 128 * 128
    quantize_and_check(model, skip=[1])


def test_dynamic_shapes_stay_dynamic():
    model = chain(shape=(-1, -1, -1, 4))
    result = quantize_and_check(model, [[noise((2, 5 + i, 7, 4), i)] for i in range(3)])
    assert Session(result).inputs[0].dynamic_shape == (-1, -1, -1, 4)


def test_other_signatures_stay_as_they_are():
    nets = [Network(), Network()]
    for seed, net in enumerate(nets):
        net.output(conv(net, net.input(SHAPE), seed=seed))
    model = Model("two", write_model([net._graph for net in nets], [Signature("first"), Signature("second", 1)]))
    feeds = samples(model)
    quantizer = calibrated(model, feeds, "second")
    result = built(quantizer)
    assert quantizer.other_subgraphs == 1
    assert (ops(result), len(result.graph(1).nodes)) == (["CONV_2D"], 3)
    for signature, least in (("first", 120), ("second", 30)):
        expected, actual = (Session(each, signature=signature).run(feeds[0])[0] for each in (model, result))
        assert decibels(expected, actual) > least
    with pytest.raises(TercelError, match="no signature 'third': its signatures are 'first', 'second'"):
        Quantizer(model, "third")


def test_a_custom_operator_keeps_its_options():
    net = Network()
    operands = conv(net, net.input(SHAPE)), noise((2, 2, 2, 4)), noise((2,))
    options = np.int32([1, 2, 2]).tobytes()
    x = net.op("Convolution2DTransposeBias", *operands, shape=(1, 12, 12, 2), custom_options=options)
    model, feeds = model_of(net, x), [[noise(SHAPE)]]
    quantizer = calibrated(model, feeds)
    assert reasons(quantizer) == {"Convolution2DTransposeBias": "it is a custom operator"}
    expected, actual = (
        Session(each, delegate=make_delegate({})).run(feeds[0])[0] for each in (model, built(quantizer))
    )
    assert decibels(expected, actual) > 30


def test_light_operators_between_float_ones_stay_float():
    net = Network()
    x = net.op("COS", net.op("TANH", net.op("SIN", conv(net, net.input(SHAPE)))))
    result = quantize_and_check(model_of(net, conv(net, x)))
    assert ops(result) == [
        "QUANTIZE",
        "CONV_2D",
        "DEQUANTIZE",
        "SIN",
        "TANH",
        "COS",
        "QUANTIZE",
        "CONV_2D",
        "DEQUANTIZE",
    ]


@pytest.mark.parametrize("huge", [-1e4, -1e9, -np.inf])
def test_a_mask_constant_stays_float(huge):
    net = Network()
    scores = net.op("ADD", conv(net, net.input(SHAPE)), np.float32([0, 0, huge, 0]))
    model = model_of(net, conv(net, net.op("SOFTMAX", scores, beta=1.0)))
    assert "mask" in reasons(calibrated(model))["ADD"]
    quantize_and_check(model)


def test_a_mask_input_stays_float():
    net = Network()
    scores = net.op("ADD", conv(net, net.input(SHAPE)), net.input((4,), name="mask"))
    model = model_of(net, net.op("SOFTMAX", scores, beta=1.0))
    feeds = [[noise(SHAPE), np.float32([0, 0, -1e9, 0])]]
    quantize_and_check(model, feeds)
    with pytest.raises(TercelError, match="'mask' holds a mask"):
        calibrated(model, feeds).build(io="int8")


def test_memory_does_not_grow_with_the_samples():
    quantizer = Quantizer(chain(shape=(1, 32, 32, 4)))
    peaks = []
    for count in (3, 60):
        tracemalloc.start()
        quantizer.calibrate(lambda count=count: ([noise((1, 32, 32, 4), i)] for i in range(count)), "mse")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 20 * 32 * 32 * 4 * 4


@pytest.mark.parametrize(("op", "value", "what"), [("LOG", 0, "infinity"), ("SQRT", -1, "NaN")])
def test_an_activation_that_is_not_finite_is_named(op, value, what):
    net = Network()
    model = model_of(net, conv(net, net.op(op, net.input(SHAPE), name="culprit")))
    with pytest.raises(TercelError, match=f"'culprit' holds {what} on calibration sample 2"):
        calibrated(model, [[np.full(SHAPE, each, np.float32)] for each in (1, value)])


def test_bad_models_are_refused():
    with pytest.raises(TercelError, match="already quantized"):
        Quantizer(built(calibrated(chain())))
    net = Network()
    weights = net.constant(np.ones((2, 4), np.int8), (0.1, 0))
    with pytest.raises(TercelError, match="already quantized"):
        Quantizer(model_of(net, net.op("FULLY_CONNECTED", net.input((1, 4)), weights, None)))
    net = Network()
    with pytest.raises(TercelError, match="nothing to quantize"):
        Quantizer(model_of(net, net.op("SIN", net.input(SHAPE))))
    root = root_of(chain())
    root["buffers"][1]["data"] = root["buffers"][1]["data"][:8]
    with pytest.raises(TercelError, match="does not fit its shape"):
        Quantizer(Model("short", pack(root)))
    root = root_of(chain())
    root["subgraphs"][0]["operators"][1]["inputs"] = np.int32([99, 1, 2])
    with pytest.raises(TercelError, match="damaged"):
        Quantizer(Model("wrong", pack(root)))


def test_bad_arguments_are_refused():
    model = chain()
    quantizer = calibrated(model)
    for message, call in {
        "no samples": lambda: quantizer.calibrate(list),
        "has 0 arrays": lambda: quantizer.calibrate(lambda: [[]]),
        "no layer 9": lambda: quantizer.build([9]),
        "calibrate the model": Quantizer(model).build,
    }.items():
        with pytest.raises(TercelError, match=message):
            call()


def test_no_steps_go_to_values_that_a_silu_or_a_sliced_sigmoid_ignores():
    net = Network()
    x = conv(net, net.input(SHAPE), gain=30, name="gated")
    both = conv(net, net.op("MUL", x, net.op("LOGISTIC", x)), gain=3, name="sliced")
    model = model_of(net, net.op("LOGISTIC", net.op("SLICE", both, [0, 0, 0, 0], [1, 6, 6, 2])))
    affines = {tensor.name: tensor.quantization for tensor in built(calibrated(model)).graph().tensors}
    for name in ("gated", "sliced"):
        assert (-128 - affines[name].zero_point) * affines[name].scale == pytest.approx(-6.5, abs=0.5)
