"""Lowers FULLY_CONNECTED and BATCH_MATMUL."""

from __future__ import annotations

import math

import numpy as np

from tercel.backends.cpu_acc.convolution import add_direct
from tercel.backends.cpu_acc.gemm import Product, add_product
from tercel.backends.cpu_acc.panels import Panels
from tercel.backends.cpu_acc.strided import Stride, add_copy
from tercel.backends.cpu_acc.sweep import Sweep
from tercel.backends.cpu_acc.workload import Workload
from tercel.graph.ir import Shape, Tensor
from tercel.plan.builder import Word
from tercel.plan.memory import Ref


def _lower_fully_connected(work: Workload) -> None:
    units, depth = work.node.input(1).shape
    add_direct(work, Sweep.of_rows(work.node.output.size // units), depth, 1, depth, "")


def _rows_of(work: Workload, left: Tensor, transposed: bool) -> Ref:
    if not transposed:
        return work.plan.ref(left)
    *batch, depth, rows = left.shape
    target = work.plan.temporary(left.size_bytes)
    axes = [Stride(math.prod(batch), rows * depth, rows * depth), Stride(rows, 1, depth), Stride(depth, rows, 1)]
    add_copy(work, work.plan.ref(left), target, axes, left.item_bytes, "transposes the left side")
    return target


def _panels_of(work: Workload, right: Tensor, transposed: bool, panels: Panels, depth: int) -> Ref:
    """Packs the right side: at load if it is constant, else in a step of its own."""
    matrices, filters = math.prod(right.shape[:-2]), panels.filters
    if right.constant is not None:
        return work.plan.weights(
            right.constant.derive(
                ("matmul", transposed, panels),
                lambda w: panels.pack((w if transposed else w.swapaxes(-1, -2)).reshape(matrices, filters, depth)),
            )
        )
    # The columns that pad the last panel keep whatever the arena held. Their sums are never stored.
    packed = work.plan.temporary(matrices * panels.padded_filters * depth * 4)
    depth_stride, column_stride = (1, depth) if transposed else (filters, 1)
    whole, rest = divmod(filters, panels.columns)
    for first, count, columns in ((0, whole, panels.columns), (filters - rest, 1, rest)):
        width = min(panels.columns, panels.padded_filters - first)
        axes = [
            Stride(matrices, filters * depth, panels.padded_filters * depth),
            Stride(count, columns * column_stride, width * depth),
            Stride(depth, depth_stride, width),
            Stride(columns, column_stride, 1),
        ]
        source = work.plan.ref(right).shifted(first * column_stride * 4)
        add_copy(work, source, packed.shifted(first * depth * 4), axes, 4, "packs the right side")
    return packed


def _matrix_numbers(shape: Shape, batch: Shape) -> list[int]:
    """For each matrix of the result, the one of this side that it comes from."""
    return np.broadcast_to(np.arange(math.prod(shape[:-2])).reshape(shape[:-2]), batch).ravel().tolist()


def _lower_batch_matmul(work: Workload) -> None:
    node = work.node
    left, right = node.input(0), node.input(1)
    rows, filters = node.output.shape[-2:]
    batch = node.output.shape[:-2]
    depth = left.shape[-2 if node.attrs["adj_x"] else -1]
    panels = Panels.of(filters, work.isa)
    pairs = list(zip(_matrix_numbers(left.shape, batch), _matrix_numbers(right.shape, batch), strict=True))
    if math.prod(right.shape[:-2]) == 1:
        rows, pairs = rows * len(pairs), [(0, 0)]
    matrices: list[dict[str, Word]] = [
        {
            "in_offset": a * rows * depth,
            "weights_offset": b * panels.padded_filters * depth * 4,
            "first_pixel": i * rows,
        }
        for i, (a, b) in enumerate(pairs)
    ]
    source = _rows_of(work, left, node.attrs["adj_x"])
    weights = _panels_of(work, right, node.attrs["adj_y"], panels, depth)
    bias = work.plan.weights(panels.pack_bias(None))
    add_product(work, Product(Sweep.of_rows(rows), source, depth, depth, panels, weights, bias, matrices), "")


LOWERINGS = {"FULLY_CONNECTED": _lower_fully_connected, "BATCH_MATMUL": _lower_batch_matmul}
