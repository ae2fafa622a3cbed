"""Files that Network writes, run on TFLite's own kernels."""

import subprocess
import sys

import numpy as np
import pytest

import tflite
from helpers.narrow_weights import BLOCKS, INT4
from tercel import Network, TercelError
from tercel.harness.runtime import load_runtime
from tercel.numerics.quantization import dequantize
from tercel.ops.operator import OPERATORS
from tercel.tflite import schema
from tercel.tflite.model import Model
from tercel.tflite.network import graph_of
from tercel.tflite.tables import fields
from tercel.tflite.writer import Signature, isolate_subgraph, write_model


def start(content):
    runtime = load_runtime()
    interpreter = runtime.Interpreter(
        model_content=content, experimental_op_resolver_type=runtime.OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    return interpreter


def run(net, **inputs):
    return list(start(net.to_bytes()).get_signature_runner()(**inputs).values())


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def test_a_convolution_gets_its_attributes_and_its_shape():
    net, x, weights, bias = Network(), noise(1, 4, 6, 3), noise(5, 1, 1, 3), noise(5)
    y = net.op("CONV_2D", net.input(x.shape), weights, bias, stride_w=2, fused_activation_function="relu")
    net.output(y)
    assert y.shape == (1, 4, 3, 5)
    np.testing.assert_allclose(run(net, input=x)[0], np.maximum(x[:, :, ::2] @ weights[:, 0, 0].T + bias, 0), atol=1e-5)


def test_none_is_an_absent_input_and_float64_becomes_float32():
    net, x, weights = Network(), noise(2, 3), noise(4, 3).astype(np.float64)
    net.output(net.op("FULLY_CONNECTED", net.input(x.shape), weights, None))
    np.testing.assert_allclose(run(net, input=x)[0], x @ weights.T, atol=1e-5)


def test_reshape_takes_its_shape_from_an_input_or_an_attribute():
    net, x = Network(), noise(2, 6)
    y = net.op("RESHAPE", net.op("RESHAPE", net.input(x.shape), [3, -1]), new_shape=[4, 3])
    net.output(y)
    assert y.shape == (4, 3)
    np.testing.assert_array_equal(run(net, input=x)[0], x.reshape(4, 3))


def test_quantization_per_tensor_and_per_channel():
    net = Network()
    x = net.input((1, 1, 1, 2), np.int8, quantization=(0.5, 1))
    weights = net.constant(np.ones((2, 1, 1, 2), np.int8), ([1.0, 2.0], 0, 0))
    bias = net.constant([0, 2], ([0.5, 1.0], 0, 0))
    y = net.op("CONV_2D", x, weights, bias, quantization=(0.25, -3))
    net.output(net.op("DEQUANTIZE", net.op("RESHAPE", y, [2])))
    assert run(net, input=np.array([[[[3, 5]]]], np.int8))[0].tolist() == [3.0, 8.0]
    assert net.op("LOGISTIC", y).quantization.zero_point == -128


def test_dynamic_dimensions_reach_the_output():
    net = Network()
    net.output(net.op("CONV_2D", net.input((1, -1, 5, 2)), noise(4, 3, 3, 2), noise(4), stride_h=2))
    assert start(net.to_bytes()).get_output_details()[0]["shape_signature"].tolist() == [1, -1, 5, 4]
    assert run(net, input=noise(1, 8, 5, 2))[0].shape == (1, 4, 5, 4)


def test_any_builtin_operator_can_be_written():
    net, x = Network(), noise(6)
    values, indices = net.multi_op("TOPK_V2", net.input(x.shape), 2, shapes=[(2,), (2,)], dtypes=[None, "int32"])
    net.output(net.op("SUM", values, 0, shape=(1,), keep_dims=True), net.op("ARG_MAX", indices, 0, shape=()))
    top = np.argsort(-x)[:2]
    sums, place = sorted(run(net, input=x), key=np.ndim, reverse=True)
    np.testing.assert_allclose(sums, [x[top].sum()])
    assert place == top.argmax()


def test_a_custom_operator_keeps_its_name_options_and_version():
    net = Network()
    net.output(net.op("Mine", net.input((2,)), shape=(2,), custom_options=b"abc", version=7))
    model = tflite.Model.GetRootAs(net.to_bytes())
    assert (model.OperatorCodes(0).CustomCode(), model.OperatorCodes(0).Version()) == (b"Mine", 7)
    assert model.Subgraphs(0).Operators(0).CustomOptionsAsNumpy().tobytes() == b"abc"


def test_a_variable_carries_state():
    net = Network()
    x, state = net.input((1, 1)), net.variable((1, 1))
    net.output(net.op("RNN", x, [[1.0]], [[1.0]], [0.0], state, shape=(1, 1)))
    runner = start(net.to_bytes()).get_signature_runner()
    assert [runner(input=np.ones((1, 1), np.float32))["rnn"].item() for _ in range(3)] == [1, 2, 3]


def test_a_sparse_constant_is_densified():
    net, dense = Network(), np.maximum(noise(3, 2, 5), 0)
    sparse = net.constant(dense)
    sparse.encoding = "sparse"
    net.output(net.op("ADD", net.input((1,)), net.op("DENSIFY", sparse, shape=dense.shape)))
    np.testing.assert_array_equal(run(net, input=np.zeros(1, np.float32))[0], dense)


def test_several_graphs_and_signatures():
    main, condition, body = Network(), Network(), Network()
    main.output(main.op("WHILE", main.input((1,)), shape=(1,), name="y", cond_subgraph_index=1, body_subgraph_index=2))
    condition.output(condition.op("LESS", condition.input((1,)), [100.0], shape=(1,)))
    body.output(body.op("MUL", body.input((1,)), 3.0, name="y"))
    graphs = [graph_of(net) for net in (main, condition, body, body)]
    interpreter = start(write_model(graphs, [Signature("loop", 0), Signature("step", 3)]))
    results = [interpreter.get_signature_runner(key)(input=np.ones(1, np.float32))["y"] for key in ("loop", "step")]
    assert [result.item() for result in results] == [243, 3]


def test_buffers_are_aligned_and_are_copies():
    net, arrays = Network(), [np.full(size, size, np.int8) for size in (1, 3, 17, 32)]
    net.output(*map(net.constant, arrays))
    arrays[0][:] = 0
    content = net.to_bytes()
    model = tflite.Model.GetRootAs(content)
    buffers = [model.Buffers(index).DataAsNumpy() for index in range(1, 5)]
    assert [buffer[0] for buffer in buffers] == [1, 3, 17, 32]
    assert all((buffer.ctypes.data - np.frombuffer(content, np.uint8).ctypes.data) % 16 == 0 for buffer in buffers)


@pytest.mark.parametrize("op", sorted(set(OPERATORS) & set(schema.BUILTIN_CODES)))
def test_attributes_are_named_as_in_the_schema(op):
    only_in_the_struct = {"num_dimensions", "num_squeeze_dims"}
    assert set(OPERATORS[op].defaults()) - only_in_the_struct <= set(fields(schema.options_table(op)))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda net, x: net.op("conv2d", x), "did you mean CONV_2D"),
        (lambda net, x: net.op("Mine", x), "custom_options"),
        (lambda net, x: net.op("MAX_POOL_2D", x, stride=2), "no attribute 'stride'.*stride_w"),
        (lambda net, x: net.op("MAX_POOL_2D", x, padding="FULL"), "SAME, VALID"),
        (lambda net, x: net.op("MAX_POOL_2D", x, stride_w=(2, 2)), "not a valid stride_w"),
        (lambda net, x: net.op("MAX_POOL_2D", x, stride_w=1.5), "not a valid stride_w"),
        (lambda net, x: net.op("MAX_POOL_2D", x, stride_w=None), "not a valid stride_w"),
        (lambda net, x: net.op("MAX_POOL_2D", x), r"shapes \[\(2, 3\)\]"),
        (lambda net, x: net.op("ADD", x, noise(4)), r"\(2, 3\), \(4,\)"),
        (lambda net, x: net.op("ADD", x), "ADD cannot take"),
        (lambda net, x: net.op("BITCAST", x), "give the output's shape"),
        (lambda net, x: net.op("RESHAPE", x, net.input((1,), "int32")), "not constant"),
        (lambda net, x: net.op("RELU", x, version=0), "positive"),
        (lambda net, x: net.op("RELU", x, name="input"), "already has"),
        (lambda net, x: Network().op("RELU", x), "another network"),
        (lambda net, x: net.input((2, None)), "not a shape"),
        (lambda net, x: net.input(3), "not a shape"),
        (lambda net, x: net.input((2,), "float23"), "no type"),
        (lambda net, x: net.input((2,), "int8", quantization=0.5), "zero_point"),
        (lambda net, x: net.input((2,), "int8", quantization=([1, 2, 3], 0, 0)), "3 quantization scales"),
        (lambda net, x: net.constant("text"), "numbers"),
        (lambda net, x: net.output([x]), "not a list"),
        (lambda net, x: net.to_bytes(), "no outputs"),
    ],
)
def test_misuse_names_its_cause(misuse, message):
    net = Network()
    with pytest.raises(TercelError, match=message):
        misuse(net, net.input((2, 3)))


def test_saving_is_whole_or_not_at_all(tmp_path):
    net = Network()
    net.output(net.op("RELU", net.input((2,))))
    net.save(tmp_path / "model.tflite")
    (tmp_path / "folder").mkdir()
    for path in ("folder", "missing/model.tflite"):
        with pytest.raises(TercelError, match="cannot write"):
            net.save(tmp_path / path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "model.tflite"]
    assert (tmp_path / "model.tflite").read_bytes() == net.to_bytes()


def test_flatbuffers_is_imported_only_for_network():
    script = (
        "import sys, tercel; print('flatbuffers' in sys.modules); tercel.Network; print('flatbuffers' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]


@pytest.mark.parametrize("form", [*INT4, *BLOCKS], ids=str)
def test_narrow_constants_are_read_back_and_survive_rewriting(form):
    net = Network()
    weights, real = form.add_to(net, (3, 96) if isinstance(form.scales, int) else (3, 5))
    net.output(net.op("ADD", net.input((1,)), net.op("DEQUANTIZE", weights)))
    model = Model("", net.to_bytes())
    graph = model.graph()
    graph.tensors = []  # so that all are numbered anew
    graph.inputs.insert(0, graph.inputs[0].like((1,)))
    for each in (model, isolate_subgraph(model, graph)):
        read = each.graph().nodes[0].input()
        assert (read.dtype, read.encoding, read.value.dtype) == (form.dtype, "", np.int8)
        np.testing.assert_allclose(dequantize(read.value, read.affine), real, 1e-6)


def test_int4_is_packed_low_half_first_and_rows_are_not_padded():
    constant = Network().constant([[1, -2, 3], [-8, 7, 0], [5, 6, -1]], dtype="int4").constant
    assert constant.packed.read().tolist() == [0xE1, 0x83, 0x07, 0x65, 0x0F]


@pytest.mark.parametrize(
    ("values", "arguments", "message"),
    [
        ([8], {"dtype": "int4"}, "integers from -8 to 7"),
        ([0.5], {"dtype": "int4"}, "integers from -8 to 7"),
        ([[1] * 6], {"dtype": "int4", "block_scales": [[1.0, 1.0]]}, "cannot be the block_scales"),
        ([[1] * 6], {"dtype": "int8", "block_scales": [[1.0] * 4]}, "cannot be the block_scales"),
        ([[1] * 6], {"block_scales": [[1.0]]}, "cannot be the block_scales"),
        ([[1] * 6], {"dtype": "int8", "block_scales": [[1.0]], "quantization": (1, 0)}, "not both"),
    ],
)
def test_bad_narrow_constants(values, arguments, message):
    with pytest.raises(TercelError, match=message):
        Network().constant(values, **arguments)
