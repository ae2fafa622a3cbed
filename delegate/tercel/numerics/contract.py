"""How far one operator's result may be from the oracle's, and how that is measured. docs/numerics.md states it."""

import math
from collections.abc import Collection, Iterable

import numpy as np

from tercel.graph.constant import Array
from tercel.graph.ir import Node

STEPS = 1  # of a quantized result
# Of a float result, as a share of its largest value.
TOLERANCE = 1e-5
WINOGRAD_TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2
FEEDBACK_TOLERANCE = 4 * TOLERANCE  # over a few steps of an LSTM, whose errors come back in the next
DYNAMIC_FEEDBACK_TOLERANCE = 0.02  # the same, where an input that rounds the other way is off by 1/127 of the largest
DENORMAL = float(np.finfo(np.float32).tiny)  # what is smaller counts as zero
_LARGEST = float(np.finfo(np.float32).max)


def uses_winograd(kernels: Iterable[str]) -> bool:
    return any("winograd" in kernel.split("_") for kernel in kernels)


def uses_half(kernels: Iterable[str]) -> bool:
    """The name of a kernel ends in the type that it computes in."""
    return any(kernel.rpartition("_")[2] == "float16" for kernel in kernels)


def tolerance_of(kernels: Collection[str]) -> float:
    """Of the kernels that do an operator's work."""
    return HALF_TOLERANCE if uses_half(kernels) else WINOGRAD_TOLERANCE if uses_winograd(kernels) else TOLERANCE


def float_bound(
    node: Node, expected: Array, tolerance: float, largest_input: float, terms: float = 0, whole_sum: bool = False
) -> float:
    """The error allowed in a float result. `terms` is the size of what may have cancelled in it.

    A layer with quantized weights rounds its float input to steps of 1/127 of `largest_input`, and a weight is at most
    127 scales, or 8 if it is int4. One input may round the other way or, with `whole_sum`, every input of a sum, each
    independently.
    """
    bound = tolerance * max(magnitude(expected), terms)
    for weights in node.reads()[1:]:
        if weights.dtype in ("int4", "int8") and weights.quantization:
            inputs = weights.size / max([*expected.shape[-1:], 1]) if whole_sum else 1
            largest = weights.quantization.largest_scale * (8 if weights.dtype == "int4" else 127)
            bound = max(bound, largest_input / 127 * largest * math.sqrt(inputs))
    return bound


def largest_float(arrays: Iterable[Array]) -> float:
    return max((magnitude(array) for array in arrays if array.dtype.kind in "fc"), default=0.0)


def magnitude(values: Array) -> float:
    """The largest finite one. The reference kernels clamp some infinities to the largest float, which is left out."""
    sizes = np.abs(widened(values))
    return float(sizes.max(initial=0, where=sizes < _LARGEST))


def clamped(values: Array) -> Array:
    """Infinity counts as the largest float, since only some reference kernels clamp it."""
    return np.asarray(np.clip(values, -_LARGEST, _LARGEST)) if values.dtype == np.float32 else values


def widened(values: Array) -> Array:
    return values.astype(np.result_type(values.dtype, np.float64))


def distance(a: Array, b: Array) -> Array:
    """0 between two NaNs or equal infinities, and infinite between any other pair that is not finite."""
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(widened(a) - widened(b))
    gaps[np.isnan(gaps)] = np.inf
    gaps[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    return gaps


def errors(actual: Array, expected: Array) -> Array:
    """Of each value, in a row."""
    return distance(clamped(actual).reshape(-1), clamped(expected).reshape(-1))


def largest_difference(actual: Array, expected: Array) -> float:
    """Between stored values. Infinite if the shapes differ, or only one has a NaN."""
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind in "SUO":
        return float(np.any(actual != expected))
    gap = float(errors(actual, expected).max(initial=0))
    # Floats do not tell all 64-bit integers apart.
    return max(gap, float(np.any(actual != expected))) if expected.dtype.kind in "iu" else gap


def fault(actual: Array, expected: Array, allowed: float) -> str:
    """What is wrong with the stored values. Empty if none is off by more than is allowed."""
    if actual.shape != expected.shape:
        return f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
    if largest_difference(actual, expected) <= allowed:
        return ""
    if expected.dtype.kind in "SUO":
        return "its text differs"
    gaps = errors(actual, expected)
    worst = tuple(map(int, np.unravel_index(gaps.argmax(), actual.shape)))
    text = (
        f"{max((gaps > allowed).sum(), 1)} of {actual.size} values are off; "
        f"{list(worst)} is {actual[worst]:.7g}, not {expected[worst]:.7g}"
    )
    is_shuffled = largest_difference(np.sort(actual, axis=None), np.sort(expected, axis=None)) <= allowed
    return f"{text}; the values are right, but their order is wrong" if is_shuffled else text
