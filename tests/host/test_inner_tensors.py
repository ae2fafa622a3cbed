"""An inner tensor is right, or reading it raises."""

import inspect
import random

import numpy as np
import pytest

import tercel
from helpers.host_models import DECLINED, branching, declined_by, dense, size_of, through_tflite, unique, with_xnnpack
from helpers.running import Interpreter, assert_close, noise, reference, run
from tercel.backends.cpu_acc import CpuAcc
from tercel.graph.ir import Graph
from tercel.reports.observing import observe
from tercel.tflite.network import graph_of
from tercel.tflite.writer import write_model

pytestmark = pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")


def layers():
    """Fused, folded, static and viewed tensors in three partitions, and enough after them to reuse their memory."""
    network = tercel.Network()
    data = network.input((-1, 4, 4, 3))
    weights = network.op("DEQUANTIZE", noise((48, 48), dtype="float16") / 8, version=3, name="weights")
    data = network.op("RELU", network.op("CONV_2D", data, noise((3, 1, 1, 3)), noise((3,)), name="conv"), name="relu")
    shape = network.op("PACK", size_of(network, data, 0), -1, name="sizes")
    data = network.op("RESHAPE", data, shape, shape=(1, 48), name="flat")
    for number in range(2):
        data = network.op("FULLY_CONNECTED", through_tflite(network, data), weights, None, name=f"dense {number}")
        data = network.op("LOGISTIC", network.op("MUL", data, 0.5, name=f"half {number}"), name=f"gate {number}")
    network.output(network.op("SOFTMAX", through_tflite(network, data)))
    return network


def values(interpreter, inputs):
    """Each tensor that can be read after an invoke, by its name."""
    run(interpreter, inputs)
    found = {}
    for detail in interpreter.get_tensor_details():
        try:
            found[detail["name"]] = np.array(interpreter.get_tensor(detail["index"]))
        except ValueError:
            continue
    return found


def truth(network, inputs):
    """Every tensor is made an output, since tflite-runtime computes in place even when told to preserve them."""
    graph = graph_of(network)
    outputs = [tensor for node in graph.nodes for tensor in node.outputs]
    return values(reference(write_model([Graph(graph.nodes, graph.inputs, outputs)])), inputs)


def check_tensors(network, options, feeds, readable=(), **arguments):
    """Checks the `readable` tensors, and all others that claimed operators make. Returns the names of the latter."""
    with observe() as reports:
        interpreter = with_xnnpack(network, options, **arguments)
    ours = {tensor.name for node in reports[0].nodes if node.backend for tensor in node.outputs}
    for inputs in feeds:
        actual, expected = values(interpreter, inputs), truth(network, inputs)
        assert actual.keys() >= set(readable)
        for name in actual.keys() & {*ours, *readable}:
            assert_close(actual[name], expected[name])
    return ours


BATCHES = [[noise((rows, 4, 4, 3), seed)] for seed, rows in enumerate([1, 3, 3, 1, 8])]


def test_no_tensor_is_stale(backend):
    check_tensors(layers(), backend, BATCHES, ["softmax"])


@pytest.mark.runtime("ai-edge-litert", "tensorflow")
def test_no_tensor_is_stale_where_each_node_is_a_partition():
    arguments = {"experimental_disable_delegate_node_fusion": True}
    if not arguments.keys() <= inspect.signature(Interpreter).parameters.keys():
        arguments = {"experimental_disable_delegate_clustering": True}
    check_tensors(layers(), {"keep-tensors": "half 0"}, BATCHES, ["half 0"], **arguments)


def test_preserve_all_tensors_keeps_them_all(backend):
    names = [name for name in truth(layers(), BATCHES[0]) if name]
    ours = check_tensors(layers(), backend, BATCHES, names, experimental_preserve_all_tensors=True)
    assert {"conv", "weights", "sizes", "half 1"} < ours


@pytest.mark.parametrize("names", ["conv", "weights", "sizes, half 0", "conv,relu,flat,dense 1,cast,input,softmax"])
def test_kept_tensors_are_right(names, backend, logged):
    options = backend | {"keep-tensors": names, "logging-severity": "error"}
    check_tensors(layers(), options, BATCHES, [name.strip() for name in names.split(",")])


def test_a_tensor_may_be_kept_by_its_index():
    [index] = [each["index"] for each in with_xnnpack(layers()).get_tensor_details() if each["name"] == "half 1"]
    assert "half 1" not in values(with_xnnpack(layers()), BATCHES[0])
    check_tensors(layers(), {"keep-tensors": index}, BATCHES, ["half 1"])


def test_a_tensor_that_xnnpack_would_compute_may_be_kept(monkeypatch):
    monkeypatch.setattr(CpuAcc.support, "rows", {"FULLY_CONNECTED": CpuAcc.support.rows["FULLY_CONNECTED"]})
    check_tensors(layers(), {"keep-tensors": "conv,half 0,weights"}, BATCHES, ["conv", "half 0", "weights"])


@pytest.mark.parametrize("kept", ["", "double"])
def test_tensors_that_are_sized_at_run_time(kept):
    network = tercel.Network()
    double = network.op("MUL", unique(network, network.input((300,))), 2.0, name="double")
    network.output(network.op("TANH", through_tflite(network, network.op("RELU", double, name="relu"))))
    network.output(network.op("TANH", unique(network, network.op("TANH", network.op("MUL", double, 1e-3)))))
    feeds = [[np.arange(300, dtype=np.float32) % count] for count in (2, 300, 1, 40)]
    check_tensors(network, {"keep-tensors": kept}, feeds, [kept] if kept else [])


def test_a_tensor_that_no_later_partition_can_hide_stays_right():
    network = tercel.Network()
    data = network.op("TANH", network.input((-1, 64)), name="first")
    for _ in range(3):
        data = through_tflite(network, data)
    network.output(data)
    check_tensors(network, {}, [[noise((rows, 64))] for rows in (1, 9, 2)], ["first"])


@pytest.mark.parametrize("seed", [*range(12), 27, 200])
def test_any_operators_may_be_declined_and_any_tensors_kept(seed, monkeypatch):
    choice = random.Random(seed)
    network = layers()
    nodes = graph_of(network).nodes
    declined = choice.sample(range(len(nodes)), choice.randint(0, 8))
    refusal = CpuAcc.support.refusal
    monkeypatch.setattr(CpuAcc.support, "refusal", lambda node: "no" if node.sources[0] in declined else refusal(node))
    kept = [node.output.name for node in choice.sample(nodes, seed % 3)]
    options = {"keep-tensors": ",".join(kept), "claim-all": seed % 2}
    check_tensors(network, options, BATCHES, [*kept, "softmax"])


def test_a_tensor_that_is_stored_as_empty_is_not_read_as_empty():
    network = tercel.Network()
    network.output(network.op("TANH", network.op("MUL", network.input((0, 2)), 2.0, name="double")))
    assert "double" not in values(with_xnnpack(network), [noise((3, 2))])


def test_an_unknown_tensor_is_named_in_a_warning(logged):
    with_xnnpack(dense(), {"keep-tensors": "relu,Relu,99,-1"})
    assert logged() == [
        ("WARNING", f"tercel: keep-tensors: no operator uses a tensor with the {text}")
        for text in (
            "name 'Relu'; did you mean 'relu'?",
            "index '99'; get_tensor_details() lists them",
            "index '-1'; get_tensor_details() lists them",
        )
    ]


def test_a_name_may_be_in_any_subgraph(logged):
    _, declined = declined_by(branching(), {"keep-tensors": "fully_connected"})
    assert declined == ["IF", *DECLINED, *DECLINED]
    assert not any("keep-tensors" in text for _, text in logged())


def test_a_kept_tensor_outlasts_the_growth_of_the_arena():
    network = tercel.Network()
    data = unique(network, network.op("TANH", network.input((3000,)), name="first"))
    for _ in range(3):
        data = through_tflite(network, data)
    network.output(data)
    feeds = [[np.arange(3000, dtype=np.float32) % count / 3000] for count in (2, 3000, 40)]
    check_tensors(network, {"keep-tensors": "first"}, feeds, ["first"])


def classifier(shape):
    network = tercel.Network()
    data = network.op("MUL", network.op("TANH", network.input(shape), name="earlier"), 2.0, name="embedding")
    logits = network.op("FULLY_CONNECTED", data, noise((5, shape[-1])) / shape[-1], noise((5,)), keep_num_dims=True)
    network.output(network.op("SOFTMAX", network.op("ADD", logits, noise((5,)))))
    return network


@pytest.mark.parametrize("shape", [(-1, 16), (-1, 1, 1, 16), (3, 8192)])
def test_the_vector_before_the_last_layer_is_kept(shape, backend):
    feeds = [[noise((rows, *shape[1:]))] for rows in (1, 3)]
    check_tensors(classifier(shape), backend, feeds, ["embedding"])
    assert "earlier" not in values(with_xnnpack(classifier(shape), backend), feeds[0])


@pytest.mark.parametrize("shape", [(1, 8193), (1, 4, 16), (1, -1, 16)])
def test_nothing_larger_is_kept_unasked(shape):
    assert "embedding" not in values(with_xnnpack(classifier(shape)), [noise(tuple(map(abs, shape)))])
