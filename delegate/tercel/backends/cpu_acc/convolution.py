"""Chooses the algorithm for each convolution."""

from __future__ import annotations

import dataclasses

from tercel.backends.arithmetic import weight_values
from tercel.backends.cpu_acc.depthwise import add_depthwise, sums_exactly
from tercel.backends.cpu_acc.gemm import Matrix, Product, add_product
from tercel.backends.cpu_acc.panels import Panels
from tercel.backends.cpu_acc.sweep import Sweep
from tercel.backends.cpu_acc.winograd import add_winograd, choose_tiling
from tercel.backends.cpu_acc.workload import Workload


def _with_other_filter_layout(work: Workload) -> Workload:
    """Swaps [filters, height, width, 1] with [1, height, width, filters]."""
    node, weights = work.node, work.node.input(1)
    assert weights.constant is not None
    first, height, width, last = weights.shape
    constant = weights.constant.derive("swap filter axes", lambda values: values.swapaxes(0, 3))
    moved = dataclasses.replace(weights, shape=(last, height, width, first), constant=constant)
    return dataclasses.replace(work, node=node.changed(inputs=[node.input(), moved, node.optional(2)]))


def add_direct(
    work: Workload, sweep: Sweep, channels: int, groups: int, in_stride: int, ranges: tuple[int, int], remark: str
) -> None:
    """A convolution or fully connected layer whose weights are [filters, taps..., channels of a group]."""
    filters = work.node.output.channels // groups
    weights = weight_values(work.node.input(1)).derive(("groups", groups), lambda w: w.reshape(groups, filters, -1))
    image_items, image_pixels = sweep.y.length * sweep.x.length * in_stride, sweep.y.output * sweep.x.output
    matrices = [
        Matrix(image * image_items + group * channels, group, image * image_pixels, group)
        for image in range(sweep.batch)
        for group in range(groups)
    ]
    source = work.plan.ref(work.node.input())
    add_product(work, Product(sweep, source, channels, in_stride, filters, weights, matrices, ranges), remark)


def _lower_dense(work: Workload, sweep: Sweep) -> None:
    source, channels = work.node.input(), work.node.input(1).channels
    groups = source.channels // channels
    remark = sweep.describe() + (f" g{groups}" if groups > 1 else "")
    if work.is_link:
        return add_direct(work, sweep, channels, groups, source.pixel_stride, (0, 0), remark)
    if groups == 1:
        panels = Panels.of(work.node.output.channels, work.isa)
        if tiling := choose_tiling(work, sweep, panels):
            return add_winograd(work, sweep, tiling, panels)
    if all(axis.size == axis.stride == 1 and axis.length == axis.output for axis in (sweep.y, sweep.x)):
        sweep = Sweep.of_rows(sweep.pixels)
    elif sweep.y.is_trivial:
        sweep = sweep.turned()  # tasks are bands of rows
    ranges = source.shape[0], source.size // source.shape[0]
    add_direct(work, sweep, channels, groups, source.pixel_stride, ranges, remark)


def _lower_convolution(work: Workload) -> None:
    node = work.node
    channels = node.input().channels
    is_depthwise = node.input(1).channels == 1 < channels and node.output.channels < channels * work.isa.lanes
    if is_depthwise and sums_exactly(node, filter_axis=0):
        add_depthwise(_with_other_filter_layout(work), Sweep.of(node))
    else:
        _lower_dense(work, Sweep.of(node))


def _lower_depthwise(work: Workload) -> None:
    node = work.node
    if node.input().channels == 1 < node.output.channels or not sums_exactly(node, filter_axis=3):
        _lower_dense(_with_other_filter_layout(work), Sweep.of(node))
    else:
        add_depthwise(work, Sweep.of(node))


def is_one_banded_step(work: Workload) -> bool:
    """Whether the convolution becomes a single step whose task is a band of rows of one image."""
    node = work.node
    channels, filters = node.input().channels, node.output.channels
    if node.op == "DEPTHWISE_CONV_2D":
        return channels == filters and sums_exactly(node, filter_axis=3)
    return node.input(1).channels == channels and not choose_tiling(work, Sweep.of(node), Panels.of(filters, work.isa))


LOWERINGS = {"CONV_2D": _lower_convolution, "DEPTHWISE_CONV_2D": _lower_depthwise}
