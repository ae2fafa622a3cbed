"""Lowers the operators that only move values, to views and strided copies."""

from __future__ import annotations

import math

import numpy as np

from tercel.backends.cpu_acc.strided import Stride, add_copy, add_fill, dense_strides
from tercel.backends.cpu_acc.workload import Workload
from tercel.graph.ops.layout import paddings_of, permutation_of, stacking_axis


def _lower_reshape(work: Workload) -> None:
    work.plan.add_view(work.node, work.node.input())


def _lower_transpose(work: Workload) -> None:
    source, output = work.node.input(), work.node.output
    strides = dense_strides(source.shape)
    moved = [strides[axis] for axis in permutation_of(work.node)]
    axes = list(map(Stride, output.shape, moved, dense_strides(output.shape)))
    add_copy(work, work.plan.ref(source), work.plan.ref(output), axes, output.item_bytes)


def _lower_join(work: Workload) -> None:
    node, output = work.node, work.node.output
    outer = math.prod(output.shape[: node.attrs["axis"]])
    offset = 0
    work.plan.skip(node, "its inputs are written in place")
    for tensor in node.reads():
        run = tensor.size // outer
        if tensor.within is None:
            axes = [Stride(outer, run, output.size // outer), Stride(run, 1, 1)]
            target = work.plan.ref(output).shifted(offset * output.item_bytes)
            add_copy(work, work.plan.ref(tensor), target, axes, output.item_bytes)
        offset += run


def _add_parts(work: Workload, axis: int) -> None:
    """Cuts the node's largest input along the axis into its outputs."""
    source = work.node.input()
    outer, offset = math.prod(source.shape[:axis]), 0
    for tensor in work.node.outputs:
        run = tensor.size // outer
        if outer == 1:
            work.plan.add_view(work.node, source, offset * source.item_bytes, tensor)
        else:
            axes = [Stride(outer, source.size // outer, run), Stride(run, 1, 1)]
            start = work.plan.ref(source).shifted(offset * source.item_bytes)
            add_copy(work, start, work.plan.ref(tensor), axes, source.item_bytes)
        offset += run


def _lower_unpack(work: Workload) -> None:
    _add_parts(work, stacking_axis(work.node))


def _lower_pad(work: Workload) -> None:
    source, output = work.node.input(), work.node.output
    zero = np.dtype(output.dtype).type(output.quantization.zero_point if output.quantization else 0)
    strides, target = dense_strides(output.shape), work.plan.ref(output)
    outer: list[Stride] = []
    for length, stride, (before, after) in zip(source.shape, strides, paddings_of(work.node), strict=True):
        add_fill(work, target, outer, before * stride, zero)
        target = target.shifted(before * stride * output.item_bytes)
        add_fill(work, target.shifted(length * stride * output.item_bytes), outer, after * stride, zero)
        outer.append(Stride(length, 0, stride))
    axes = list(map(Stride, source.shape, dense_strides(source.shape), strides))
    add_copy(work, work.plan.ref(source), target, axes, output.item_bytes)


LOWERINGS = {
    "CONCATENATION": _lower_join,
    "PACK": _lower_join,
    "PAD": _lower_pad,
    "RESHAPE": _lower_reshape,
    "TRANSPOSE": _lower_transpose,
    "UNPACK": _lower_unpack,
}
