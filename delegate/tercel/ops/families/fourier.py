"""The Fourier transform, and the parts of complex numbers."""

from __future__ import annotations

import numpy as np

from tercel.base.errors import ShapeError
from tercel.graph.constant import Array
from tercel.graph.ir import Node, Shape
from tercel.ops.conditions import if_constant
from tercel.ops.forms import COMPLEX, FLOAT, typed
from tercel.ops.operator import Definition, Operator, Trait, define
from tercel.ops.shapes import integers, same_shape

COMPLEX_PARTS = ("REAL", "IMAG", "COMPLEX_ABS")


def _are_powers_of_two(lengths: Array) -> bool:
    return lengths.shape == (2,) and all(length > 0 and length.bit_count() == 1 for length in lengths.tolist())


def fft_lengths(node: Node) -> tuple[int, int]:
    """The height and the width to which an RFFT2D crops or pads each matrix."""
    lengths = node.input(1).value
    if not _are_powers_of_two(lengths):
        raise ShapeError(f"the fft_length {integers(node, 1)} must be two powers of two")
    return int(lengths[0]), int(lengths[1])


def _transformed_shape(node: Node) -> list[Shape]:
    shape, (height, width) = node.input().shape, fft_lengths(node)
    if len(shape) < 2:
        raise ShapeError(f"the input must have at least 2 dimensions, but its shape is {list(shape)}")
    return [(*shape[:-2], height, width // 2 + 1)]


def _transform(node: Node, x: Array, _lengths: Array) -> Array:
    height, width = fft_lengths(node)
    cropped = x[..., :height, :width]
    padded = np.zeros((*x.shape[:-2], height, width))
    padded[tuple(map(slice, cropped.shape))] = cropped
    bins = np.fft.rfft2(padded)
    bins.imag[..., :: max(height // 2, 1), :: max(width // 2, 1)] = -0.0  # TFLite's sign, which decides their phase
    return bins


def _part(name: str, definition: Definition) -> Operator:
    return Operator(name, same_shape, definition, typed("T -> float32", COMPLEX), traits=Trait.POINTWISE)


# With a width of 1, TFLite's result is no Fourier transform.
_PROPER_LENGTHS = if_constant(
    "an fft_length of two powers of two, with a width of at least 2",
    1,
    lambda lengths: _are_powers_of_two(lengths) and lengths[1] > 1,
)

define(
    Operator(
        "RFFT2D",
        _transformed_shape,
        _transform,
        typed("T, int32 -> complex64", FLOAT),
        conditions=(_PROPER_LENGTHS,),
        shape_inputs=(1,),
    ),
    _part("REAL", lambda node, z: z.real),
    _part("IMAG", lambda node, z: z.imag),
    _part("COMPLEX_ABS", lambda node, z: np.hypot(z.real, z.imag)),
)
