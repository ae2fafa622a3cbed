"""The multipliers and bounds of an integer LSTM. They are worked out in float32 wherever TFLite does so."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tercel.backends.fixed_point import Multiplier
from tercel.graph.ir import INTERMEDIATES, Node, Tensor
from tercel.graph.ops.recurrent import Cell, Gate

GATE_INTEGER_BITS = 3
_GATE_FRACTION_BITS = 15 - GATE_INTEGER_BITS
HIDDEN = 4  # among the intermediates, after one for each gate


class GateScales(NamedTuple):
    input: Multiplier
    recurrent: Multiplier
    peephole: Multiplier
    norm: Multiplier
    least_variance: int  # stands in for a variance that rounds to zero


class CellScales(NamedTuple):
    gates: tuple[GateScales, ...]
    cell_integer_bits: int
    cell_bounds: tuple[int, int]
    hidden: Multiplier
    hidden_offset: int  # the zero point with which the hidden value is stored
    projection: Multiplier
    projection_bounds: tuple[int, int]

    @property
    def news_shift(self) -> int:
        """Takes the product of two gates to the cell's scale."""
        return 15 + self.cell_integer_bits


def _scale(tensor: Tensor) -> np.float32:
    return np.float32(tensor.affine.scale)


def _gate_scales(node: Node, cell: Cell, gate: Gate, cell_exponent: int) -> GateScales:
    scale = _scale(node.attrs[INTERMEDIATES][gate.number]) if gate.norm else np.float32(2.0**-_GATE_FRACTION_BITS)
    peephole = gate.peephole.affine.scale * 2.0**cell_exponent / float(scale) if gate.peephole else 0.0
    norm_scale = _scale(gate.norm) if gate.norm else np.float32(0)
    norm = Multiplier.of(norm_scale)
    return GateScales(
        Multiplier.of(_scale(gate.input_weights) * _scale(node.input()) / scale),
        Multiplier.of(_scale(gate.recurrent_weights) * _scale(cell.output_state) / scale),
        Multiplier.of(peephole),
        Multiplier(norm.fraction, norm.exponent + _GATE_FRACTION_BITS),
        max(1, int(np.float32(10000) * norm_scale)),
    )


def _clip_bounds(clip: float, tensor: Tensor) -> tuple[int, int]:
    """TFLite clips the stored values, whatever their zero point, and a limit under one step is none."""
    most = (1 << 8 * tensor.item_bytes - 1) - 1
    limit = int(np.float32(min(clip / tensor.affine.scale, most)))
    return (-limit, limit) if limit > 0 else (-most - 1, most)


def cell_scales(node: Node, cell: Cell) -> CellScales:
    hidden = node.attrs[INTERMEDIATES][HIDDEN]
    cell_exponent = round(math.log2(cell.cell_state.affine.scale))
    projection = _scale(cell.projection) * _scale(hidden) / _scale(cell.output_state) if cell.projection else 0.0
    return CellScales(
        tuple(_gate_scales(node, cell, gate, cell_exponent) for gate in cell.gates),
        15 + cell_exponent,
        _clip_bounds(node.attrs["cell_clip"], cell.cell_state),
        Multiplier.of(2.0**-30 / hidden.affine.scale),
        # Before a projection TFLite negates the zero point, which decides where the value saturates.
        -hidden.affine.zero_point if cell.projection else hidden.affine.zero_point,
        Multiplier.of(projection),
        _clip_bounds(node.attrs["proj_clip"], node.output),
    )
