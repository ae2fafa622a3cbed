"""Lowers the operators that only move values, to views and strided copies."""

from __future__ import annotations

import math

import numpy as np

from tercel.backends.cpu_acc.strided import Stride, add_copy, dense_strides
from tercel.backends.cpu_acc.workload import Workload
from tercel.graph.constant import Constant
from tercel.graph.ops.layout import paddings_of, permutation_of
from tercel.graph.ops.resize import nearest_indices
from tercel.plan.memory import Ref

_FILL_RUN = 1024  # elements


def _lower_reshape(work: Workload) -> None:
    work.plan.add_view(work.node, work.node.input())


def _lower_transpose(work: Workload) -> None:
    source, output = work.node.input(), work.node.output
    strides = dense_strides(source.shape)
    moved = [strides[axis] for axis in permutation_of(work.node)]
    axes = list(map(Stride, output.shape, moved, dense_strides(output.shape)))
    add_copy(work, work.plan.ref(source), work.plan.ref(output), axes, output.item_bytes)


def _lower_concatenation(work: Workload) -> None:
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


def _fill(work: Workload, target: Ref, outer: list[Stride], length: int, pattern: Ref) -> None:
    """Fills `length` elements for each index of the outer axes, from a pattern of _FILL_RUN elements."""
    item_bytes = work.node.output.item_bytes
    runs, rest = divmod(length, _FILL_RUN)
    whole = [*outer, Stride(runs, 0, _FILL_RUN), Stride(_FILL_RUN, 1, 1)]
    add_copy(work, pattern, target, whole, item_bytes, "fills")
    target = target.shifted((length - rest) * item_bytes)
    add_copy(work, pattern, target, [*outer, Stride(rest, 1, 1)], item_bytes, "fills")


def _lower_pad(work: Workload) -> None:
    source, output = work.node.input(), work.node.output
    pattern = work.plan.weights(Constant.of(np.zeros(_FILL_RUN, output.dtype)))
    strides, target = dense_strides(output.shape), work.plan.ref(output)
    outer: list[Stride] = []
    for length, stride, (before, after) in zip(source.shape, strides, paddings_of(work.node), strict=True):
        _fill(work, target, outer, before * stride, pattern)
        target = target.shifted(before * stride * output.item_bytes)
        _fill(work, target.shifted(length * stride * output.item_bytes), outer, after * stride, pattern)
        outer.append(Stride(length, 0, stride))
    axes = list(map(Stride, source.shape, dense_strides(source.shape), strides))
    add_copy(work, work.plan.ref(source), target, axes, output.item_bytes)


def _lower_resize_nearest(work: Workload) -> None:
    source, output, attrs = work.node.input(), work.node.output, work.node.attrs
    axes = list(map(Stride, output.shape, dense_strides(source.shape), dense_strides(output.shape)))
    for axis in (1, 2):
        indices = nearest_indices(
            source.shape[axis], output.shape[axis], attrs["align_corners"], attrs["half_pixel_centers"]
        )
        axes[axis] = axes[axis]._replace(indices=indices)
    add_copy(work, work.plan.ref(source), work.plan.ref(output), axes, output.item_bytes)


LOWERINGS = {
    "CONCATENATION": _lower_concatenation,
    "PAD": _lower_pad,
    "RESHAPE": _lower_reshape,
    "RESIZE_NEAREST_NEIGHBOR": _lower_resize_nearest,
    "TRANSPOSE": _lower_transpose,
}
