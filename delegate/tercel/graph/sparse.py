"""Expands a tensor that is stored in TFLite's sparse format."""

from __future__ import annotations

import math

import numpy as np

from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array, Constant
from tercel.graph.ir import Shape


class Level(NamedTuple):
    """A compressed axis: entry i of the level above holds `indices[segments[i] : segments[i + 1]]`."""

    segments: Array
    indices: Array


class Sparsity(NamedTuple):
    """The values are stored as a tree with one level for each axis, and one more for each axis cut into blocks."""

    order: tuple[int, ...]  # the axis of each level; rank + i stands for the inside of the blocks of block_map[i]
    block_map: tuple[int, ...]
    levels: tuple[int | Level, ...]  # a number is the length of an axis that is stored in full

    def signature(self) -> object:
        """Its `repr` tells any two sparsities apart."""
        levels = [
            level if isinstance(level, int) else [Constant.of(part).key for part in level] for level in self.levels
        ]
        return self.order, self.block_map, levels

    def _strides(self, shape: Shape) -> list[int]:
        """How far one step along each axis of `order` moves in the dense tensor."""
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        for block, axis in enumerate(self.block_map):
            block_size = self.levels[self.order.index(len(shape) + block)]
            if not isinstance(block_size, int):
                raise ValueError("the blocks of a sparse tensor are not dense")
            strides.append(strides[axis])
            strides[axis] *= block_size
        return strides

    def densify(self, values: Array, shape: Shape) -> Array:
        strides = self._strides(shape)
        offsets = np.zeros(1, np.intp)  # in the dense tensor, of each entry of the level reached so far
        for axis, level in zip(self.order, self.levels, strict=True):
            if isinstance(level, int):
                offsets = (offsets[:, None] + np.arange(level) * strides[axis]).ravel()
            else:
                segments = level.segments[: len(offsets) + 1]
                indices = level.indices[segments[0] : segments[-1]].astype(np.intp)
                offsets = np.repeat(offsets, np.diff(segments)) + indices * strides[axis]
        dense = np.zeros(math.prod(shape), values.dtype)
        dense[offsets] = values[: len(offsets)]
        return dense.reshape(shape)
