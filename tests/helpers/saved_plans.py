"""Models and steps that the tests of saved plans share."""

import numpy as np

import tercel
from helpers.detecting import detector
from helpers.flow import Flow, keras_rnn
from helpers.graphs import Net
from helpers.host_models import dense, mixed, size_of, through_tflite, with_xnnpack
from helpers.packed_constants import WEIGHTS, layer
from helpers.running import assert_same_bits, noise, run, seeded_inputs
from tercel.testing.lstm import Cell

OPTIONS = {"claim-all": True}  # as `delegated` sets


def convolutions(seed=0, stride=1, activation="RELU"):
    network = tercel.Network()
    x = network.input((1, 12, 12, 16))
    arguments = {"padding": "SAME", "fused_activation_function": activation, "stride_h": stride, "stride_w": stride}
    x = network.op("CONV_2D", x, noise((16, 3, 3, 16), seed) / 12, noise((16,), seed), **arguments)
    y = network.op("DEPTHWISE_CONV_2D", x, noise((1, 3, 3, 16)), noise((16,)), padding="SAME")
    network.output(network.op("TANH", network.op("MUL", network.op("ADD", x, y), noise((16,)))))
    return network


def quantized(scale=0.05):
    network = tercel.Network()
    x = network.input((2, 8), "int8", quantization=(scale, 3))
    weights = network.constant(noise((6, 8), dtype="int8") // 2, (0.01, 0))
    network.output(network.op("FULLY_CONNECTED", x, weights, None, quantization=(0.1, -2)))
    return network


def look_up():
    """Its table has a row for each value of the input."""
    network = tercel.Network()
    rows = network.op("CAST", network.input((5,), "uint8"), dtype="int32")
    network.output(network.op("TANH", network.op("GATHER", noise((256, 256)), rows)))
    return network


def unpacked(kind):
    network = tercel.Network()
    network.output(layer(network, WEIGHTS[kind](network)))
    return network


def packed():
    network = tercel.Network()
    x = network.input((2, 3))
    network.output(network.op("PACK", x, network.op("TANH", x), axis=-1))
    return network


STATIC_MODELS = {
    "dense": dense,
    "two partitions": mixed,
    "convolutions": convolutions,
    "int8": quantized,
    "gather": look_up,
    "float16": lambda: unpacked("float16"),
    "sparse": lambda: unpacked("sparse float16"),
    "negative axis": packed,
    "detection": lambda: detector(90, 3, ("uint8", "uint8")),
    "lstm": lambda: Cell().network(),
}


def loading(model, path, options=None, **arguments):
    return with_xnnpack(model, {"cached-network-filepath": str(path)} | (options or {}), **arguments)


def save(model, path, inputs=None, options=None, **arguments):
    interpreter = loading(model, path, {"save-cached-network": True} | (options or {}), **arguments)
    run(interpreter, inputs or seeded_inputs(interpreter))
    return path.read_bytes()


def assert_as_compiled(interpreter, model, requests, inputs=None, options=None):
    """Two invokes, so that state shows. `requests` is left with only those of `interpreter`."""
    inputs = inputs or seeded_inputs(interpreter)
    actual = [run(interpreter, inputs) for _ in range(2)]
    count = len(requests)
    fresh = with_xnnpack(model, {"logging-severity": "error"} | (options or {}))
    for outputs in actual:
        for ours, expected in zip(outputs, run(fresh, inputs), strict=True):
            assert_same_bits(np.asarray(ours), expected)
    del requests[count:]


def reasons(logged):
    """Why a saved plan was passed over, each time that it was."""
    return [text.split(" because ")[1].removesuffix("; compiling afresh") for _, text in logged() if "not used" in text]


def content_of(model):
    return model if isinstance(model, bytes) else model.to_bytes()


def image():
    net = Net()
    x = net.conv(net.input((1, 8, -1, 3)), 16, size=3, stride=2)
    net.output(net.op("MEAN", net.conv(net.depthwise(x), 8), [1]))
    return net


def recurrent():
    net = Flow()
    net.output(*keras_rnn(net, net.input((-1, 1, 4))))
    return net


def either():
    """An IF, whose first branch is taken if the input's sum is positive."""
    net = Flow()
    x = net.input((-1, 4))
    flag = net.op("GREATER", net.op("SUM", x, [0, 1]), np.float32(0))
    net.output(*net.branch(flag, [x], lambda net, x: [net.dense(x)], lambda net, x: [net.op("TANH", x)]))
    return net


def running_total():
    """Two variables, of which the second holds the first's last value."""
    net = Flow()
    x = net.input((-1, 4))
    net.initialize(before=noise((4,), 1), total=noise((4,), 2))
    total, before = net.read("total", (4,)), net.read("before", (4,))
    net.assign("total", net.op("ADD", total, net.op("SUM", net.dense(x), [0])))
    net.assign("before", total)
    net.output(net.op("ADD", net.op("MUL", x, total), before))
    return net


def shaped_like():
    """Shapes that are computed from the input's, as TensorFlow's converter writes them."""
    net = Net()
    x = net.input((-1, 8))
    rows = net.op("MAXIMUM", size_of(net, x, 0), 1)  # TFLite does not fold this
    frames = net.op("RESHAPE", x, net.op("PACK", rows, 2, 4), shape=(1, 2, 4))
    ones = net.op("FILL", net.op("PACK", rows, 1, 4), np.float32(1), shape=(1, 1, 4))
    layer = net.dense(net.concat(frames, ones, axis=1))
    net.output(net.op("ADD", through_tflite(net, layer), layer))
    return net


def leading_rows(net, x):
    """As many rows as the position of the largest element of the first column says, plus one."""
    column = net.op("STRIDED_SLICE", x, [0, 0], [0, 1], [1, 1], end_mask=1, shrink_axis_mask=2)
    count = net.op("ADD", net.op("ARG_MAX", column, 0, output_type="INT32", dtype="int32"), 1)
    return net.op("SLICE", x, [0, 0], net.op("PACK", count, -1), shape=(-1, x.channels))


def sized_by_data():
    net = Net()
    net.output(net.dense(leading_rows(net, net.op("TANH", net.input((-1, 4))))))
    return net


def votes():
    """Each row's two best columns, as marks and as sums."""
    net = Net()
    values, columns = net.multi_op("TOPK_V2", net.input((-1, 8)), 2)
    net.output(net.op("ONE_HOT", columns, 8, 1.0, 0.0, axis=-1))
    net.output(net.op("SCATTER_ND", net.op("EXPAND_DIMS", columns, 2), values, [8]))
    return net


# Each has one input, and the shape of that for a length.
RESIZABLE = {
    "image": (image, lambda length: (1, 8, length, 3)),
    "two partitions": (mixed, lambda length: (length, 8)),
    "computed shapes": (shaped_like, lambda length: (length, 8)),
    "while": (recurrent, lambda length: (length, 1, 4)),
    "votes": (votes, lambda length: (length, 8)),
    "if": (either, lambda length: (length, 4)),
    "variables": (running_total, lambda length: (length, 4)),
    "sizes from data": (sized_by_data, lambda length: (length, 4)),
}
