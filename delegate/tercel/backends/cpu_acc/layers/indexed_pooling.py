"""Lowers MediaPipe's pooling with indices, and its inverse, to native/kernels/layers/indexed_pooling.cc."""

from __future__ import annotations

from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up
from tercel.graph.ir import Tensor
from tercel.ops.families.indexed_pooling import tiling_of
from tercel.plan.builder import Word


def _add_step(work: CpuWork, kernel: str, image: Tensor, values: Tensor, indices: Tensor) -> None:
    tiling, (batch, height, width, channels) = tiling_of(work.node), values.shape
    top, left = tiling.margins(image.shape[1:3])
    task_rows = divide_up(batch * height, work.tasks_for(2 * image.size / work.isa.lanes))
    args: dict[str, Word] = {
        "image": work.plan.ref(image),
        "values": work.plan.ref(values),
        "indices": work.plan.ref(indices),
        "image_height": image.shape[1],
        "image_width": image.shape[2],
        "height": height,
        "width": width,
        "channels": channels,
        "size_y": tiling.height,
        "size_x": tiling.width,
        "top": top,
        "left": left,
        "rows": batch * height,
        "task_rows": task_rows,
    }
    work.step(kernel, divide_up(batch * height, task_rows), args, f"{tiling.height}x{tiling.width}")


def lower_pooling(work: CpuWork) -> None:
    _add_step(work, "max_pool_with_indices_float32", work.node.input(), *work.node.outputs)


def lower_unpooling(work: CpuWork) -> None:
    _add_step(work, "unpool_float32", work.node.output, *work.node.reads())
