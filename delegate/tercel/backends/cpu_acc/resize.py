"""Lowers the two image resizes."""

from __future__ import annotations

from tercel.backends.cpu_acc.epilogue import stage_args
from tercel.backends.cpu_acc.strided import Stride, add_copy
from tercel.backends.cpu_acc.workload import Workload
from tercel.graph.ir import Tensor
from tercel.graph.ops.resize import bilinear_table, convention_of, nearest_indices
from tercel.graph.ops.shapes import dense_strides
from tercel.passes.elementwise import describe
from tercel.plan.builder import Word
from tercel.plan.memory import ALIGNMENT, divide_up, round_up


def _strides(image: Tensor) -> list[int]:
    return dense_strides((*image.shape[:-1], image.pixel_stride))


def _lower_nearest(work: Workload) -> None:
    source, output = work.node.input(), work.node.output
    axes = list(map(Stride, output.shape, _strides(source), _strides(output)))
    for axis in (1, 2):
        axes[axis] = axes[axis]._replace(indices=nearest_indices(*convention_of(work.node, axis)))
    add_copy(work, work.plan.ref(source), work.plan.ref(output), axes, output.item_bytes)


def _lower_bilinear(work: Workload) -> None:
    source, output = work.node.input(), work.node.output
    batch, out_height, out_width, channels = output.shape
    band_rows = min(out_height, divide_up(batch * out_height, work.tasks_for(output.size * 4 / work.isa.lanes)))
    bands = divide_up(out_height, band_rows)
    row_bytes = round_up(out_width * channels * 4, ALIGNMENT) + ALIGNMENT
    args: dict[str, Word] = {
        "in": work.plan.ref(source),
        "out": work.plan.ref(output),
        "rows": work.plan.array(bilinear_table(work.node, 1)),
        "columns": work.plan.array(bilinear_table(work.node, 2)),
        "height": source.shape[1],
        "width": source.shape[2],
        "channels": channels,
        "out_height": out_height,
        "out_width": out_width,
        "band_rows": band_rows,
        "bands": bands,
        "row_bytes": row_bytes,
        "in_stride": source.pixel_stride,
        "out_stride": output.pixel_stride,
        **stage_args(work, work.node.epilogue),
    }
    work.step(f"bilinear_{source.dtype}", batch * bands, args, describe(work.node), 2 * row_bytes)


LOWERINGS = {"RESIZE_BILINEAR": _lower_bilinear, "RESIZE_NEAREST_NEIGHBOR": _lower_nearest}
