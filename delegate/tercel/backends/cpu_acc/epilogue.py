"""Writes a node's epilogue as the structs of native/kernels/epilogue.h and stage.h."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tercel.backends.cpu_acc.kernels import real
from tercel.backends.cpu_acc.workload import Workload
from tercel.graph.epilogue import Stage
from tercel.graph.ir import Tensor
from tercel.passes.elementwise import operand_strides
from tercel.plan.builder import Word
from tercel.plan.memory import Ref


def describe(stages: Sequence[Stage]) -> str:
    names: dict[tuple[float, ...], str] = {(0.0, np.inf): "relu", (0.0, 6.0): "relu6"}
    return " ".join(names.get(stage.numbers, "clamp") if stage.kind == "clamp" else stage.kind for stage in stages)


def stage_words(work: Workload, stage: Stage, dtype: str, strides: tuple[int, int] | None = None) -> list[Word]:
    """`strides` are the operand's, if they are not those along the output's pixels and channels."""
    kernel = work.isa.kernels[f"{stage.kind}_{dtype}"]
    values: dict[str, Word] = dict(zip(("first", "second"), map(real, stage.numbers), strict=False))
    values["function"] = kernel.id.number
    if stage.operand is not None:
        strides = strides or operand_strides(stage.operand, work.node.output)
        assert strides is not None
        values["operand"] = work.plan.ref(stage.operand)
        values["operand_row_stride"], values["operand_column_stride"] = strides
    return kernel.words(values)


def _slope(work: Workload, slope: Tensor) -> Ref:
    channels, lanes = work.node.output.channels, work.isa.lanes
    assert slope.constant is not None
    padded = slope.constant.derive(
        ("slope", channels, lanes), lambda values: np.pad(np.broadcast_to(values.ravel(), channels), (0, lanes))
    )
    return work.plan.weights(padded)


def _take_float_head(work: Workload, stages: list[Stage]) -> dict[str, Word]:
    """Takes from the front of `stages` what the kernel can do in registers."""
    values: dict[str, Word] = {}
    operand = stages[0].operand if stages else None
    if operand and (
        stages[0].kind == "add_to_first_channels" or (stages[0].kind == "add" and operand.size == work.node.output.size)
    ):
        stages.pop(0)
        values |= {
            "residual": work.plan.ref(operand),
            "residual_stride": operand.pixel_stride,
            "residual_channels": operand.channels,
        }
    operand = stages[0].operand if stages else None
    if operand and stages[0].kind == "prelu" and operand.constant and operand.size == operand.channels:
        stages.pop(0)
        values["slope"] = _slope(work, operand)
    if stages and stages[0].kind == "clamp":
        low, high = stages.pop(0).numbers
        values |= {"clamps": 1, "low": real(low), "high": real(high)}
    return values


def epilogue_table(work: Workload) -> Ref:
    output, stages = work.node.output, list(work.node.epilogue)
    values = _take_float_head(work, stages)
    values |= {
        "out": work.plan.ref(output),
        "out_stride": output.pixel_stride,
        "stages": work.plan.table([word for stage in stages for word in stage_words(work, stage, output.dtype)]),
        "stage_count": len(stages),
    }
    return work.table("epilogue", [values])
