"""Signatures, loops, branches and state, around and inside what is claimed."""

import numpy as np
import pytest

import tercel
from helpers.host_models import DECLINED, assert_agrees, branching, declined_by, dense, loop, mixed, through_tflite
from helpers.running import assert_close, noise, reference, run
from tercel.tflite.network import graph_of
from tercel.tflite.writer import Signature, write_model


def test_each_signature_has_shapes_of_its_own(backend, logged):
    graphs = [graph_of(network) for network in (dense(), mixed(1), mixed(2))]
    keys = ["first", "second", "third"]
    model = write_model(graphs, [Signature(key, number) for number, key in enumerate(keys)])
    (interpreter, declined), oracle = declined_by(model, backend), reference(model)
    assert declined == DECLINED * 2
    [(_, warning)] = logged()
    assert "4 of 11 operators itself (4 CAST)" in warning
    for rows in (1, 3, 1):
        for extra, key in enumerate(reversed(keys)):
            data = noise((rows + extra, 8))
            [actual], [expected] = (
                each.get_signature_runner(key)(input=data).values() for each in (interpreter, oracle)
            )
            assert_close(actual, expected)


def test_branches_with_batches(backend):
    interpreter, declined = declined_by(branching(), backend)
    assert declined == ["IF", *DECLINED, *DECLINED]
    for choice, rows in [(True, 1), (False, 1), (False, 5), (True, 5), (True, 2), (False, 1)]:
        assert_agrees(interpreter, branching(), [np.array([choice]), noise((rows, 8))])


STEPS = {
    "claimed": lambda network, data: network.op("TANH", network.op("FULLY_CONNECTED", data, noise((8, 8)), None)),
    "mixed": lambda network, data: network.op("ADD", through_tflite(network, network.op("TANH", data)), data),
    "a view": lambda network, data: network.op("RESHAPE", data, [-1, 8]),
    "growing": lambda network, data: network.op("CONCATENATION", data, network.op("TANH", data), axis=0),
    "constant": lambda network, _: network.op("TANH", noise((3, 8))),
}


@pytest.mark.parametrize("step", STEPS)
def test_loops(step, backend):
    model = loop(STEPS[step], (1, 8))
    interpreter, declined = declined_by(model, backend)
    assert set(declined) <= {"WHILE", "GREATER", *DECLINED}
    for count, rows in [(3, 1), (0, 1), (1, 4), (4, 2), (3, 1)]:
        assert_agrees(interpreter, model, [np.array(count, np.int32), noise((rows, 8))])


def _handle(network):
    return network.op("VAR_HANDLE", shape=(), dtype="resource", shared_name="total")


def accumulator():
    """Keeps a running total in a resource variable, and reads it both before and after the update."""
    main, first = tercel.Network(), tercel.Network()
    first.multi_op("ASSIGN_VARIABLE", _handle(first), noise((1, 8)), shapes=[])
    data = main.op("TANH", main.input((1, 8)))
    main.multi_op("CALL_ONCE", shapes=[], init_subgraph_index=1)
    handle = _handle(main)
    before = main.op("READ_VARIABLE", handle, shape=(1, 8), dtype="float32", name="before")
    main.multi_op("ASSIGN_VARIABLE", handle, main.op("ADD", before, data), shapes=[])
    after = main.op("READ_VARIABLE", handle, shape=(1, 8), dtype="float32")
    main.output(main.op("MUL", after, before))
    return write_model([graph_of(main), graph_of(first)])


@pytest.mark.parametrize("kept", ["", "before"])
def test_resource_variables_carry_over(kept, backend):
    (interpreter, declined), oracle = (
        declined_by(accumulator(), backend | {"keep-tensors": kept}),
        reference(accumulator()),
    )
    assert not {"TANH", "ADD", "MUL"} & set(declined)
    for seed in range(4):
        inputs = [noise((1, 8), seed)]
        assert_close(run(interpreter, inputs)[0], run(oracle, inputs)[0])


def test_reset_all_variables(backend):
    network = tercel.Network()
    weights = noise((4, 8)), noise((4, 4)), noise((4,))
    data, state = network.op("TANH", network.input((1, 8))), network.variable((1, 4))
    network.output(network.op("TANH", network.op("RNN", data, *weights, state, shape=(1, 4))))
    (interpreter, declined), oracle = declined_by(network, backend), reference(network)
    assert declined == ["RNN"]
    outputs = []
    for _ in range(2):
        for _ in range(3):
            outputs += run(interpreter, [noise((1, 8))])
            assert_close(outputs[-1], run(oracle, [noise((1, 8))])[0])
        interpreter.reset_all_variables()
        oracle.reset_all_variables()
    assert outputs[0].tolist() == outputs[3].tolist() != outputs[1].tolist()


def test_a_constant_may_be_shared_with_a_declined_operator(backend):
    network = tercel.Network()
    weights = network.constant(noise((8, 8)))
    product = network.op("FULLY_CONNECTED", network.input((8, 8)), weights, None)
    network.output(network.op("ADD", product, through_tflite(network, weights)), network.op("MUL", product, weights))
    interpreter, declined = declined_by(network, backend)
    assert declined == DECLINED
    for rows in (8, 1):
        assert_agrees(interpreter, network, [noise((rows, 8))])
