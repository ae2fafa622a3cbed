"""Packs weights into the panels that native/kernels/panel.h multiplies."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tercel.backends.cpu_acc.kernels import InstructionSet
from tercel.backends.cpu_acc.workload import divide_up, even_size
from tercel.graph.constant import Array, Constant
from tercel.graph.ir import Tensor
from tercel.plan.memory import round_up


@dataclass(frozen=True)
class Panels:
    """A matrix's columns, cut into panels. The last may be narrower, but is still whole vectors wide."""

    filters: int
    columns: int  # of one panel
    padded_filters: int

    @classmethod
    def of(cls, filters: int, isa: InstructionSet) -> Panels:
        most_vectors = isa.kernels["gemm_float32"].tile_columns // isa.lanes
        columns = even_size(divide_up(filters, isa.lanes), most_vectors) * isa.lanes
        return cls(filters, columns, round_up(filters, isa.lanes))

    @property
    def count(self) -> int:
        return divide_up(self.filters, self.columns)

    def pack(self, weights: Array) -> Array:
        """From [matrices, filters, depth] to [matrices][panels][depth][columns], flat within each matrix."""
        matrices, _, depth = weights.shape
        packed = np.zeros((matrices, self.padded_filters * depth), weights.dtype)
        for first in range(0, self.filters, self.columns):
            source = weights[:, first : first + self.columns]
            width = min(self.columns, self.padded_filters - first)
            panel = packed[:, first * depth : (first + width) * depth].reshape(matrices, depth, width)
            panel[..., : source.shape[1]] = source.swapaxes(1, 2)
        return packed

    def pack_bias(self, bias: Tensor | None, groups: int = 1) -> Constant:
        """[groups][padded filters]."""
        if bias is None or bias.constant is None:
            return Constant.of(np.zeros((groups, self.padded_filters), np.float32))
        padding = ((0, 0), (0, self.padded_filters - self.filters))
        return bias.constant.derive(
            ("bias", groups, padding), lambda values: np.pad(values.reshape(groups, -1), padding)
        )
