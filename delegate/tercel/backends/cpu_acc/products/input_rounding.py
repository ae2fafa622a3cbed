"""Quantizes the input of a dynamic-range layer as it runs."""

from __future__ import annotations

import numpy as np

from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up, round_up
from tercel.ops.layers.dynamic_range import is_left_to_builtin
from tercel.plan.builder import Word
from tercel.plan.memory import ALIGNMENT, NULL, Ref

# In place of a type: bytes, with the large values apart, as native/kernels/products/outliers.h says.
OUTLIERS = "outliers"


def bytes_with_outliers(columns: int) -> int:
    """Of a row whose values all are outliers. It is an odd number of cache lines, so that rows share no cache set."""
    return round_up(5 * round_up(columns, 8) + 8, 2 * ALIGNMENT) + ALIGNMENT


def quantize_rows(
    work: CpuWork, source: Ref, rows: int, columns: int, dtype: str, offset: int = 0
) -> tuple[Ref, dict[str, Word]]:
    """Rounds a dynamic-range layer's input, to float32 values, int16 steps, int8 values plus `offset`, or OUTLIERS.

    Also gives the members of the epilogue that say, for each output pixel, what the integers mean.
    """
    output = work.node.output
    pixels = 0 if dtype == "float32" else output.size // output.channels
    row_bytes = bytes_with_outliers(columns) if dtype == OUTLIERS else columns * np.dtype(dtype).itemsize
    # The last item of a row may reach past it, to meet weights of zero.
    rounded = work.plan.temporary(rows * row_bytes + ALIGNMENT)
    scales = work.plan.temporary(pixels * 4) if pixels else NULL
    zero_points = work.plan.temporary(pixels * 4) if dtype in ("int8", OUTLIERS) else NULL
    task_rows = divide_up(rows, work.tasks_for(rows * columns * 6 / work.isa.lanes))
    args: dict[str, Word] = {
        "in": source,
        "out": rounded,
        "scales": scales,
        "zero_points": zero_points,
        "offset": offset,
        "rows": rows,
        "columns": columns,
        "task_rows": task_rows,
        "scale_repeats": pixels // rows,
        "as_builtin": int(is_left_to_builtin(work.node)),
        "out_stride": row_bytes,
    }
    scratch_bytes = 2 * columns + ALIGNMENT if dtype == OUTLIERS else 0
    work.step(f"quantize_rows_{dtype}", divide_up(rows, task_rows), args, scratch_bytes=scratch_bytes)
    return rounded, {"pixel_scales": scales, "pixel_zero_points": zero_points}
