"""The three ways in which a layer multiplies, and its input and weights in the form that each needs."""

from __future__ import annotations

import functools
from typing import Literal

import numpy as np

from tercel.backends.cpu_acc.workload import Workload, divide_up
from tercel.graph.constant import Array, Constant
from tercel.graph.ir import Node, Tensor
from tercel.plan.builder import Word
from tercel.plan.memory import ALIGNMENT, NULL, Ref

# Each is the suffix of its kernels' names. "dynamic" has a float input and output, and int8 weights.
Arithmetic = Literal["float32", "int8", "dynamic"]


def arithmetic_of(node: Node) -> Arithmetic:
    if node.input(1).dtype == "float32":
        return "float32"
    return "int8" if node.input(0).dtype == "int8" else "dynamic"


def weight_values(weights: Tensor) -> Constant:
    """Floats as they are, and integers less their zero point, as int16."""
    assert weights.constant is not None
    if weights.dtype == "float32":
        return weights.constant
    zero_point = weights.affine.zero_point

    def centered(stored: Array) -> Array:
        values = stored.astype(np.int16)
        return np.subtract(values, zero_point, out=values) if zero_point else values

    return weights.constant.derive(("centered", zero_point), centered)


def bias_values(node: Node) -> Constant:
    """A value for each output channel, even if the layer has no bias."""
    bias = node.optional(2)
    if bias is not None and bias.constant is not None:
        return bias.constant
    return Constant.of(np.zeros(node.output.channels, np.int32 if arithmetic_of(node) == "int8" else np.float32))


@functools.lru_cache(maxsize=4096)
def _measurements(key: str) -> list[float]:
    """A place for the result, so that the cache need not hold the constant, whose model may be gone."""
    return []


def largest_magnitude(constant: Constant) -> float:
    """It is remembered, so that compiling for a new shape reads no weights."""
    known = _measurements(constant.key)
    if not known:
        values = constant.read()
        known.append(max(float(values.max(initial=0)), -float(values.min(initial=0))))
    return known[0]


def largest_filter_sum(weights: Tensor, filter_axis: int) -> float:
    """The most that the magnitudes of one filter's weights add up to."""

    def sums(values: Array) -> Array:
        return np.abs(values).swapaxes(0, filter_axis).reshape(values.shape[filter_axis], -1).sum(1, np.int64)

    return largest_magnitude(weight_values(weights).derive(("filter sums", filter_axis), sums))


def quantize_rows(
    work: Workload, source: Ref, rows: int, columns: int, dtype: str, offset: int = 0
) -> tuple[Ref, dict[str, Word]]:
    """Rounds a dynamic-range layer's input, to float32 values, int16 steps, or stored int8 values plus `offset`.

    Also gives the members of the epilogue that say, for each output pixel, what the integers mean.
    """
    output = work.node.output
    pixels = 0 if dtype == "float32" else output.size // output.channels
    asymmetric = int(work.node.attrs["asymmetric"])
    recipe = ("rounded", source, rows, columns, dtype, offset, pixels, asymmetric)
    if recipe in work.plan.intermediates and work.options.allows("shared-rounding"):
        return _rounding(*work.plan.intermediates[recipe])
    # The last item of a row may reach past it, to meet weights of zero.
    rounded = work.plan.temporary(rows * columns * np.dtype(dtype).itemsize + ALIGNMENT)
    scales = work.plan.temporary(pixels * 4) if pixels else NULL
    zero_points = work.plan.temporary(pixels * 4) if dtype == "int8" else NULL
    task_rows = divide_up(rows, work.tasks_for(rows * columns * 6 / work.isa.lanes))
    args: dict[str, Word] = {
        "in": source,
        "out": rounded,
        "scales": scales,
        "zero_points": zero_points,
        "offset": offset,
        "rows": rows,
        "columns": columns,
        "task_rows": task_rows,
        "scale_repeats": pixels // rows,
        "asymmetric": asymmetric,
    }
    work.step(f"quantize_rows_{dtype}", divide_up(rows, task_rows), args)
    work.plan.intermediates[recipe] = rounded, scales, zero_points
    return _rounding(rounded, scales, zero_points)


def _rounding(rounded: Ref, scales: Ref, zero_points: Ref) -> tuple[Ref, dict[str, Word]]:
    return rounded, {"pixel_scales": scales, "pixel_zero_points": zero_points}
