"""Small models for the tests of the boundary with TFLite."""

import numpy as np

import tercel
from helpers.running import OpResolverType, assert_close, delegated, noise, reference, run
from tercel.reports.observing import observe
from tercel.tflite.network import graph_of
from tercel.tflite.writer import write_model

REF = {"backends": "CpuRef"}
# No backend will ever compute in doubles, so these operators stay with TFLite.
DECLINED = ["CAST", "CAST"]


def through_tflite(network, tensor):
    """The same values, by way of the DECLINED operators."""
    doubles = network.op("CAST", tensor, shape=tensor.shape, dtype="float64")
    return network.op("CAST", doubles, shape=tensor.shape, dtype="float32")


def dense(seed=0):
    """Two layers that any backend takes, for a batch of any size."""
    network = tercel.Network()
    hidden = network.op("FULLY_CONNECTED", network.input((1, 8)), noise((6, 8), seed), noise((6,), seed))
    network.output(network.op("FULLY_CONNECTED", network.op("RELU", hidden), noise((4, 6), seed), None))
    return network


def mixed(seed=0, detour=through_tflite):
    """Operators 0 and 3 are claimed, and 1 and 2 declined."""
    network = tercel.Network()
    hidden = network.op("FULLY_CONNECTED", network.input((1, 8)), noise((6, 8), seed), None)
    network.output(network.op("ADD", detour(network, hidden), hidden))
    return network


def branching():
    """An IF, with operators to claim and to decline in each branch. Returns the model's bytes."""
    main = tercel.Network()
    choice, data = main.input((1,), "bool"), main.op("RELU", main.input((1, 8)))
    chosen = main.op("IF", choice, data, shape=(1, 6), dtype=np.float32, then_subgraph_index=1, else_subgraph_index=2)
    main.output(main.op("LOGISTIC", chosen))
    return write_model([graph_of(network) for network in (main, mixed(1), mixed(2))])


def with_xnnpack(model, options=None, **arguments):
    """As a script makes it. On tflite-runtime, XNNPACK's presence makes a resize undo and redo every delegate."""
    return delegated(model, options, experimental_op_resolver_type=OpResolverType.AUTO, **arguments)


def declined_by(model, options=None, **arguments):
    """An interpreter with XNNPACK, and the name of each operator that tercel declined in any subgraph."""
    with observe() as reports:
        interpreter = with_xnnpack(model, options, **arguments)
    return interpreter, [node.op for report in reports for node in report.nodes if not node.backend]


def assert_agrees(interpreter, model, inputs):
    for actual, expected in zip(run(interpreter, inputs), run(reference(model), inputs), strict=True):
        assert_close(actual, expected)


def size_of(network, tensor, axis):
    """A scalar, computed as Keras does."""
    return network.op("STRIDED_SLICE", network.op("SHAPE", tensor), [axis], [axis + 1], [1], shrink_axis_mask=1)


def unique(network, tensor):
    """The distinct values of a vector, which TFLite sizes at run time."""
    shapes = [(1,), tensor.shape]
    return network.multi_op("UNIQUE", tensor, shapes=shapes, dtypes=["float32", "int32"], idx_out_type="INT32")[0]


def loop(step, shape):
    """A WHILE that applies `step(network, tensor)` as often as the first input says. Returns the model's bytes."""
    main, condition, body = tercel.Network(), tercel.Network(), tercel.Network()
    count, _ = condition.input((), "int32"), condition.input(shape)
    condition.output(condition.op("GREATER", count, 0, shape=(), dtype="bool"))
    count, data = body.input((), "int32"), body.input(shape)
    body.output(body.op("SUB", count, 1), step(body, data))
    inputs = main.input((), "int32"), main.op("TANH", main.input(shape))
    attributes = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    _, result = main.multi_op("WHILE", *inputs, shapes=[(), shape], dtypes=["int32", "float32"], **attributes)
    main.output(main.op("LOGISTIC", result))
    return write_model([graph_of(network) for network in (main, condition, body)])


def flattened(cut, detour=through_tflite):
    """If `cut`, TFLite runs operators between the arithmetic and the RESHAPE, whose data has one shape always."""
    network = tercel.Network()
    model, data = network.input((-1, 3)), network.op("RELU", network.input((24,)))
    shape = network.op("PACK", size_of(network, network.op("TANH", model), 0), -1)
    reshaped = network.op("RESHAPE", detour(network, data) if cut else data, shape, shape=(1, 24))
    network.output(network.op("SOFTMAX", reshaped))
    return network


def framed(computed):
    """Cuts audio into frames of four samples. The stored length of one is illegal."""
    network = tercel.Network()
    audio = network.input((1, -1))
    # TFLite does not fold MAXIMUM, so it sizes the frames at run time.
    shape = network.op("PACK", -1, network.op("MAXIMUM", size_of(network, audio, 0), 4)) if computed else [-1, 4]
    layer = network.op("FULLY_CONNECTED", network.op("RESHAPE", audio, shape, shape=(1, 4)), noise((3, 4)), None)
    network.output(layer, network.op("ADD", through_tflite(network, layer), layer))
    return network


def sized_at_run_time():
    network = tercel.Network()
    network.output(network.op("TANH", unique(network, network.op("RELU", network.input((9,))))))
    return network
