"""LSTM and GRU, with their steps unrolled. TFLite's own LSTM would carry its state over from one call to the next."""

import numpy as np

from tercel.commands.convert.converter.builder import Builder, Value
from tercel.commands.convert.converter.products import product
from tercel.commands.convert.converter.registry import Call, converts
from tercel.commands.convert.converter.sizes import Unsupported
from tercel.graph.constant import Array

_ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"]}
_DIRECTIONS = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}
_LENGTHS, _FIRST_STATE, _PEEPHOLES = 4, 5, 7  # among the inputs


def _dense(builder: Builder, x: Value, weights: Array, bias: Array) -> Value:
    if x.is_constant:
        return Value.of(x.array @ weights.T + bias)
    return builder.combine("ADD", product(builder, x, Value.of(weights.T)), bias)


def _gates(builder: Builder, x: Value, count: int) -> list[Value]:
    width = x.shape[1] // count
    return [builder.slice(x, {1: slice(n * width, (n + 1) * width)}) for n in range(count)]


def _lstm_step(builder: Builder, call: Call, x: Value, weights: Array, bias: Array, states: list[Value]) -> list[Value]:
    hidden, cell = states
    *gates, news = _gates(builder, builder.combine("ADD", x, _dense(builder, hidden, weights, bias)), 4)
    admit, show, keep = (builder.map("LOGISTIC", gate) for gate in gates)
    admitted = builder.combine("MUL", admit, builder.map("TANH", news))
    cell = builder.combine("ADD", builder.combine("MUL", keep, cell), admitted)
    return [builder.combine("MUL", show, builder.map("TANH", cell)), cell]


def _gru_step(builder: Builder, call: Call, x: Value, weights: Array, bias: Array, states: list[Value]) -> list[Value]:
    (hidden,), combine = states, builder.combine
    inputs, layers = _gates(builder, x, 3), list(zip(np.split(weights, 3), np.split(bias, 3), strict=True))
    keep, reset = (
        builder.map("LOGISTIC", combine("ADD", inputs[n], _dense(builder, hidden, *layers[n]))) for n in range(2)
    )
    if call.attrs.get("linear_before_reset"):
        recalled = combine("MUL", reset, _dense(builder, hidden, *layers[2]))
    else:
        recalled = _dense(builder, combine("MUL", reset, hidden), *layers[2])
    news = builder.map("TANH", combine("ADD", inputs[2], recalled))
    return [combine("ADD", news, combine("MUL", keep, combine("SUB", hidden, news)))]


def _at(builder: Builder, x: Value, index: int) -> Value:
    if x.is_constant:
        return Value.of(x.array[index])
    return builder.reshape(builder.slice(x, {0: slice(index, index + 1)}), x.shape[1:])


def _stacked(builder: Builder, parts: list[Value]) -> Value:
    return builder.concatenate([builder.reshape(part, (1, *part.shape)) for part in parts], 0)


def _refuse_variants(call: Call, directions: int) -> None:
    if call.attrs.get("activations", _ACTIVATIONS[call.op] * directions) != _ACTIVATIONS[call.op] * directions:
        raise Unsupported("other activations than the usual")
    if call.optional(_LENGTHS):
        raise Unsupported("a length for each sequence")
    if call.optional(_PEEPHOLES) and call.array(_PEEPHOLES, "peepholes").any():
        raise Unsupported("peepholes")


@converts("LSTM", "GRU", direction=_DIRECTIONS, clip=(), input_forget=[0])
def _recur(builder: Builder, call: Call) -> list[Value]:
    directions, is_batch_first = _DIRECTIONS[call.attrs.get("direction", "forward")], call.attrs.get("layout")
    _refuse_variants(call, len(directions))

    def swapped(x: Value) -> Value:
        return x.transposed((1, 0, 2)) if is_batch_first else x

    x, weights, recurrent = swapped(call.x), call.array(1, "weights"), call.array(2, "weights")
    biases = call.array(3, "a bias") if call.optional(3) else np.zeros((len(weights), 2 * weights.shape[1]), np.float32)
    cell, state_count = (_lstm_step, 2) if call.op == "LSTM" else (_gru_step, 1)
    zeros = Value.of(np.zeros((len(directions), 1, recurrent.shape[2]), np.float32))
    starts = [swapped(given) if (given := call.optional(_FIRST_STATE + n)) else zeros for n in range(state_count)]
    sequences, ends = [], []
    for side, direction in enumerate(directions):
        input_bias, recurrent_bias = np.split(biases[side], 2)
        inputs, states = _dense(builder, x, weights[side], input_bias), [_at(builder, each, side) for each in starts]
        hiddens = []
        for step in range(x.shape[0])[::direction]:
            states = cell(builder, call, _at(builder, inputs, step), recurrent[side], recurrent_bias, states)
            hiddens.append(states[0])
        sequences.append(_stacked(builder, hiddens[::direction]))
        ends.append(states)
    y = _stacked(builder, sequences).transposed((2, 1, 0, 3) if is_batch_first else (1, 0, 2, 3))
    return [y, *(swapped(_stacked(builder, list(each))) for each in zip(*ends, strict=True))]
