"""Writes a node's epilogue as the structs of native/kernels/products/epilogue.h and stage.h."""

from __future__ import annotations

import numpy as np

from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.symbols import surely_equal, upper_bound
from tercel.graph.constant import Array, Constant
from tercel.graph.ir import Stage
from tercel.graph.types import STORED_RANGES
from tercel.numerics.schemes import Arithmetic
from tercel.ops.layers.weights import bias_values
from tercel.passes.fuse.elementwise import operand_strides
from tercel.plan.builder import Word
from tercel.plan.kernels import real
from tercel.plan.memory import NULL, Ref


def stage_words(work: CpuWork, stage: Stage, strides: tuple[int, int] | None = None) -> list[Word]:
    """`strides` are the operand's, if they are not those along the output's pixels and channels."""
    kernel = work.isa.kernels[f"{stage.kind}_{stage.dtype}"]
    values: dict[str, Word] = {"function": kernel.id.number}
    if stage.table:
        values["numbers"] = work.plan.array(np.frombuffer(stage.table, np.uint8))
    elif stage.numbers:
        values["numbers"] = work.plan.numbers(stage.numbers, "float64")
    if stage.operand is not None:
        strides = strides or operand_strides(stage.operand, work.node.output)
        assert strides is not None
        values["operand"] = work.plan.ref(stage.operand)
        values["operand_row_stride"], values["operand_column_stride"] = strides
    return kernel.words(values)


def stage_args(work: CpuWork, stages: list[Stage]) -> dict[str, Word]:
    words = [word for stage in stages for word in stage_words(work, stage)]
    return {"stages": work.plan.table(words), "stage_count": len(stages)}


def per_channel(work: CpuWork, values: Constant, dtype: str = "float32") -> Ref:
    """A float for each output channel, from as many values or from one, and two vectors of padding."""
    channels, lanes = upper_bound(work.node.output.channels), work.isa.lanes

    def spread(given: Array) -> Array:
        padded = np.zeros(channels + 2 * lanes, dtype)
        padded[:channels] = given.ravel()
        return padded

    return work.plan.weights(values.derive(("per channel", channels, lanes, dtype), spread))


def _take_float_head(work: CpuWork, stages: list[Stage]) -> dict[str, Word]:
    """Takes from the front of `stages` what the kernel can do in registers."""
    values: dict[str, Word] = {}
    operand = stages[0].operand if stages else None
    is_residual = operand and stages[0].kind == "add" and surely_equal(operand.size, work.node.output.size)
    if operand and (is_residual or stages[0].kind == "add_to_first_channels"):
        stages.pop(0)
        values |= {
            "residual": work.plan.ref(operand),
            "residual_stride": operand.pixel_stride,
            "residual_channels": operand.channels,
        }
    operand = stages[0].operand if stages else None
    if operand and stages[0].kind == "prelu" and operand.constant and operand.size == operand.channels:
        stages.pop(0)
        values["slope"] = per_channel(work, operand.constant)
    if stages and stages[0].kind == "clamp":
        low, high = stages.pop(0).numbers
        values |= {"clamps": 1, "low": real(low), "high": real(high)}
    return values


def only_saturates(work: CpuWork) -> bool:
    """Whether an int8 layer needs no clamp: its bounds are the type's, and its scaled sums fit 32 bits."""
    attrs = work.node.attrs
    return (
        work.isa.lanes >= 8 and attrs["bounds"] == STORED_RANGES["int8"] and bool(attrs["factors"].max(initial=0) < 1)
    )


def _requantization(work: CpuWork, has_offsets: bool) -> dict[str, Word]:
    attrs = work.node.attrs
    low, high = attrs["bounds"]
    scales, clamps = per_channel(work, Constant.of(attrs["factors"])), int(has_offsets or not only_saturates(work))
    return {"scales": scales, "zero_point": attrs["zero_point"], "clamps": clamps, "low": real(low), "high": real(high)}


def _int16_rescaling(work: CpuWork) -> dict[str, Word]:
    attrs, bias = work.node.attrs, bias_values(work.node)
    offsets = bias.derive("nudged", lambda values, nudges: values.ravel() + nudges, Constant.of(attrs["nudges"]))
    return {
        "scales": per_channel(work, Constant.of(attrs["factors"]), "float64"),
        "offsets": per_channel(work, offsets, "float64"),
        "low": real(attrs["bounds"][0]),
        "high": real(attrs["bounds"][1]),
    }


def _dequantization(work: CpuWork) -> dict[str, Word]:
    weights, offsets = work.node.input(1), per_channel(work, bias_values(work.node))
    scales = NULL if weights.block_size else per_channel(work, weights.affine.scale_constant)
    return {"scales": scales, "offsets": offsets}


def epilogue_table(work: CpuWork, arithmetic: Arithmetic, extra: dict[str, Word] | None = None) -> Ref:
    output, stages = work.node.output, list(work.node.epilogue)
    if work.node.input().dtype == "int16":
        values = _int16_rescaling(work)
    elif arithmetic == "int8":
        values = _requantization(work, "offsets" in (extra or {}))
    else:
        values = _take_float_head(work, stages)
    if arithmetic == "dynamic":
        values |= _dequantization(work)
    values |= {
        "out": work.plan.ref(output),
        "out_stride": output.pixel_stride,
        **stage_args(work, stages),
    }
    return work.table("epilogue", [values | (extra or {})])
