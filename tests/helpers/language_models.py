"""A language model of one layer, with the signatures that Google's exporter writes."""

import numpy as np

from helpers.flow import Flow
from helpers.running import noise

WIDTH = 32


def _layer(net, tokens, room, embeddings, successors):
    ids, positions = net.input((1, tokens), "int32", "tokens"), net.input((tokens,), "int32", "input_pos")
    mask, cache = net.input((1, 1, tokens, room), name="mask"), net.input((1, 1, room, WIDTH), name="kv_cache")
    x = net.op("RESHAPE", net.op("GATHER", embeddings, ids, axis=0), [1, 1, tokens, WIDTH])
    corner = net.concat([0, 0], net.op("SLICE", positions, [0], [1]), [0], axis=0)
    cache = net.op("DYNAMIC_UPDATE_SLICE", cache, x, corner)
    weights = net.op("SOFTMAX", net.op("ADD", net.op("BATCH_MATMUL", x, cache, adj_y=True), mask), beta=1.0)
    net.output(cache)
    if tokens == 1:
        mixed = net.op("BATCH_MATMUL", weights, cache)
        net.output(net.op("FULLY_CONNECTED", mixed, successors, None, name="logits"))
    cache.name = "kv_cache"  # as the input is called


def counting_model(vocabulary, block=4, room=80):
    """A token attends to itself, and is followed by the one with the next number, or by 0."""
    embeddings, net = np.sign(noise((vocabulary, WIDTH))), Flow()
    successors = np.roll(embeddings, 1, 0)
    _layer(net, block, room, embeddings, successors)
    _layer(net.signature("decode"), 1, room, embeddings, successors)
    net.rename_signature(f"prefill_{block}")
    return net.to_bytes()
