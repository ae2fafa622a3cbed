"""Convolutions and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tercel.base.rounding import divide_up
from tercel.commands.convert.converter.builder import (
    NHWC,
    Builder,
    Value,
    permuted,
)
from tercel.commands.convert.converter.registry import Call, converts
from tercel.commands.convert.converter.sizes import Unsupported, is_dynamic, larger, smaller
from tercel.graph.constant import Array

_NWHC = (0, 3, 2, 1)
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass
class _Axis:
    """How a window moves along the height or the width."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int
    is_automatic: bool = False  # its padding is SAME_UPPER, which is TFLite's SAME

    @property
    def extent(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        if self.is_automatic:
            return (self.size + self.stride - 1) // self.stride
        return (self.size + self.before + self.after - self.extent) // self.stride + 1

    @property
    def is_padded(self) -> bool:
        return (self.before, self.after) != (0, 0)

    def padding_for(self, outputs: int) -> int:
        return larger((outputs - 1) * self.stride + self.extent - self.size, 0)

    @property
    def is_same(self) -> bool:
        """Whether TFLite's SAME padding puts the windows in the same places."""
        if self.is_automatic:
            return True
        return self.outputs == divide_up(self.size, self.stride) and self.before == self.padding_for(self.outputs) // 2

    def share(self, padding: int, auto_pad: str) -> None:
        self.before = padding // 2 if auto_pad == "SAME_UPPER" else padding - padding // 2
        self.after = padding - self.before


def _axes(call: Call, windows: Sequence[int]) -> list[_Axis]:
    """The height and the width. A 1-D operator gets a height of 1."""
    count = call.x.rank - 2
    if count not in (1, 2):
        raise Unsupported(f"{count} spatial dimensions")
    pads = call.attrs.get("pads", [0] * 2 * count)
    strides, dilations = (call.attrs.get(name, [1] * count) for name in ("strides", "dilations"))
    columns = zip(call.x.shape[2:], windows, strides, dilations, pads[:count], pads[count:], strict=True)
    axes = [_Axis(*column) for column in columns]
    if (auto_pad := call.attrs.get("auto_pad", "")).startswith("SAME"):
        for axis in axes:
            axis.share(axis.padding_for(divide_up(axis.size, axis.stride)), auto_pad)
            axis.is_automatic = auto_pad == "SAME_UPPER"
    return [_Axis(1, 1, 1, 1, 0, 0), *axes][-2:]


def _image(builder: Builder, x: Value) -> Value:
    if x.rank == 3:
        x = builder.reshape(x, (*x.shape[:2], 1, x.shape[2]))
    return Value(builder.stored(x, NHWC), NHWC)


def _restored(builder: Builder, call: Call, y: Value) -> Value:
    return builder.reshape(y, (*y.shape[:2], y.shape[3])) if call.x.rank == 3 else y


def _padded(builder: Builder, x: Value, axes: list[_Axis], fill: float = 0, same: bool = True) -> tuple[Value, str]:
    """The input of a layer, and the layer's `padding`."""
    if same and any(axis.is_padded for axis in axes) and all(axis.is_same for axis in axes):
        return x, "SAME"
    return builder.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)], fill), "VALID"


def _without_pad(builder: Builder, x: Value, axes: list[_Axis]) -> Value:
    """Moves a Pad of the height and the width into `axes`, where it may turn out to be SAME padding."""
    pad = builder.producers.get(x.tensor)
    if pad is None or pad.op != "PAD" or x.rank != 4 or not pad.input(1).constant:
        return x
    amounts = pad.input(1).value[[x.place(axis) for axis in range(4)]].tolist()
    if np.any(amounts[:2]):
        return x
    for axis, (before, after) in zip(axes, amounts[2:], strict=True):
        axis.is_automatic = False
        axis.size, axis.before, axis.after = axis.size - before - after, axis.before + before, axis.after + after
    return Value(pad.input(), x.order)


def _bias(call: Call, channels: int) -> Array:
    return np.zeros(channels, np.float32) if call.optional(2) is None else call.array(2, "a bias")


@converts("Conv", auto_pad=_AUTO_PADS)
def _convolution(builder: Builder, call: Call) -> Value:
    filters, groups = call.array(1, "weights"), call.attrs.get("group", 1)
    height, width = axes = _axes(call, filters.shape[2:])
    if filters.shape[1] * groups != call.x.shape[1]:
        raise Unsupported("weights that do not fit the input's channels")
    filters = filters.reshape(*filters.shape[:2], height.window, width.window)
    x = _without_pad(builder, call.x, axes)
    # A pointwise convolution does not mind if the width is stored before the height.
    is_swapped = x.order == _NWHC and all((a.window, a.stride, a.before, a.after) == (1, 1, 0, 0) for a in axes)
    order = _NWHC if is_swapped else NHWC
    x, padding = _padded(builder, x if is_swapped else _image(builder, x), axes)
    op, layout, attrs = "CONV_2D", NHWC, {}
    if groups > 1 and filters.shape[1] == 1:
        op, layout, attrs = "DEPTHWISE_CONV_2D", (1, 2, 3, 0), {"depth_multiplier": len(filters) // groups}
    attrs |= {"stride_h": height.stride, "stride_w": width.stride}
    attrs |= {"dilation_h_factor": height.dilation, "dilation_w_factor": width.dilation}
    inputs = [x.tensor, filters.transpose(layout), _bias(call, len(filters))]
    shape = permuted((x.shape[0], len(filters), height.outputs, width.outputs), order)
    return _restored(builder, call, Value(builder.add(op, inputs, shape, "", padding=padding, **attrs), order))


def _dense_filters(filters: Array, groups: int, axes: list[_Axis], extents: list[int]) -> Array:
    """TRANSPOSE_CONV has neither groups nor dilation, so zeros stand for them."""
    height, width = axes
    blocks = filters.reshape(groups, -1, filters.shape[1], height.window, width.window)
    dense = np.zeros((groups, blocks.shape[2], *extents, groups, blocks.shape[1]), np.float32)
    for group, block in enumerate(blocks):
        taps = dense[group, :, : height.extent : height.dilation, : width.extent : width.dilation, group]
        taps[...] = block.transpose(1, 2, 3, 0)
    return dense.reshape(-1, *extents, len(filters))


@converts("ConvTranspose", auto_pad=_AUTO_PADS)
def _transposed_convolution(builder: Builder, call: Call) -> Value:
    filters, auto_pad = call.array(1, "weights"), call.attrs.get("auto_pad", "NOTSET")
    axes, count = _axes(call, filters.shape[2:]), call.x.rank - 2
    extras = [0, *call.attrs.get("output_padding", [0] * count)][-2:]
    wanted = [1, *call.attrs["output_shape"][-count:]][-2:] if "output_shape" in call.attrs else None
    if wanted is None and auto_pad.startswith("SAME"):
        wanted = [axis.size * axis.stride for axis in axes]
    sizes = []
    for position, (axis, extra) in enumerate(zip(axes, extras, strict=True)):
        full = (axis.size - 1) * axis.stride + axis.extent + extra
        if wanted:
            axis.share(larger(full - wanted[position], 0), auto_pad)
        sizes.append(wanted[position] if wanted else full - axis.before - axis.after)
    pairs = list(zip(axes, sizes, strict=True))
    same = all(n == a.size * a.stride and 0 <= a.extent - a.stride - 2 * a.before <= 1 for a, n in pairs)
    # Otherwise the whole result is computed, with filters that are long enough to reach its end, and then cropped.
    extents = [a.extent if same else larger(a.extent, a.before + n - (a.size - 1) * a.stride) for a, n in pairs]
    computed = sizes if same else [(a.size - 1) * a.stride + n for a, n in zip(axes, extents, strict=True)]
    filters = _dense_filters(filters, call.attrs.get("group", 1), axes, extents)
    shape = (call.x.shape[0], *computed, len(filters))
    inputs = [shape, filters, _image(builder, call.x).tensor, _bias(call, len(filters))]
    attrs = {"padding": "SAME" if same else "VALID", "stride_h": axes[0].stride, "stride_w": axes[1].stride}
    y = Value(builder.add("TRANSPOSE_CONV", inputs, shape, "", **attrs), NHWC)
    if not same:
        y = builder.slice(y, {2 + position: slice(a.before, a.before + n) for position, (a, n) in enumerate(pairs)})
    return _restored(builder, call, y)


def _counts(axis: _Axis, low: int, high: int) -> Array:
    """How many positions from `low` to `high` each window covers."""
    starts = np.arange(axis.outputs) * axis.stride - axis.before
    return np.minimum(starts + axis.window, high) - np.maximum(starts, low)


@converts("MaxPool", "AveragePool", auto_pad=_AUTO_PADS, dilations=([1], [1, 1], [1, 1, 1]))
def _pool(builder: Builder, call: Call) -> Value:
    height, width = axes = _axes(call, call.attrs["kernel_shape"])
    counts_pad = call.attrs.get("count_include_pad", 0)
    counted = [(-axis.before, axis.size + axis.after) if counts_pad else (0, axis.size) for axis in axes]
    if call.attrs.get("ceil_mode") and call.attrs.get("auto_pad", "NOTSET") == "NOTSET":
        for axis in axes:
            outputs = divide_up(axis.size + axis.before + axis.after - axis.extent, axis.stride) + 1
            outputs = smaller(outputs, divide_up(axis.size + axis.before, axis.stride))  # none starts in the padding
            axis.after = larger(axis.padding_for(outputs) - axis.before, 0)
    correction = np.ones((1, 1))
    if call.op == "MaxPool":
        source = builder.producers.get(call.x.tensor)
        fill = 0 if source and source.op in ("RELU", "RELU6") else float(np.finfo(np.float32).min)
        x, padding = _padded(builder, _image(builder, call.x), axes, fill)
    elif is_dynamic([height.size, width.size]):
        x, padding = _padded(builder, _image(builder, call.x), axes, same=not counts_pad)
        is_cut = (call.attrs.get("ceil_mode") or not counts_pad) and (height.is_padded or width.is_padded)
        if is_cut and padding == "VALID":
            raise Unsupported("windows that reach past an image of a dynamic size")
    else:
        # TFLite's SAME leaves the padding out of the count, and a PAD puts all of it in.
        divisors = np.outer(_counts(height, *counted[0]), _counts(width, *counted[1]))
        inside = np.outer(_counts(height, 0, height.size), _counts(width, 0, width.size))
        x, padding = _padded(builder, _image(builder, call.x), axes, same=np.array_equal(divisors, inside))
        if padding == "VALID":
            correction = height.window * width.window / np.maximum(divisors, 1)
    y = builder.add(
        "MAX_POOL_2D" if call.op == "MaxPool" else "AVERAGE_POOL_2D",
        [x.tensor],
        (x.shape[0], height.outputs, width.outputs, x.shape[1]),
        padding=padding,
        stride_h=height.stride,
        stride_w=width.stride,
        filter_height=height.window,
        filter_width=width.window,
    )
    result = Value(y, NHWC) if (correction == 1).all() else builder.combine("MUL", Value(y, NHWC), correction)
    return _restored(builder, call, result)
