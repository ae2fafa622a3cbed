"""Chooses the kernel for a matrix product, and packs the weights and bias for it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tercel.backends.cpu_acc.arithmetic import arithmetic_of, bias_values, largest_magnitude
from tercel.backends.cpu_acc.kernels import InstructionSet
from tercel.backends.cpu_acc.panels import Panels
from tercel.backends.cpu_acc.workload import Workload
from tercel.graph.constant import Array, Constant
from tercel.graph.ir import Node
from tercel.plan.builder import Word

_LARGEST_HALF = 65504
# What a dot-product kernel adds to its inputs, to make them unsigned.
_DOT_OFFSETS = {"dot": 0, "unsigned_dot": 128}


class Multiplier(NamedTuple):
    kernel: str
    value_bytes: int  # of an input, as it is multiplied
    weight_dtype: str
    input_offset: int = 0

    @property
    def takes_bytes(self) -> bool:
        return self.value_bytes == 1

    @property
    def weight_bytes(self) -> int:
        """For one column and one 4-byte item of input."""
        return 4 // self.value_bytes * np.dtype(self.weight_dtype).itemsize

    def run_multiple(self, isa: InstructionSet) -> int:
        """Each run of input is read up to a multiple of this many values. The weights past its end are zero."""
        return max(isa.kernels[self.kernel].tile_depth, 4 // self.value_bytes)


def dot_product_of(isa: InstructionSet) -> str | None:
    """The first part of its kernels' names, if the instruction set multiplies bytes."""
    return next((name for name in _DOT_OFFSETS if f"{name}_int8" in isa.kernels), None)


def uses_half_precision(work: Workload) -> bool:
    weights = work.node.input(1).constant
    if not work.options.reduce_fp32_to_fp16 or "gemm_float16" not in work.isa.kernels or weights is None:
        return False
    return arithmetic_of(work.node) == "float32" and largest_magnitude(weights) <= _LARGEST_HALF


def choose_multiplier(work: Workload, rows: int) -> Multiplier:
    arithmetic, weights = arithmetic_of(work.node), work.node.input(1)
    is_one_row = rows == 1 and weights.constant is not None
    if arithmetic == "float32":
        if uses_half_precision(work):
            return Multiplier("gemm_float16", 2, "float16")
        return Multiplier("gemv_float32" if is_one_row else "gemm_float32", 4, "float32")
    if weights.constant is not None and (dot := dot_product_of(work.isa)):
        return Multiplier(f"{dot}_{arithmetic}", 1, "int8", _DOT_OFFSETS[dot])
    if is_one_row and weights.affine.zero_point == 0:  # else the weights need 9 bits
        return Multiplier(f"gemv_{arithmetic}", 2, "int8")
    return Multiplier(f"gemm_{arithmetic}", 2, "int16")


def filter_sums(filters: Constant) -> Constant:
    """From [filter sets, filters, depth] or [filters, height, width, channels], flat."""
    return filters.derive("filter sums", lambda w: w.sum((1, 2, 3) if w.ndim == 4 else -1, np.int32).ravel())


def pack_weights(
    work: Workload, multiplier: Multiplier, panels: Panels, filters: Constant, run: int
) -> dict[str, Word]:
    """The members of GemmArgs for [filter sets, filters, depth] weights, less their zero point."""
    isa, plan = work.isa, work.plan
    layout = multiplier.weight_dtype, run, multiplier.run_multiple(isa), isa.kernels[multiplier.kernel].tile_depth
    zero_point = work.node.input(1).affine.zero_point if multiplier.takes_bytes else 0
    if not zero_point:
        return {"weights": plan.weights(panels.pack_values(filters, *layout))}
    stored = filters.derive(("stored", zero_point), lambda values: values + zero_point)
    uniform = filters.derive(
        ("uniform", zero_point, isa.lanes), lambda w: np.full((1, isa.lanes, w.shape[-1]), zero_point)
    )
    return {
        "weights": plan.weights(panels.pack_values(stored, *layout)),
        "zero_point_weights": plan.weights(Panels.of(isa.lanes, isa).pack_values(uniform, *layout)),
    }


def starting_sums(work: Workload, multiplier: Multiplier, filters: Constant | None) -> Constant:
    """[groups or filter sets][filters]. A dynamic-range layer adds its bias later, once the sums are scaled."""
    node = work.node
    if arithmetic_of(node) == "dynamic":
        return Constant.of(np.zeros(node.output.channels, np.int32))
    if not multiplier.takes_bytes or filters is None:
        return bias_values(node)
    return bias_less_offset(node, filters, node.input().affine.zero_point + multiplier.input_offset)


def bias_less_offset(node: Node, filters: Constant, offset: int) -> Constant:
    """For a kernel whose inputs are all `offset` too large. The result may wrap."""

    def corrected(sums: Array, bias: Array) -> Array:
        return (bias.ravel() - offset * sums.astype(np.int64).reshape(-1, bias.size)).astype(np.int32)

    return filter_sums(filters).derive(("bias less sums", offset), corrected, bias_values(node))
