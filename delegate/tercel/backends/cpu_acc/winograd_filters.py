"""Transforms filters for Winograd convolution, and packs them."""

from __future__ import annotations

import math

import numpy as np

from tercel.backends.cpu_acc.panels import Panels
from tercel.graph.constant import Array, Constant

_PIECE_VALUES = 512  # a product this small keeps BLAS from waking its threads, which then spin


def transformed_filters(filters: Constant, transform: Array, divisor: int, panels: Panels) -> Constant:
    """From [filters, height, width, channels] to [panel][position][depth][columns] items.

    The transform is [positions, taps] in whole numbers, as float32. Only float filters are divided by the divisor.
    """
    key = "winograd", transform.shape, transform.tobytes(), divisor, *panels.layout
    return filters.derive(key, lambda values: _pack(values, transform, divisor, panels))


def _pack(filters: Array, transform: Array, divisor: int, panels: Panels) -> Array:
    positions, taps = transform.shape
    rows, channels = filters.reshape(1, panels.filters, -1), filters.shape[-1]
    is_float = filters.dtype == np.float32
    transform = transform / np.float32(divisor) if is_float else transform
    direct = (panels.pack(rows) if is_float else panels.pack(rows, channels, 2, 2))[0]
    values = direct.size // (taps * panels.padded_filters)  # for one filter at one tap
    packed = np.empty(panels.padded_filters * values * positions, filters.dtype)
    for first in range(0, panels.filters, panels.columns):
        begin, end = first * values, (first + panels.columns) * values
        # Floats hold the integer results exactly, and multiply much faster.
        panel = direct[begin * taps : end * taps].astype(np.float32, copy=False)
        piece = math.gcd(panel.size // taps, _PIECE_VALUES)
        target = packed[begin * positions : end * positions].reshape(positions, -1, piece).swapaxes(0, 1)
        np.matmul(transform, panel.reshape(taps, -1, piece).swapaxes(0, 1), out=target, casting="unsafe")
    return packed
