"""Packs weights into the panels that native/kernels/panel.h multiplies."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tercel.backends.cpu_acc.kernels import InstructionSet
from tercel.backends.cpu_acc.workload import divide_up, even_size
from tercel.graph.constant import Array, Constant
from tercel.plan.memory import round_up


@dataclass(frozen=True)
class Panels:
    """A matrix's columns, cut into panels. The last may be narrower, but is still whole vectors wide."""

    filters: int
    columns: int  # of one panel
    padded_filters: int

    @classmethod
    def of(cls, filters: int, isa: InstructionSet, kernel: str = "gemm_float32") -> Panels:
        most_vectors = isa.kernels[kernel].tile_columns // isa.lanes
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

    def pack_filters(self, filters: Constant, run_length: int, item_bytes: int) -> Constant:
        """From [filter sets, filters, depth]. Integers go in pairs, which do not straddle the runs of the input."""
        odd_run = run_length if run_length % 2 else 0

        def pack(values: Array) -> Array:
            if values.dtype == np.float32:
                return self.pack(values)
            return self.pack(as_pairs(values.astype(f"i{item_bytes // 2}", copy=False), odd_run))

        return filters.derive(("panels", self.padded_filters, self.columns, odd_run, item_bytes), pack)

    def pack_bias(self, bias: Constant) -> Constant:
        """[groups][padded filters]."""
        padding = ((0, 0), (0, self.padded_filters - self.filters))
        return bias.derive(
            ("bias", self.filters, self.padded_filters),
            lambda values: np.pad(values.reshape(-1, self.filters), padding),
        )


def as_pairs(values: Array, odd_run: int) -> Array:
    """Views neighbours along the last axis as one wider integer, with a zero after each run of odd length."""
    if odd_run:
        runs = np.pad(values.reshape(-1, odd_run), ((0, 0), (0, 1)))
        values = runs.reshape(*values.shape[:-1], -1)
    return np.ascontiguousarray(values).view(f"i{2 * values.itemsize}")
