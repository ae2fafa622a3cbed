"""The multipliers and bounds of an integer LSTM. They are worked out in float32 wherever TFLite does so."""

from __future__ import annotations

import functools
import math

import numpy as np

from tercel.base.tuples import NamedTuple
from tercel.graph.ir import INTERMEDIATES, Node, Tensor
from tercel.numerics.fixed_point import Multiplier
from tercel.ops.families.recurrent.cell import Cell, Gate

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


@functools.lru_cache(maxsize=1024)  # it would be a quarter of the time that lowering for a new shape takes
def _multipliers(
    inputs: tuple[float, float], recurrent: tuple[float, float], peephole: float, norm: float, gate: float
) -> GateScales:
    """From the scales of what is multiplied, and that of the gate."""

    def of_product(first: float, second: float) -> Multiplier:
        return Multiplier.of(np.float32(first) * np.float32(second) / np.float32(gate))

    fraction, exponent = Multiplier.of(norm)
    return GateScales(
        of_product(*inputs),
        of_product(*recurrent),
        Multiplier.of(peephole / gate),
        Multiplier(fraction, exponent + _GATE_FRACTION_BITS),
        max(1, int(np.float32(10000) * np.float32(norm))),
    )


def _gate_scales(node: Node, cell: Cell, gate: Gate, cell_exponent: int) -> GateScales:
    return _multipliers(
        (gate.input_weights.affine.scale, node.input().affine.scale),
        (gate.recurrent_weights.affine.scale, cell.output_state.affine.scale),
        gate.peephole.affine.scale * 2.0**cell_exponent if gate.peephole else 0.0,
        gate.norm.affine.scale if gate.norm else 0.0,
        node.attrs[INTERMEDIATES][gate.number].affine.scale if gate.norm else 2.0**-_GATE_FRACTION_BITS,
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
