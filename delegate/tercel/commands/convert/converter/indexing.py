"""Operators that read or write at indices."""

from typing import Any

import numpy as np

from tercel.commands.convert.converter.builder import Builder, Value, permuted, plain_order
from tercel.commands.convert.converter.registry import ANY, NUMBERS, Call, converts
from tercel.commands.convert.converter.sizes import Size, Unsupported


def _from_start(builder: Builder, indices: Value, sizes: Any) -> Value:
    """ONNX's indices may count from the end, and TFLite's may not."""
    if indices.is_constant and (indices.array >= 0).all():
        return indices
    wrapped = builder.combine("ADD", indices, builder.of_sizes(sizes, indices.dtype))
    return builder.select(builder.combine("LESS", indices, 0, "bool"), wrapped, indices)


@converts("Gather", types=ANY)
def _gather(builder: Builder, call: Call) -> Value:
    x, indices = call.x, call.input(1)
    axis = x.order[x.place(call.attrs.get("axis", 0))]
    size, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.is_constant and not isinstance(size, Size):
        if ((indices.array < -size) | (indices.array >= size)).any():
            raise Unsupported("indices out of range")
        return builder.reshape(builder.gather(x, axis, indices.array.reshape(-1) % size), shape)
    inputs = [builder.stored(x), builder.stored(_from_start(builder, indices, size))]
    return Value(builder.add("GATHER", inputs, shape, axis=axis), plain_order(len(shape)))


@converts("GatherND", types=ANY, batch_dims=[0])
def _gather_nd(builder: Builder, call: Call) -> Value:
    x, indices = call.x, call.input(1)
    depth = int(indices.shape[-1])
    shape = (*indices.shape[:-1], *x.shape[depth:])
    inputs = [builder.stored(x), builder.stored(_from_start(builder, indices, x.shape[:depth]))]
    return Value(builder.add("GATHER_ND", inputs, shape), plain_order(len(shape)))


@converts("GatherElements", types=ANY)
def _gather_elements(builder: Builder, call: Call) -> Value:
    x, indices = call.x, call.input(1)
    axis = x.order[x.place(call.attrs.get("axis", 0))]
    others = [other for other in range(x.rank) if other != axis]
    x, order = builder.slice(x, {other: slice(indices.shape[other]) for other in others}), (*others, axis)
    inputs = [builder.stored(each, order) for each in (x, _from_start(builder, indices, x.shape[axis]))]
    shape = permuted(indices.shape, order)
    return Value(builder.add("GATHER", inputs, shape, axis=len(others), batch_dims=len(others)), order)


@converts("ScatterND", types=NUMBERS, reduction=("none", "add"))
def _scatter(builder: Builder, call: Call) -> Value:
    """TFLite's adds the updates to zeros."""
    x, indices, updates = call.x, call.input(1), call.input(2)
    depth = int(indices.shape[-1])
    places = builder.stored(builder.cast(_from_start(builder, indices, x.shape[:depth]), "int32"))

    def scattered(values: Value, shape: tuple[int, ...]) -> Value:
        tensor = builder.add("SCATTER_ND", [places, builder.stored(values), shape], shape, values.dtype)
        return Value(tensor, plain_order(len(shape)))

    if call.attrs.get("reduction") == "add":
        return builder.combine("ADD", x, scattered(updates, x.shape))
    ones = (1,) * (x.rank - depth)
    marks = builder.expand(Value.of(np.float32(1)), (*indices.shape[:-1], *ones))
    is_new = builder.combine("GREATER", scattered(marks, (*x.shape[:depth], *ones)), 0, "bool")
    return builder.select(is_new, scattered(updates, x.shape), x)


@converts("Trilu", types=(*NUMBERS, "bool"))
def _triangle(builder: Builder, call: Call) -> Value:
    x, offset = call.x, builder.of_sizes(call.setting(1, "k", 0), "int32")
    rows, columns = map(builder.count_up, x.shape[-2:])
    diagonal = builder.combine("ADD", builder.reshape(rows, (*rows.shape, 1)), offset)
    is_kept = builder.combine(
        "LESS_EQUAL" if call.attrs.get("upper", 1) else "GREATER_EQUAL", diagonal, columns, "bool"
    )
    return builder.select(is_kept, x, Value.of(np.zeros((), x.dtype)))
