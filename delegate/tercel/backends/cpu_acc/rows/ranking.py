"""Lowers the operators that rank values, to top_k.cc and detection.cc in native/kernels/rows."""

from __future__ import annotations

import math

from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up
from tercel.ops.families.detection import detection_options
from tercel.plan.builder import Word
from tercel.plan.kernels import real

_CYCLES_FOR_A_RESULT = 40


def lower_top_k(work: CpuWork) -> None:
    source, (values, indices) = work.node.input(), work.node.outputs
    kernel, rows, k = f"top_k_{source.dtype}", math.prod(source.shape[:-1]), values.channels
    task_rows = divide_up(rows, work.tasks_for(source.size + values.size * _CYCLES_FOR_A_RESULT))
    args: dict[str, Word] = {
        "in": work.plan.ref(source),
        "values": work.plan.ref(values),
        "indices": work.plan.ref(indices),
        "rows": rows,
        "length": source.channels,
        "k": k,
        "index_bytes": indices.item_bytes,
        "task_rows": task_rows,
    }
    key_bytes = 16 if source.dtype == "int64" else 8
    scratch_bytes = 4 * (2 * k + work.isa.kernels[kernel].tile_columns) * key_bytes
    work.step(kernel, divide_up(rows, task_rows), args, scratch_bytes=scratch_bytes)


def lower_detection(work: CpuWork) -> None:
    node, options = work.node, detection_options(work.node)
    _, boxes, encoding_length = node.input().shape
    args: dict[str, Word] = {
        "boxes": boxes,
        "encoding_length": encoding_length,
        "score_length": node.input(1).channels,
        "classes": options.num_classes,
        "rows": options.rows,
        "is_regular": int(options.use_regular_nms),
        "max_detections": options.max_detections,
        "classes_per_detection": options.max_classes_per_detection,
        "detections_per_class": options.detections_per_class,
        "score_threshold": real(options.nms_score_threshold),
        "iou_threshold": real(options.nms_iou_threshold),
        **{f"{axis}_scale": real(getattr(options, f"{axis}_scale")) for axis in "yxhw"},
    }
    for name, tensor in zip(("encoding", "score", "anchor"), node.reads(), strict=True):
        args[f"{name}s"] = work.plan.ref(tensor)
        if tensor.dtype != "float32":
            args |= {f"{name}_step": real(tensor.affine.scale), f"{name}_zero": tensor.affine.zero_point}
    for name, tensor in zip(("boxes", "classes", "scores", "count"), node.outputs, strict=True):
        args[f"out_{name}"] = work.plan.ref(tensor)
    remark = "regular NMS" if options.use_regular_nms else "fast NMS"
    work.step("detect_boxes", 1, args, remark, scratch_bytes=48 * boxes + 4 * options.num_classes)
