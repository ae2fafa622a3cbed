"""Recognizes a GATHER that cuts a signal into evenly spaced frames, as tf.signal.frame writes it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tercel.base.symbols import surely_equal, surely_same
from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Tensor
from tercel.ops.families.gathers import gather_axes
from tercel.ops.families.slices import parts_of
from tercel.ops.shapes import Indices

_MOST_INDEX_DEPTH = 6  # operators between a RANGE and the indices


class Framing(NamedTuple):
    """Where the frames of a signal lie, in samples."""

    start: int
    clip_frames: int
    clip_stride: int
    hop: int
    width: int


class _Grid(NamedTuple):
    """A matrix of evenly spaced integers. A vector counts as one row."""

    start: int
    row_step: int
    column_step: int


def _matrix_shape(tensor: Tensor) -> tuple[int, ...]:
    return (1, 1, *tensor.shape)[-2:]


def _constant_grid(tensor: Tensor) -> _Grid | None:
    values = tensor.value.reshape(_matrix_shape(tensor)).astype(np.int64, copy=False)
    start = int(values[0, 0])
    steps = [int(line[1]) - start if len(line) > 1 else 0 for line in (values[:, 0], values[0])]
    is_even = all((np.diff(values, axis=axis) == step).all() for axis, step in enumerate(steps))
    return _Grid(start, *steps) if is_even else None


def _broadcast_grid(editor: Editor, tensor: Tensor, result: Tensor, depth: int) -> _Grid | None:
    grid = _grid_of(editor, tensor, depth)
    rows, columns = map(surely_equal, _matrix_shape(tensor), _matrix_shape(result))
    return grid and _Grid(grid.start, grid.row_step * rows, grid.column_step * columns)


def _grid_of(editor: Editor, tensor: Tensor, depth: int = 0) -> _Grid | None:
    """If the signal's length may change, the indices are computed from a RANGE."""
    if len(tensor.shape) > 2 or tensor.quantization or depth > _MOST_INDEX_DEPTH:
        return None
    if tensor.constant:
        return _constant_grid(tensor)
    node = editor.producer(tensor)
    if node is None or node.attrs.get("fused_activation_function", "NONE") != "NONE":
        return None
    if node.op == "RANGE":
        return _Grid(node.input(0).numbers[0], 0, node.input(2).numbers[0])
    if node.op == "RESHAPE" and len(node.input().shape) == 1 and (grid := _grid_of(editor, node.input(), depth + 1)):
        rows, columns = _matrix_shape(tensor)
        if surely_equal(columns, 1):
            return _Grid(grid.start, grid.column_step, 0)
        return grid if surely_equal(rows, 1) else _Grid(grid.start, grid.column_step * columns, grid.column_step)
    if node.op in ("ADD", "MUL"):
        a, b = (_broadcast_grid(editor, each, tensor, depth + 1) for each in node.reads())
        if a and b and node.op == "ADD":
            return _Grid(*(x + y for x, y in zip(a, b, strict=True)))
        for grid, factor in ((a, b), (b, a)):
            if grid and factor and surely_same(factor[1:], (0, 0)):
                return _Grid(*(number * factor.start for number in grid))
    return None


def _before_slice(editor: Editor, signal: Tensor, framing: Framing) -> tuple[list[Node], Framing]:
    """Reads past the slice that drops the samples which fill no frame."""
    reshape = editor.private_producer(signal, "RESHAPE")
    cut = editor.private_producer(reshape.input() if reshape else signal, "SLICE", "STRIDED_SLICE")
    if cut is None or not cut.input().shape:
        return [], framing
    *clips, samples = parts_of(cut)[0]
    keeps_clips = all(map(surely_same, clips, map(Indices.all, cut.input().shape)))
    if not keeps_clips or not surely_same((samples.step, samples.length), (1, framing.clip_stride)):
        return [], framing
    moved = framing._replace(start=framing.start + samples.start, clip_stride=cut.input().channels)
    return [cut, reshape] if reshape else [cut], moved


def find_framing(editor: Editor, frames: Tensor) -> tuple[list[Node], Framing] | None:
    """The nodes that make the frames, of which the first reads the signal, and where the frames lie in that."""
    reshape = editor.private_producer(frames, "RESHAPE")
    gather = editor.private_producer(reshape.input() if reshape else frames, "GATHER")
    if gather is None or len(gather.input(1).shape) != 2:
        return None
    (signal, indices), (shared, axis) = gather.reads(), gather_axes(gather)
    (count, pieces), piece = indices.shape, math.prod(signal.shape[axis + 1 :])
    grid = None if shared or not surely_equal(pieces * piece, frames.channels) else _grid_of(editor, indices)
    if grid is None or not (surely_equal(pieces, 1) or surely_equal(grid.column_step, 1)):
        return None
    if grid.start < 0 or grid.row_step < 0 or grid.start + (count - 1) * grid.row_step + pieces > signal.shape[axis]:
        return None  # the GATHER reports an index that is out of range
    framing = Framing(grid.start * piece, count, signal.shape[axis] * piece, grid.row_step * piece, frames.channels)
    before, framing = _before_slice(editor, signal, framing)
    return [*before, gather, *([reshape] if reshape else [])], framing
