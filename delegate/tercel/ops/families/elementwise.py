"""Arithmetic and conversions, element by element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tercel.base.errors import OperandError, ShapeError
from tercel.base.symbols import surely_same
from tercel.graph.constant import Array
from tercel.graph.ir import Node, Shape
from tercel.numerics.quantization import comparison_keys, dequantize
from tercel.ops.conditions import CLAMPING_ACTIVATION, FUSED_ACTIVATION
from tercel.ops.forms import CASTABLE, COMPLEX, FLOAT, INT8, INT16, QUANTIZED, Condition, Form, typed
from tercel.ops.operator import ON_STORED_VALUES, Definition, Field, Operator, Quantized, Trait, define
from tercel.ops.quantized import int16
from tercel.ops.quantized.conditions import input_scales, on_8_bits, on_activations, on_quantized
from tercel.ops.quantized.definitions import (
    SELECTING,
    THROUGH_REAL,
    product_of_steps,
    quantize,
    rescale,
    rescaled,
    steps_of,
    store,
    through_real,
)
from tercel.ops.quantized.factors import addition_ratios, fixed_point_sum
from tercel.ops.shapes import broadcast, same_shape

# Each comparison's result where its first input is less than, equal to and greater than its second.
COMPARISONS = {
    "EQUAL": (False, True, False),
    "GREATER": (False, False, True),
    "GREATER_EQUAL": (False, True, True),
    "LESS": (True, False, False),
    "LESS_EQUAL": (True, True, False),
    "NOT_EQUAL": (True, False, True),
}


def _broadcast_shape(node: Node) -> list[Shape]:
    return [broadcast(node.input(0).shape, node.input(1).shape)]


def _equal_shapes(node: Node, first: int = 0) -> list[Shape]:
    shapes = [tensor.shape for tensor in node.reads()[first:]]
    if any(shape != shapes[0] for shape in shapes):
        raise ShapeError(f"the shapes {', '.join(str(list(shape)) for shape in shapes)} must be the same")
    return shapes[:1]


def _selection_shape(node: Node) -> list[Shape]:
    condition, chosen, other = (tensor.shape for tensor in node.reads())
    if node.outputs and all(tensor.size == 1 for tensor in (*node.reads(), node.output)):
        return [node.output.shape]  # for single values, TFLite keeps the shape that the model gives
    if node.op == "SELECT_V2":
        return [broadcast(condition, broadcast(chosen, other))]
    if not any(surely_same(condition, shape) for shape in (chosen, chosen[:1], ())):
        raise ShapeError(f"a condition of shape {list(condition)} fits neither {list(chosen)} nor its first axis")
    return _equal_shapes(node, 1)


def condition_shape(node: Node) -> Shape:
    """The shape from which a condition broadcasts. SELECT matches its axes from the front."""
    shape = node.input().shape
    return shape + (1,) * (len(node.output.shape) - len(shape)) if node.op == "SELECT" else shape


def _maximum(node: Node, a: Array, b: Array) -> Array:
    return np.where(a > b, a, b)  # as in TFLite, the second operand wins when either is NaN


def _minimum(node: Node, a: Array, b: Array) -> Array:
    return np.where(a < b, a, b)


def _dequantize(node: Node, x: Array) -> Array:
    return x if x.dtype.kind == "f" else dequantize(x, node.input().affine)


def _check_divisor(node: Node, divisor: Array) -> None:
    if not divisor.all():
        raise OperandError(f"{node.op} divides an integer by zero")


def _divide(node: Node, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    _check_divisor(node, b)
    return (a / b).astype(np.int64).astype(a.dtype)  # towards zero


def _floor_divide(node: Node, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.floor(a.astype(np.float64) / b)
    _check_divisor(node, b)
    return (a.astype(np.int64) // b).astype(a.dtype)


def _floor_mod(node: Node, a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        _check_divisor(node, b)
    return np.mod(a, b)


def _power(node: Node, base: Array, exponent: Array) -> Array:
    if base.dtype.kind == "f":
        # With a single exponent of 0.5, numpy would take a square root, which differs at -0 and -infinity.
        return np.float_power(base, exponent)
    if (exponent < 0).any():
        raise OperandError("POW raises an integer to a negative power")
    return np.power(base, exponent)


def _compare(node: Node, a: Array, b: Array) -> Array:
    """TFLite orders int16 values as they are stored."""
    less, _, greater = COMPARISONS[node.op]
    if node.input().dtype in QUANTIZED or (node.input().dtype in INT16 and less == greater):
        a, b = comparison_keys(a, node.input(0)), comparison_keys(b, node.input(1))
    return getattr(np, node.op.lower())(a, b)


def _select(node: Node, condition: Array, chosen: Array, other: Array) -> Array:
    return np.where(condition.reshape(condition_shape(node)), chosen, other).reshape(node.output.shape)


def _cast(node: Node, x: Array) -> Array:
    """A float that no integer holds saturates, and NaN gives the largest, as in LiteRT. Older runtimes vary."""
    dtype = np.dtype(node.output.dtype)
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = x.real
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    within = np.maximum(x, np.float32(limits.min)).astype(dtype)
    return np.where(x < np.float32(limits.max), within, dtype.type(limits.max))


def _root(definition: Definition, node: Node, x: Array) -> Array:
    """TFLite fails on a negative input. Here it counts as zero, so that a table can cover every stored value."""
    return through_real(definition, node, np.maximum(x, node.input().affine.zero_point))


def _convert(_definition: Definition, node: Node, x: Array) -> Array:
    if x.dtype.kind == "f":
        return quantize(x, node.output)
    is_narrow = node.input().dtype in QUANTIZED and node.output.dtype in QUANTIZED
    return rescale(x, node.input(), node.output) if is_narrow else int16.convert(node, x)


def _has_plain_int32(node: Node) -> bool:
    affines = [tensor.quantization for tensor in (node.input(), node.output) if tensor.dtype == "int32"]
    return all(each and each.per_tensor and 0 < each.scale < math.inf and not each.zero_point for each in affines)


def _sum(_definition: Definition, node: Node, a: Array, b: Array) -> Array:
    if fixed := fixed_point_sum(node):
        total = a.astype(np.int64) * fixed.multipliers[0] + b.astype(np.int64) * fixed.multipliers[1] + fixed.bias
        return store(total >> fixed.shift, node.output)
    first, second = (
        steps_of(stored, node.input(position)).astype(np.float32) * ratio
        for position, (stored, ratio) in enumerate(zip((a, b), addition_ratios(node), strict=True))
    )
    return store(first + second, node.output)


# Where two terms cancel, their float32 errors come to 3/4 of a step at this ratio.
_SUM_RATIO_LIMIT = 2**14
_MODERATE_SUM = on_quantized(
    f"input scales under {_SUM_RATIO_LIMIT} times the output's",
    lambda node: max(input_scales(node)) < _SUM_RATIO_LIMIT * node.output.affine.scale,
)
# Beyond this, TFLite's fixed-point numbers are shifted by a negative count.
_COMPARED = rescaled(None, on_activations("input scales under 1", lambda tensor: tensor.affine.scale < 1))
# Past this limit TFLite's short intermediates take it more than a step from the true value.
_MODERATE_SQUARES = on_8_bits(
    "equal input scales, or ones whose squares are at most 4 times the output's",
    lambda node: len(set(input_scales(node))) == 1 or max(input_scales(node)) ** 2 <= 4 * node.output.affine.scale,
)
_PLAIN_INT32 = Condition("one positive scale and a zero point of 0 on its int32 tensor", _has_plain_int32)
_FITS_INT32 = Condition(
    "an input scale under 32768 times the output's",
    lambda node: node.input().affine.scale < 2**15 * node.output.affine.scale,
)
BY_SIGN = rescaled(through_real, int16=int16.by_sign)
_Groups = Sequence[tuple[str, ...]]


def plain(function: Callable[..., Array]) -> Definition:
    return lambda node, *inputs: function(*inputs)


def in_double(function: Callable[..., Array]) -> Definition:
    return lambda node, *inputs: function(*(each.astype(np.float64) for each in inputs))


def unary(
    name: str,
    definition: Definition,
    types: _Groups,
    version: int = 1,
    *,
    fields: tuple[Field, ...] = (),
    quantized: Quantized = THROUGH_REAL,
) -> Operator:
    traits = Trait.POINTWISE | Trait.FUNCTION
    return Operator(name, same_shape, definition, typed("T -> T", *types), fields, version, traits, (), quantized)


def _binary(
    name: str,
    definition: Definition,
    types: _Groups,
    version: int = 1,
    traits: Trait = Trait.NONE,
    quantized: Quantized = THROUGH_REAL,
    *,
    clamps: bool = False,
    result: str = "T",
) -> Operator:
    fields, conditions = ((FUSED_ACTIVATION,), (CLAMPING_ACTIVATION,)) if clamps else ((), ())
    forms, traits = typed(f"T, T -> {result}", *types), traits | Trait.POINTWISE | Trait.FUNCTION
    return Operator(name, _broadcast_shape, definition, forms, fields, version, traits, conditions, quantized)


def _comparison(name: str, version: int) -> Operator:
    less, _, greater = COMPARISONS[name]
    numbers, traits = ((*_NUMBERS, *_BOOL), _RESCALES_AND_COMMUTES) if less == greater else (_NUMBERS, Trait.RESCALES)
    return _binary(name, _compare, (numbers, QUANTIZED, INT16), version, traits, _COMPARED, result="bool")


def _pointwise(
    name: str,
    infer: Callable[[Node], list[Shape]],
    definition: Definition,
    forms: Sequence[Form],
    version: int = 1,
    **others: Any,
) -> Operator:
    traits = Trait.POINTWISE | others.pop("traits", Trait.NONE)
    return Operator(name, infer, definition, forms, (), version, traits, **others)


_NARROW = (*FLOAT, "int32")
_NUMBERS = (*_NARROW, "int64")
_BOOL = ("bool",)
_ALL = _NUMBERS, QUANTIZED, INT16
_ADDED = rescaled(_sum, _MODERATE_SUM, int16=int16.add)
_MULTIPLIED = rescaled(product_of_steps, int16=int16.multiply)
_RESCALES_AND_COMMUTES = Trait.RESCALES | Trait.COMMUTES
_SELECTIONS = typed("bool, T, T -> T", (*_NUMBERS, *_BOOL), QUANTIZED, INT16)
_CASTS = (
    Form(f"T -> {'|'.join(CASTABLE)}", CASTABLE),
    Form(f"T -> {'|'.join(CASTABLE)}|T", INT16),
    Form(f"{'|'.join(CASTABLE)} -> T", INT16),
    Form(f"T -> {'|'.join(CASTABLE)}|T", COMPLEX),
    Form(f"{'|'.join(CASTABLE)} -> T", COMPLEX),
)
_QUANTIZINGS = (
    *typed(f"T -> {'|'.join(QUANTIZED)}", FLOAT, QUANTIZED),
    Form(f"float32|{'|'.join(QUANTIZED)} -> T", INT16),
    Form("T -> int8|T", INT16),
    Form("T -> int32", INT16, (_PLAIN_INT32, _FITS_INT32)),
    Form("int32 -> int8|T", INT16, (_PLAIN_INT32,)),
)
_EXPONENTIAL = rescaled(through_real, int16=int16.interpolated(in_double(np.exp)))
_LOGARITHM = rescaled(through_real, int16=int16.of_positive(lambda x: np.log(x, dtype=np.float64), -(2**15)))
_RECIPROCAL_ROOT = rescaled(_root, int16=int16.of_positive(lambda x: 1 / np.sqrt(x), 2**15 - 1))

define(
    unary("ABS", plain(np.abs), (_NARROW, INT8, INT16), 5, quantized=BY_SIGN),
    unary("CEIL", plain(np.ceil), (FLOAT,)),
    unary("COS", in_double(np.cos), (FLOAT,), 2),
    unary("EXP", in_double(np.exp), (FLOAT, INT8, INT16), 2, quantized=_EXPONENTIAL),
    unary("FLOOR", plain(np.floor), (FLOAT,)),
    unary("LOG", in_double(np.log), (FLOAT, INT8, INT16), 2, quantized=_LOGARITHM),
    unary("LOGICAL_NOT", plain(np.logical_not), (_BOOL,)),
    unary("NEG", plain(np.negative), (_NUMBERS,)),
    unary("ROUND", plain(np.rint), (FLOAT,)),
    unary("RSQRT", lambda node, x: 1 / np.sqrt(x), (FLOAT, INT8, INT16), 3, quantized=_RECIPROCAL_ROOT),
    unary("SIGN", plain(np.sign), (_NARROW,), 2),
    unary("SIN", in_double(np.sin), (FLOAT,), 2),
    unary("SQRT", plain(np.sqrt), (FLOAT, INT8, INT16), 2, quantized=rescaled(_root, int16=int16.square_root)),
    unary("SQUARE", plain(np.square), (FLOAT,)),
    _binary("ADD", plain(np.add), _ALL, 6, _RESCALES_AND_COMMUTES, _ADDED, clamps=True),
    _binary("ATAN2", in_double(np.arctan2), (FLOAT,), 1, Trait.SAME_SHAPES),
    _binary("DIV", _divide, (_NARROW, QUANTIZED, INT16), 2, Trait.RESCALES, clamps=True),
    _binary("FLOOR_DIV", _floor_divide, (_NUMBERS, INT8, INT16), 3, Trait.MAY_FAIL, ON_STORED_VALUES),
    _binary("FLOOR_MOD", _floor_mod, (_NUMBERS, INT8, INT16), 2, Trait.MAY_FAIL, ON_STORED_VALUES),
    _binary("LOGICAL_AND", plain(np.logical_and), (_BOOL,), 1, Trait.COMMUTES),
    _binary("LOGICAL_OR", plain(np.logical_or), (_BOOL,), 1, Trait.COMMUTES),
    _binary("MAXIMUM", _maximum, _ALL, 4, Trait.JOINS, SELECTING),
    _binary("MINIMUM", _minimum, _ALL, 4, Trait.JOINS, SELECTING),
    _binary("MUL", plain(np.multiply), _ALL, 8, _RESCALES_AND_COMMUTES, _MULTIPLIED, clamps=True),
    _binary("POW", _power, (_NARROW,)),
    Operator(
        "PRELU",
        _broadcast_shape,
        lambda node, x, slope: np.where(x >= 0, x, x * slope),
        (*typed("T, T -> T", FLOAT, QUANTIZED), Form("T, int8 -> T", INT16)),
        traits=Trait.POINTWISE | Trait.FUNCTION | Trait.RESCALES,
        quantized=BY_SIGN,
    ),
    _binary(
        "SQUARED_DIFFERENCE",
        lambda node, a, b: np.square(a - b),
        (_NARROW, INT8),
        2,
        _RESCALES_AND_COMMUTES,
        rescaled(through_real, _MODERATE_SQUARES),
    ),
    _binary("SUB", plain(np.subtract), _ALL, 5, Trait.RESCALES, _ADDED, clamps=True),
    _comparison("EQUAL", 5),
    _comparison("GREATER", 3),
    _comparison("GREATER_EQUAL", 3),
    _comparison("LESS", 3),
    _comparison("LESS_EQUAL", 2),
    _comparison("NOT_EQUAL", 4),
    _pointwise(
        "ADD_N",
        _equal_shapes,
        lambda node, *terms: functools.reduce(np.add, terms),
        typed("T, T... -> T", _NARROW),
        traits=Trait.SAME_SHAPES,
    ),
    _pointwise("SELECT", _selection_shape, _select, _SELECTIONS, 4, traits=Trait.JOINS, quantized=SELECTING),
    _pointwise("SELECT_V2", _selection_shape, _select, _SELECTIONS, 2, traits=Trait.JOINS, quantized=SELECTING),
    _pointwise("CAST", same_shape, _cast, _CASTS, 10, traits=Trait.IDLE_AT_SAME_SHAPE),
    _pointwise(
        "DEQUANTIZE",
        same_shape,
        _dequantize,
        typed("T -> float32", ("float16",), QUANTIZED, INT16),
        10,
        quantized=rescaled(None),
    ),
    # The real value stays.
    _pointwise(
        "QUANTIZE",
        same_shape,
        lambda node, x: x,
        _QUANTIZINGS,
        6,
        quantized=rescaled(_convert),
    ),
    # No backend runs it. That of a constant counts as a constant.
    _pointwise("DENSIFY", same_shape, lambda node, x: x, ()),
)
