"""Arithmetic and activations."""

import dataclasses
import functools
import math

import numpy as np

from tercel.commands.convert.converter.builder import Builder, Value
from tercel.commands.convert.converter.registry import ANY, NUMBERS, Call, converts
from tercel.commands.convert.converter.sizes import Unsupported, broadcast
from tercel.graph.ir import Tensor
from tercel.ops.conditions import CLAMPS

_FUNCTIONS = {
    "Abs": "ABS",
    "Ceil": "CEIL",
    "Cos": "COS",
    "Exp": "EXP",
    "Floor": "FLOOR",
    "HardSwish": "HARD_SWISH",
    "Log": "LOG",
    "Neg": "NEG",
    "Relu": "RELU",
    "Round": "ROUND",
    "Sigmoid": "LOGISTIC",
    "Sign": "SIGN",
    "Sin": "SIN",
    "Sqrt": "SQRT",
    "Tanh": "TANH",
}
_CLIPS: dict[tuple[float | None, ...], str] = {bounds: op for op, bounds in CLAMPS.items() if op != "NONE"}
_FOLDS = {"Max": "MAXIMUM", "Mean": "ADD", "Min": "MINIMUM", "Sum": "ADD"}
# Abramowitz and Stegun's 7.1.26, which is within 1.5e-7. TFLite has no erf.
_ERF_SLOPE, _ERF_TERMS = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


@converts(*_FUNCTIONS)
def _function(builder: Builder, call: Call) -> Value:
    return builder.map(_FUNCTIONS[call.op], call.x)


def _by_number(builder: Builder, tensor: Tensor, op: str) -> tuple[Tensor, float] | None:
    """What the tensor is made of, if that is by one operation with one number."""
    node = builder.producers.get(tensor)
    if node and node.op == op and node.input(1).constant and node.input(1).size == 1 and tensor.dtype == "float32":
        return (node.input(), node.input(1).value.item()) if node.input().shape == tensor.shape else None
    return None


def _affine(builder: Builder, tensor: Tensor, adds: bool = False) -> tuple[Tensor, float, float]:
    """The tensor as scale * source + offset."""
    if step := _by_number(builder, tensor, "MUL"):
        source, scale, offset = _affine(builder, step[0], adds)
        return source, scale * step[1], offset * step[1]
    if adds and (step := _by_number(builder, tensor, "ADD")):
        source, scale, offset = _affine(builder, step[0], adds)
        return source, scale, offset + step[1]
    return tensor, 1, 0


def _scaled(builder: Builder, x: Value, factor: float) -> Value:
    return x if math.isclose(factor, 1, rel_tol=1e-6) else builder.combine("MUL", x, factor)


def _as_gelu(builder: Builder, value: Value, gate: Value) -> Value | None:
    """The product, if it is a multiple of x * (1 + erf(x / sqrt(2))), wherever the exporter has put the half."""
    erf, scale, offset = _affine(builder, gate.tensor, adds=True)
    if erf not in builder.erf_inputs or scale != offset or value.order != gate.order:
        return None
    (source, factor, _), (inner, slope, _) = _affine(builder, value.tensor), _affine(builder, builder.erf_inputs[erf])
    if source is not inner or not slope:
        return None
    stretch = slope * math.sqrt(2)
    gelu = builder.map("GELU", _scaled(builder, Value(source, value.order), stretch))
    return _scaled(builder, gelu, 2 * factor * scale / stretch)


@converts("Add", "Sub", "Mul", types=NUMBERS)
def _arithmetic(builder: Builder, call: Call) -> Value:
    a, b = call.x, call.input(1)
    if call.op != "Mul":
        return builder.combine(call.op.upper(), a, b)
    if a.gate_of is b or b.gate_of is a:
        return builder.map("HARD_SWISH", b if a.gate_of is b else a)
    product = _as_gelu(builder, a, b) or _as_gelu(builder, b, a) or builder.combine("MUL", a, b)
    source, factor, _ = _affine(builder, product.tensor)
    is_undone = source in builder.producers and builder.producers[source].op == "GELU"
    return _scaled(builder, Value(source, product.order), factor) if is_undone else product


@converts("Erf")
def _erf(builder: Builder, call: Call) -> Value:
    x, combine = call.x, builder.combine
    t = _reciprocal_of(builder, combine("ADD", combine("MUL", builder.map("ABS", x), _ERF_SLOPE), 1))
    series = combine("MUL", t, -_ERF_TERMS[0])
    for term in _ERF_TERMS[1:]:
        series = combine("MUL", combine("ADD", series, -term), t)
    bell = builder.map("EXP", builder.map("NEG", combine("MUL", x, x)))
    result = combine("MUL", combine("ADD", combine("MUL", series, bell), 1), builder.map("SIGN", x))
    builder.erf_inputs[result.tensor] = x.tensor
    return result


@converts("Gelu", approximate=("none", "tanh"))
def _gelu(builder: Builder, call: Call) -> Value:
    return builder.map("GELU", call.x, approximate=call.attrs.get("approximate") == "tanh")


def _reciprocal_of(builder: Builder, x: Value) -> Value:
    return builder.combine("DIV", Value.of(np.float32(1)), x)


@converts("Reciprocal")
def _reciprocal(builder: Builder, call: Call) -> Value:
    root = builder.producers.get(call.x.tensor)
    if root and root.op == "SQRT":
        return builder.map("RSQRT", Value(root.input(), call.x.order))
    return _reciprocal_of(builder, call.x)


@converts("Elu", "Selu")
def _exponential_unit(builder: Builder, call: Call) -> Value:
    defaults = (1.0, 1.0) if call.op == "Elu" else (1.6732632423543772, 1.0507009873554805)
    alpha, gamma = call.attrs.get("alpha", defaults[0]), call.attrs.get("gamma", defaults[1])
    y = builder.map("ELU", call.x)
    return _scaled(builder, y if alpha == 1 else builder.map("LEAKY_RELU", y, alpha=alpha), gamma)


@converts("Softplus", "Mish")
def _softplus(builder: Builder, call: Call) -> Value:
    small = builder.map("EXP", builder.map("NEG", builder.map("ABS", call.x)))  # it cannot overflow
    y = builder.combine("ADD", builder.map("RELU", call.x), builder.map("LOG", builder.combine("ADD", small, 1)))
    return y if call.op == "Softplus" else builder.combine("MUL", call.x, builder.map("TANH", y))


@converts("Softsign")
def _softsign(builder: Builder, call: Call) -> Value:
    return builder.combine("DIV", call.x, builder.combine("ADD", builder.map("ABS", call.x), 1))


@converts("Mod", types=("int32", "int64"), fmod=[0])
def _remainder(builder: Builder, call: Call) -> Value:
    return builder.combine("FLOOR_MOD", call.x, call.input(1))


@converts("Div", types=NUMBERS)
def _divide(builder: Builder, call: Call) -> Value:
    divisor = call.input(1)
    if divisor.dtype == "int64":  # TFLite divides these only with FLOOR_DIV, and ONNX rounds towards zero
        a, b = (builder.combine("MAXIMUM", x, builder.map("NEG", x)) for x in (call.x, divisor))
        size = builder.combine("FLOOR_DIV", a, b)
        first, second = (builder.combine("LESS", x, 0, "bool") for x in (call.x, divisor))
        return builder.select(builder.combine("NOT_EQUAL", first, second), builder.map("NEG", size), size)
    if divisor.dtype == "int32":
        return builder.combine("DIV", call.x, divisor)
    # A product can be folded into a layer, and has an int8 kernel.
    if divisor.is_constant and ((abs(divisor.array) > 1e-30) & (abs(divisor.array) < 1e30)).all():
        return builder.combine("MUL", call.x, 1 / divisor.array)
    return builder.combine("DIV", call.x, divisor)


@converts("Pow")
def _power(builder: Builder, call: Call) -> Value:
    x, exponent = call.x, call.input(1)
    if x.dtype != "float32":
        raise Unsupported(f"{x.dtype} inputs")
    if not exponent.is_constant:
        return builder.combine("POW", x, builder.cast(exponent, "float32"))
    if (exponent.array == 2).all() and broadcast(x.shape, exponent.shape) == x.shape:
        return builder.combine("MUL", x, x)
    return builder.combine("POW", x, exponent.array)


@converts("Clip", types=NUMBERS)
def _clip(builder: Builder, call: Call) -> Value:
    x, limits = call.x, {"MAXIMUM": (call.optional(1), -math.inf), "MINIMUM": (call.optional(2), math.inf)}
    fixed = tuple(far if y is None else y.array.item() if y.is_constant else None for y, far in limits.values())
    if x.dtype == "float32" and fixed in _CLIPS:
        return builder.map(_CLIPS[fixed], x)
    for (op, (limit, far)), value in zip(limits.items(), fixed, strict=True):
        if limit and value != far:
            x = builder.combine(op, x, builder.reshape(limit, ()))
    return x


@converts("LeakyRelu")
def _leaky_relu(builder: Builder, call: Call) -> Value:
    return builder.map("LEAKY_RELU", call.x, alpha=call.attrs.get("alpha", 0.01))


@converts("PRelu")
def _parametric_relu(builder: Builder, call: Call) -> Value:
    if call.x.rank <= 4:
        return builder.combine("PRELU", call.x, call.input(1))
    below = builder.combine("MUL", builder.combine("MINIMUM", call.x, 0), call.input(1))
    return builder.combine("ADD", builder.map("RELU", call.x), below)


@converts("HardSigmoid")
def _hard_sigmoid(builder: Builder, call: Call) -> Value:
    alpha, beta = call.attrs.get("alpha", 0.2), call.attrs.get("beta", 0.5)
    is_sixth = math.isclose(alpha, 1 / 6, rel_tol=1e-6)
    x = call.x if is_sixth else builder.combine("MUL", call.x, 6 * alpha)
    gate = builder.combine("MUL", builder.map("RELU6", builder.combine("ADD", x, 6 * beta)), 1 / 6)
    return dataclasses.replace(gate, gate_of=call.x) if is_sixth and beta == 0.5 else gate


@converts("Swish")
def _swish(builder: Builder, call: Call) -> Value:
    alpha = call.attrs.get("alpha", 1)
    scaled = call.x if alpha == 1 else builder.combine("MUL", call.x, alpha)
    return builder.combine("MUL", call.x, builder.map("LOGISTIC", scaled))


@converts("BatchNormalization", training_mode=[0])
def _batch_normalization(builder: Builder, call: Call) -> Value:
    scale, bias, mean, variance = (
        call.array(position, "statistics").astype(np.float64).reshape(-1, *[1] * (call.x.rank - 2))
        for position in range(1, 5)
    )
    factor = scale / np.sqrt(variance + call.attrs.get("epsilon", 1e-5))
    return builder.combine("ADD", builder.combine("MUL", call.x, factor), bias - mean * factor)


@converts(*_FOLDS, types=NUMBERS)
def _fold(builder: Builder, call: Call) -> Value:
    values = map(call.input, range(len(call.inputs)))
    result = functools.reduce(functools.partial(builder.combine, _FOLDS[call.op]), values)
    return _scaled(builder, result, 1 / len(call.inputs)) if call.op == "Mean" else result


@converts("Cast", "CastLike", types=ANY)
def _cast(builder: Builder, call: Call) -> Value:
    if not call.x.is_constant and call.dtypes[0] not in ANY:
        raise Unsupported(f"a {call.dtypes[0]} result")
    return builder.cast(call.x, call.dtypes[0])
