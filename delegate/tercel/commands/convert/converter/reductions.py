"""Operators that work along whole axes: reductions, rankings, softmax and norms."""

import math
from collections.abc import Iterable

import numpy as np

from tercel.commands.convert.converter.builder import NHWC, Builder, Value
from tercel.commands.convert.converter.registry import NUMBERS, Call, converts
from tercel.commands.convert.converter.sizes import Unsupported
from tercel.graph.ir import Tensor

_PLAIN = {"ReduceMax": "REDUCE_MAX", "ReduceMin": "REDUCE_MIN", "ReduceProd": "REDUCE_PROD", "ReduceSum": "SUM"}
# What is done to each value, the reduction, and what is done to its result.
_COMPOSED = {
    "GlobalAveragePool": ("", "MEAN", ""),
    "GlobalMaxPool": ("", "REDUCE_MAX", ""),
    "ReduceL1": ("ABS", "SUM", ""),
    "ReduceL2": ("SQUARE", "SUM", "SQRT"),
    "ReduceLogSum": ("", "SUM", "LOG"),
    "ReduceLogSumExp": ("EXP", "SUM", "LOG"),
    "ReduceMean": ("", "MEAN", ""),
    "ReduceSumSquare": ("SQUARE", "SUM", ""),
}


def reduced(builder: Builder, op: str, x: Value, axes: Iterable[int]) -> Value:
    """It keeps them, with a size of 1."""
    places = sorted(set(map(x.place, axes)))
    shape = [1 if place in places else size for place, size in enumerate(x.tensor.shape)]
    return Value(builder.add(op, [x.tensor, places], shape, keep_dims=True), x.order) if places else x


def _without(builder: Builder, call: Call, x: Value, axes: Iterable[int]) -> Value:
    dropped = set() if call.attrs.get("keepdims", 1) else {axis % x.rank for axis in axes}
    return builder.reshape(x, tuple(size for axis, size in enumerate(x.shape) if axis not in dropped))


@converts(*_PLAIN, types=NUMBERS)
@converts(*_COMPOSED)
def _reduce(builder: Builder, call: Call) -> Value:
    x, (before, op, after) = call.x, _COMPOSED.get(call.op) or ("", _PLAIN[call.op], "")
    axes = range(2, x.rank) if call.op.startswith("Global") else call.setting(1, "axes") or ()
    if not axes and not (call.op.startswith("Global") or call.attrs.get("noop_with_empty_axes")):
        axes = range(x.rank)
    peak = reduced(builder, "REDUCE_MAX", x, axes) if before == "EXP" else None  # so that nothing overflows
    x = builder.combine("SUB", x, peak) if peak else x
    y = reduced(builder, op, builder.map(before, x) if before else x, axes)
    y = builder.map(after, y) if after else y
    return _without(builder, call, builder.combine("ADD", y, peak) if peak else y, axes)


def _last(builder: Builder, x: Value, axis: int) -> Value:
    """Stored with this axis last."""
    order = (*(other for other in x.order if other != axis % x.rank), x.order[x.place(axis)])
    return Value(builder.stored(x, order), order)


@converts("ArgMax", "ArgMin", types=("float32", "int32", "int8", "uint8"), select_last_index=[0])
def _position(builder: Builder, call: Call) -> Value:
    x, axis = call.x, call.attrs.get("axis", 0)
    place = x.place(axis)
    shape = x.tensor.shape[:place] + x.tensor.shape[place + 1 :]
    found = builder.add(f"ARG_{call.op[3:].upper()}", [x.tensor, place], shape, "int64", output_type="INT64")
    kept = builder.resized(found, (*shape[:place], 1, *shape[place:]))
    return _without(builder, call, Value(kept, x.order), [axis])


@converts("TopK", types=NUMBERS)
def _top(builder: Builder, call: Call) -> list[Value]:
    x, (count,) = _last(builder, call.x, call.attrs.get("axis", -1)), call.setting(1, "k")
    flips = not call.attrs.get("largest", 1)
    x = builder.map("NEG", x) if flips else x
    best = builder.add("TOPK_V2", [x.tensor, count], (*x.tensor.shape[:-1], count))
    places = Tensor(builder.label, "int32", best.shape)
    builder.producers[best].outputs.append(places)
    values = Value(best, x.order)
    return [builder.map("NEG", values) if flips else values, builder.cast(Value(places, x.order), "int64")]


@converts("CumSum", types=NUMBERS)
def _running_sum(builder: Builder, call: Call) -> Value:
    flags = {name: bool(call.attrs.get(name)) for name in ("exclusive", "reverse")}
    return builder.map("CUMSUM", call.x, call.x.place(call.array(1, "an axis").item()), **flags)


@converts("Softmax", "LogSoftmax")
def _softmax(builder: Builder, call: Call) -> Value:
    x = call.x
    axis = x.order[x.place(call.attrs.get("axis", -1 if call.opset >= 13 else 1))]
    if call.opset < 13:  # it spans all axes from `axis` on
        x = builder.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    op = "SOFTMAX" if call.op == "Softmax" else "LOG_SOFTMAX"
    return builder.reshape(builder.map(op, _last(builder, x, axis)), call.x.shape)


@converts("LayerNormalization", "RMSNormalization", "InstanceNormalization")
def _normalize(builder: Builder, call: Call) -> Value:
    x, is_by_channel = call.x, call.op == "InstanceNormalization"
    axes = range(2 if is_by_channel else x.order[x.place(call.attrs.get("axis", -1))], x.rank)
    if any(each and each.dtype != "float32" for each in call.inputs):
        raise Unsupported("weights that are not float32")
    if call.op != "RMSNormalization":
        x = builder.combine("SUB", x, reduced(builder, "MEAN", x, axes))
    variance = reduced(builder, "MEAN", builder.combine("MUL", x, x), axes)
    x = builder.combine(
        "MUL", x, builder.map("RSQRT", builder.combine("ADD", variance, call.attrs.get("epsilon", 1e-5)))
    )
    for op, operand in (("MUL", call.optional(1)), ("ADD", call.optional(2))):
        if operand:
            x = builder.combine(op, x, builder.reshape(operand, (*operand.shape, *[1] * len(axes) * is_by_channel)))
    return x


@converts("LpNormalization", p=(1, 2))
def _to_unit_length(builder: Builder, call: Call) -> Value:
    x, is_euclidean = call.x, call.attrs.get("p", 2) == 2
    total = reduced(builder, "SUM", builder.map("SQUARE" if is_euclidean else "ABS", x), [call.attrs.get("axis", -1)])
    length = builder.map("SQRT", total) if is_euclidean else total
    return builder.combine("DIV", x, builder.combine("MAXIMUM", length, np.finfo(np.float32).tiny.item()))


@converts("LRN")
def _normalize_locally(builder: Builder, call: Call) -> Value:
    size, attrs = call.attrs["size"], {"alpha": 1e-4, "beta": 0.75, "bias": 1.0} | call.attrs
    if call.x.rank != 4 or size % 2 == 0:
        raise Unsupported("an even size, or other than 4 dimensions")
    settings = {"radius": size // 2, "alpha": attrs["alpha"] / size, "beta": attrs["beta"], "bias": attrs["bias"]}
    return builder.map("LOCAL_RESPONSE_NORMALIZATION", Value(builder.stored(call.x, NHWC), NHWC), **settings)
