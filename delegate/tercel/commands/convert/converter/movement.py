"""Operators that move elements, or only look at shapes."""

import dataclasses
import itertools
import math

import numpy as np
import onnx

from tercel.commands.convert.converter.builder import (
    NHWC,
    Builder,
    Value,
    limit_rank,
    permuted,
)
from tercel.commands.convert.converter.registry import ANY, NUMBERS, Call, converts
from tercel.commands.convert.converter.sizes import Size, Unsupported, is_dynamic, larger, smaller
from tercel.graph.ir import Shape


@converts("Identity", types=ANY)
def _identity(builder: Builder, call: Call) -> Value:
    return call.x


@converts("Dropout")
def _dropout(builder: Builder, call: Call) -> Value:
    if call.setting(2, "training_mode") and call.setting(1, "ratio", 0.5):
        raise Unsupported("training_mode=1")
    return call.x


@converts("Shape", "Size", types=ANY)
def _shape(builder: Builder, call: Call) -> Value:
    sizes = [dataclasses.replace(size, is_length=True) if isinstance(size, Size) else size for size in call.x.shape]
    chosen = sizes[call.attrs.get("start") : call.attrs.get("end")]
    return builder.of_sizes(chosen if call.op == "Shape" else math.prod(call.x.shape), "int64")


def reshaped(call: Call) -> Shape:
    """The result's shape, for the operators that change nothing else."""
    old = call.x.shape
    if call.op == "Flatten":
        axis = call.attrs.get("axis", 1)
        return math.prod(old[:axis]), math.prod(old[axis:])
    if call.op == "Reshape":
        sizes = call.setting(1, "a shape")
        sizes = [old[axis] if n == 0 and not call.attrs.get("allowzero") else n for axis, n in enumerate(sizes)]
        return tuple(math.prod(old) // math.prod(n for n in sizes if n != -1) if size == -1 else size for size in sizes)
    axes = call.setting(1, "axes")
    if call.op == "Unsqueeze":
        axes, rest = np.ravel(axes), iter(old)
        rank = len(old) + len(axes)
        return tuple(1 if axis in axes % rank else next(rest) for axis in range(rank))
    if axes is None and is_dynamic(old):
        raise Unsupported("no axes, and a dynamic size")
    dropped = {axis for axis, size in enumerate(old) if size == 1} if axes is None else np.ravel(axes) % len(old)
    return tuple(size for axis, size in enumerate(old) if axis not in dropped)


@converts("Flatten", "Reshape", "Squeeze", "Unsqueeze", types=ANY)
def _reshape(builder: Builder, call: Call) -> Value:
    return builder.reshape(call.x, reshaped(call))


@converts("Transpose", types=ANY)
def _transpose(builder: Builder, call: Call) -> Value:
    return call.x.transposed(call.attrs.get("perm", range(call.x.rank)[::-1]))


@converts("Expand", types=ANY)
def _expand(builder: Builder, call: Call) -> Value:
    return builder.expand(call.x, call.setting(1, "a shape"))


@converts("ConstantOfShape", types=ANY)
def _fill(builder: Builder, call: Call) -> Value:
    value = onnx.numpy_helper.to_array(call.attrs["value"]) if "value" in call.attrs else np.float32(0)
    return builder.expand(Value.of(value.reshape(())), call.setting(0, "a shape"))


@converts("Range", types=NUMBERS)
def _range(builder: Builder, call: Call) -> Value:
    start, limit, step = (np.ravel(np.array(call.setting(n, "bounds"), object))[0] for n in range(3))
    if any(not isinstance(each, Size) and each % 1 for each in (start, limit, step)):
        raise Unsupported("a fraction beside a dynamic size")
    start, limit, step = (each if isinstance(each, Size) else int(each) for each in (start, limit, step))
    distance, stride = (limit - start, step) if step > 0 else (start - limit, -step)
    numbers = builder.add("RANGE", [start, limit, step], [larger((distance + stride - 1) // stride, 0)])
    return builder.cast(Value(numbers, (0,)), call.dtypes[0])


@converts("Tile", types=ANY)
def _tile(builder: Builder, call: Call) -> Value:
    repeats = permuted(call.setting(1, "repeats"), call.x.order)
    shape = [size * count for size, count in zip(call.x.tensor.shape, repeats, strict=True)]
    return Value(builder.add("TILE", [call.x.tensor, repeats], shape), call.x.order)


@converts("DepthToSpace", "SpaceToDepth", types=ANY[:-1], mode=("DCR", "CRD"))
def _blocks(builder: Builder, call: Call) -> Value:
    x, side = call.x, call.attrs["blocksize"]
    batch, channels, height, width = x.shape
    is_reordered = call.attrs.get("mode") == "CRD"  # TFLite has the place in the block before the channel
    if call.op == "SpaceToDepth":
        op, shape = "SPACE_TO_DEPTH", (batch, height // side, width // side, channels * side**2)
    else:
        op, shape = "DEPTH_TO_SPACE", (batch, height * side, width * side, channels // side**2)
        x = builder.gather(x, 1, np.arange(channels).reshape(-1, side**2).T.ravel()) if is_reordered else x
    y = Value(builder.add(op, [builder.stored(x, NHWC)], shape, block_size=side), NHWC)
    if call.op == "SpaceToDepth" and is_reordered:
        return builder.gather(y, 1, np.arange(shape[-1]).reshape(side**2, -1).T.ravel())
    return y


@converts("Concat", types=ANY)
def _concatenate(builder: Builder, call: Call) -> Value:
    return builder.concatenate([part for part in call.inputs if part and 0 not in part.shape], call.attrs["axis"])


@converts("Split", types=ANY)
def _split(builder: Builder, call: Call) -> list[Value]:
    axis = call.attrs.get("axis", 0)
    size, count = call.x.shape[axis], len(call.dtypes)
    if parts := call.setting(1, "split"):
        bounds = [0, *itertools.accumulate(parts)]
    else:
        bounds = [*(smaller(number * ((size + count - 1) // count), size) for number in range(count)), size]
    return [builder.slice(call.x, {axis: slice(*pair)}) for pair in itertools.pairwise(bounds)]


def slices_of(call: Call) -> dict[int, slice]:
    starts, ends = call.setting(1, "starts"), call.setting(2, "ends")
    axes, steps = call.setting(3, "axes", range(len(starts))), call.setting(4, "steps", [1] * len(starts))
    # Going backwards from before the start, ONNX takes the first element and Python none.
    starts = [
        n if step > 0 else larger(n, -call.x.shape[axis]) for n, axis, step in zip(starts, axes, steps, strict=True)
    ]
    return dict(zip(axes, map(slice, starts, ends, steps), strict=True))


@converts("Slice", types=ANY)
def _slice(builder: Builder, call: Call) -> Value:
    return builder.slice(call.x, slices_of(call))


@converts("Pad", types=ANY[:-1], mode=("constant", "reflect", "edge", "wrap"))
def _pad(builder: Builder, call: Call) -> Value:
    x, pads, mode = call.x, call.setting(1, "pads"), call.attrs.get("mode", "constant")
    axes = call.setting(3, "axes", range(x.rank))
    amounts = [(0, 0)] * x.rank
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        start, end = larger(-before, 0), x.shape[axis] + smaller(after, 0)
        x = builder.slice(x, {axis: slice(start, None if end == x.shape[axis] else end)})
        amounts[axis] = (larger(before, 0), larger(after, 0))
    if mode == "constant":
        return builder.pad(x, amounts, np.ravel(call.setting(2, "constant_value", 0))[0])
    pairs = list(zip(amounts, x.shape, strict=True))
    if mode == "reflect" and all(is_dynamic([size, *amount]) or max(amount) < size for amount, size in pairs):
        limit_rank(x.rank)
        shape = permuted([size + sum(amount) for amount, size in pairs], x.order)
        return Value(builder.add("MIRROR_PAD", [x.tensor, permuted(amounts, x.order)], shape, mode="REFLECT"), x.order)
    for axis, amount in enumerate(amounts):
        if amount != (0, 0):
            x = builder.gather(x, axis, np.pad(np.arange(int(x.shape[axis])), tuple(map(int, amount)), mode))
    return x
