"""Small models for the tests of the boundary with TFLite."""

import numpy as np

import tercel
from support import noise
from tercel.formats.network import graph_of
from tercel.formats.writer import write_model

REF = {"backends": "CpuRef"}
# No backend will ever take complex numbers, so these operators stay with TFLite.
DECLINED = ["CAST", "REAL"]


def through_tflite(network, tensor):
    """The same values, by way of the DECLINED operators."""
    as_complex = network.op("CAST", tensor, shape=tensor.shape, dtype="complex64")
    return network.op("REAL", as_complex, shape=tensor.shape, dtype="float32")


def dense(seed=0):
    """Two layers that any backend takes, for a batch of any size."""
    network = tercel.Network()
    hidden = network.op("FULLY_CONNECTED", network.input((1, 8)), noise((6, 8), seed), noise((6,), seed))
    network.output(network.op("FULLY_CONNECTED", network.op("RELU", hidden), noise((4, 6), seed), None))
    return network


def mixed(seed=0):
    """Operators 0 and 3 are claimed, and 1 and 2 declined."""
    network = tercel.Network()
    hidden = network.op("FULLY_CONNECTED", network.input((1, 8)), noise((6, 8), seed), None)
    network.output(network.op("ADD", through_tflite(network, hidden), hidden))
    return network


def branching():
    """An IF, with operators to claim and to decline in each branch. Returns the model's bytes."""
    main = tercel.Network()
    choice, data = main.input((1,), "bool"), main.op("RELU", main.input((1, 8)))
    chosen = main.op("IF", choice, data, shape=(1, 6), dtype=np.float32, then_subgraph_index=1, else_subgraph_index=2)
    main.output(main.op("LOGISTIC", chosen))
    return write_model([graph_of(network) for network in (main, mixed(1), mixed(2))])
