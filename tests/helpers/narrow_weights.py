"""Constants of 4 bits or in blocks, with their real values."""

import itertools
from typing import NamedTuple
from unittest import mock

import numpy as np

from helpers.running import noise
from tercel.backends.cpu_acc.products import narrow


class Format(NamedTuple):
    """`scales` is "tensor", "channel", or the size of a block."""

    dtype: str
    scales: str | int
    scale_type: str = "float16"  # of blocks
    zero_point: int = 0

    def __str__(self):
        return "-".join(map(str, self))

    def add_to(self, network, shape, axis=0, seed=0):
        """The tensor, and its real values."""
        values = np.maximum(noise(shape, seed, "int8"), -127) >> (4 if self.dtype == "int4" else 0)
        unit = 0.03 if self.dtype == "int4" else 0.002
        if isinstance(self.scales, int):
            scales = unit * (0.5 + np.abs(noise((*shape[:-1], shape[-1] // self.scales), seed)))
            scales = scales.astype(self.scale_type)
            real = values * scales.astype(float).repeat(self.scales, -1)
            return network.constant(values, dtype=self.dtype, block_scales=scales), real
        scales = np.float32(unit * np.linspace(1, 2, shape[axis] if self.scales == "channel" else 1))
        along_axis = [-1 if each == axis else 1 for each in range(len(shape))]
        real = (values - float(self.zero_point)) * scales.reshape(along_axis)
        return network.constant(
            values, (scales, self.zero_point, axis if scales.size > 1 else 0), dtype=self.dtype
        ), real


INT4 = (Format("int4", "tensor"), Format("int4", "channel"))
# XNNPACK runs the first alone. It and the second are stored in the older form.
BLOCKS = (
    Format("int4", 32),
    Format("int4", 16),
    Format("int4", 2, "float32"),
    Format("int8", 32),
    Format("int8", 3, "float32"),
)


def add_look_up(network, form, shape, indices, op="EMBEDDING_LOOKUP", dequantized=False):
    """The rows, and the real values of the whole table. Without a DEQUANTIZE, a GATHER gives stored values."""
    table, real = form.add_to(network, shape)
    table = network.op("DEQUANTIZE", table) if dequantized else table
    if op == "EMBEDDING_LOOKUP":
        return network.op(op, indices, table, dtype="float32"), real
    return network.op(op, table, indices, dtype="float32" if dequantized else "int8"), real


def always_narrow():
    """Small layers then run on the kernels of large ones."""
    return mock.patch.object(narrow, "_LEAST_NARROW_WEIGHTS", 1)


def add_narrow_products(network, filters, depth, formats=(*INT4, *BLOCKS[::3])):
    """They reach each kernel that unpacks weights or scales blocks, if the layers count as large."""
    for count, form in itertools.product((1, 13), (Format("int8", "tensor"), *formats)):
        weights, _ = form.add_to(network, (filters, depth))
        x, stored = network.input((count, depth)), network.input((count, depth), "int8", quantization=(0.02, -3))
        network.output(network.op("FULLY_CONNECTED", x, weights, noise((filters,))))
        network.output(network.op("FULLY_CONNECTED", x, network.op("DEQUANTIZE", weights), None))
        if form == Format("int8", "tensor"):
            network.output(network.op("BATCH_MATMUL", x, weights, adj_y=True))
        if not weights.block_size:
            network.output(network.op("FULLY_CONNECTED", stored, weights, None, quantization=(0.01 * depth**0.5, 5)))
    return network
