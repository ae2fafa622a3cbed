"""Chooses the algorithm for each convolution."""

from __future__ import annotations

from tercel.backends.cpu_acc.depthwise import add_depthwise
from tercel.backends.cpu_acc.gemm import Product, add_product
from tercel.backends.cpu_acc.panels import Panels
from tercel.backends.cpu_acc.sweep import Sweep
from tercel.backends.cpu_acc.winograd import add_winograd, choose_tiling
from tercel.backends.cpu_acc.workload import Workload
from tercel.graph.ir import Tensor
from tercel.plan.builder import Word


def _with_filters_moved(work: Workload, source_axis: int, target_axis: int) -> Workload:
    """The same convolution with its weights in the other operator's layout. Both axes but one have length 1."""
    node, weights = work.node, work.node.input(1)
    assert weights.constant is not None
    shape = list(weights.shape)
    shape[source_axis], shape[target_axis] = shape[target_axis], shape[source_axis]
    constant = weights.constant.derive("swap filter axes", lambda values: values.swapaxes(source_axis, target_axis))
    moved = Tensor(weights.name, weights.dtype, tuple(shape), weights.quantization, constant)
    return Workload(node.changed(inputs=[node.input(), moved, node.optional(2)]), work.plan, work.isa, work.options)


def add_direct(work: Workload, sweep: Sweep, channels: int, groups: int, in_stride: int, remark: str) -> None:
    """A convolution or fully connected layer whose weights are [filters, taps..., channels of a group]."""
    node, plan = work.node, work.plan
    panels = Panels.of(node.output.channels // groups, work.isa)
    depth = sweep.taps * channels
    weights = node.input(1).constant
    assert weights is not None
    packed = weights.derive(("gemm", groups, panels), lambda w: panels.pack(w.reshape(groups, panels.filters, depth)))
    matrices: list[dict[str, Word]] = [
        {
            "in_offset": image * sweep.y.length * sweep.x.length * in_stride + group * channels,
            "weights_offset": group * panels.padded_filters * depth * 4,
            "bias_offset": group * panels.padded_filters,
            "first_pixel": image * sweep.y.output * sweep.x.output,
            "first_column": group * panels.filters,
        }
        for image in range(sweep.batch)
        for group in range(groups)
    ]
    bias = plan.weights(panels.pack_bias(node.optional(2), groups))
    product = Product(sweep, plan.ref(node.input()), channels, in_stride, panels, plan.weights(packed), bias, matrices)
    add_product(work, product, remark)


def _lower_dense(work: Workload, sweep: Sweep) -> None:
    source, channels = work.node.input(), work.node.input(1).channels
    groups = source.channels // channels
    remark = sweep.describe() + (f" g{groups}" if groups > 1 else "")
    if groups == 1:
        panels = Panels.of(work.node.output.channels, work.isa)
        if tiling := choose_tiling(work, sweep, channels, panels):
            return add_winograd(work, sweep, tiling, panels)
    if all(axis.size == axis.stride == 1 and axis.length == axis.output for axis in (sweep.y, sweep.x)):
        sweep = Sweep.of_rows(sweep.pixels)
    elif sweep.y.is_trivial:
        sweep = sweep.turned()  # tasks are bands of rows
    add_direct(work, sweep, channels, groups, source.pixel_stride, remark)


def _lower_convolution(work: Workload) -> None:
    node = work.node
    if (
        node.input(1).channels == 1 < node.input().channels
        and node.output.channels < node.input().channels * work.isa.lanes
    ):
        add_depthwise(_with_filters_moved(work, 0, 3), Sweep.of(node))
    else:
        _lower_dense(work, Sweep.of(node))


def _lower_depthwise(work: Workload) -> None:
    node = work.node
    if node.input().channels == 1 < node.output.channels:
        _lower_dense(_with_filters_moved(work, 3, 0), Sweep.of(node))
    else:
        add_depthwise(work, Sweep.of(node))


LOWERINGS = {"CONV_2D": _lower_convolution, "DEPTHWISE_CONV_2D": _lower_depthwise}
