"""Works out the operators that exporters apply to shapes, where some of the sizes are dynamic."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tercel.commands.convert.converter.movement import reshaped, slices_of
from tercel.commands.convert.converter.registry import Call
from tercel.commands.convert.converter.sizes import Unsupported, larger, smaller
from tercel.graph.constant import Array

_MOST_ELEMENTS = 64


def _truncated(a: Any, b: Any) -> Any:
    if a < 0 or b < 0:
        raise Unsupported("a negative size")
    return a // b


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _truncated,
    "Mod": operator.mod,
    "Min": smaller,
    "Max": larger,
    "Equal": lambda a, b: a == b or not (a < b or a > b),
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}


def _evaluate(call: Call, arrays: list[Array]) -> Any:
    x, op, is_integer = arrays[0], call.op, call.dtypes[0] in ("int32", "int64")
    if op in _BINARY and not call.attrs.get("fmod") and (is_integer or op not in ("Div", "Mod")):
        return functools.reduce(lambda a, b: np.frompyfunc(_BINARY[op], 2, 1)(np.array(a, object), b), arrays)
    if op in ("Identity", "Floor", "Ceil") or (op == "Cast" and (is_integer or call.dtypes[0].startswith("float"))):
        return x
    if op in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
        return x.reshape(reshaped(call))
    if op == "Slice":
        cuts = {axis % x.ndim: cut for axis, cut in slices_of(call).items()}
        return x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))]
    others: dict[str, Callable[[], Any]] = {
        "Concat": lambda: np.concatenate(arrays, call.attrs["axis"]),
        "Gather": lambda: x.take(call.array(1, "indices"), call.attrs.get("axis", 0)),
        "Neg": lambda: -x,
        "Transpose": lambda: x.transpose(call.attrs.get("perm")),
        "Where": lambda: np.where(call.array(0, "a condition"), *arrays[1:]),
    }
    if op == "ReduceProd" and x.ndim == 1 and not call.attrs.get("noop_with_empty_axes"):
        return x.prod(keepdims=bool(call.attrs.get("keepdims", 1)))
    return others[op]() if op in others else None


def on_sizes(call: Call) -> Array | None:
    """The result as objects, or None if it is left to the run."""
    values = [value for value in call.inputs if value]
    if not all(x.sizes is not None or (x.is_constant and x.tensor.size <= _MOST_ELEMENTS) for x in values):
        return None
    arrays = [x.array.astype(object) if x.sizes is None else x.sizes for x in values]
    # A dynamic size is a whole number, and so must be whatever stands beside it.
    if any(x.is_constant and x.dtype.startswith("float") and not (x.array % 1 == 0).all() for x in values):
        return None
    try:
        result = _evaluate(call, arrays)
    except Unsupported:
        return None
    return None if result is None else np.array(result, object)
