"""Convolutions and poolings: operators that slide a window over an image."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from tercel.base.errors import ShapeError
from tercel.base.rounding import divide_up
from tercel.base.symbols import Symbol, hints, larger
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array
from tercel.graph.ir import Node, Shape
from tercel.numerics.matrix_product import multiply
from tercel.ops.conditions import CLAMPING_ACTIVATION, FUSED_ACTIVATION, attribute_in
from tercel.ops.forms import FLOAT, INT16, QUANTIZED, Condition, typed
from tercel.ops.layers.forms import BIAS_FITS_FILTERS, QUANTIZED_LAYER, add_bias, filter_multiply_adds, layer_forms
from tercel.ops.operator import Definition, Field, Operator, Trait, define
from tercel.ops.quantized.definitions import BLENDING
from tercel.ops.shapes import check_bias, shape_of_rank


class Window(NamedTuple):
    """Each member has an entry for each spatial axis, height before width."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    before: tuple[int, ...]  # padding
    after: tuple[int, ...]
    output: tuple[int, ...]

    def describe(self) -> str:
        """Of a window with two axes, such as "3x3 s2 p1"."""
        (height, width), (stride_y, stride_x), (dilation_y, dilation_x) = self.size, self.stride, self.dilation
        text = f"{height}x{width} s{stride_y}" + (f"x{stride_x}" if stride_x != stride_y else "")
        if padding := max(hints(self.before + self.after)):
            text += f" p{padding}"
        return text + (f" d{dilation_y}x{dilation_x}" if dilation_y * dilation_x > 1 else "")


def _slide(length: int, span: int, stride: int, padding: str | tuple[int, int], must_fit: bool) -> tuple[int, int, int]:
    """The padding before and after one axis, and the number of places where the window stops."""
    if padding == "SAME":
        output = divide_up(length, stride)
        total = span - 1 if stride == 1 else larger((output - 1) * stride + span - length, 0) if span > 1 else 0
        return total // 2, total - total // 2, output
    before, after = (0, 0) if isinstance(padding, str) else padding
    room = before + length + after + stride - span
    # TFLite's division rounds towards zero, so a window that is only a little too large gives an empty output.
    if must_fit and room <= -stride:
        raise ShapeError(f"a window of {span} does not fit in an input of {before + length + after}")
    return before, after, larger(room, 0) // stride


def window_over(
    image: Shape,
    size: Shape,
    stride: Shape,
    dilation: Shape,
    paddings: tuple[str | tuple[int, int], ...],
    must_fit: bool = True,
) -> Window:
    if min(*size, *stride, *dilation) < 1:
        raise ShapeError(
            f"the window {list(size)}, strides {list(stride)} and dilations {list(dilation)} must be positive"
        )
    axes = [
        _slide(length, (size[axis] - 1) * dilation[axis] + 1, stride[axis], paddings[axis], must_fit)
        for axis, length in enumerate(image)
    ]
    return Window(size, stride, dilation, *zip(*axes, strict=True))


_known_window = functools.lru_cache(maxsize=256)(window_over)  # the shape rule, the passes and the lowering each ask


def window_of(node: Node) -> Window:
    """A pass may set the attribute explicit_padding, ((top, bottom), (left, right)), which overrides padding."""
    attrs = node.attrs
    image = shape_of_rank(node, 0, 4, "input")[1:-1]
    if "filter_height" in attrs:
        size: tuple[int, ...] = (attrs["filter_height"], attrs["filter_width"])
        dilation = (1, 1)
    else:
        size = shape_of_rank(node, 1, 4, "filter")[1:-1]
        dilation = (attrs["dilation_h_factor"], attrs["dilation_w_factor"])
    stride = (attrs["stride_h"], attrs["stride_w"])
    paddings = attrs.get("explicit_padding") or (attrs["padding"],) * 2
    # LiteRT gives a pooling an empty output however large its window is.
    amounts = (amount for padding in paddings if not isinstance(padding, str) for amount in padding)
    find = window_over if any(isinstance(each, Symbol) for each in (*image, *size, *amounts)) else _known_window
    return find(image, size, stride, dilation, paddings, must_fit="filter_height" not in attrs)


def _convolution_shape(node: Node) -> list[Shape]:
    window = window_of(node)
    batch, *_, channels = node.input(0).shape
    filters, *_, depth = node.input(1).shape
    if depth == 0 or channels == 0 or channels % depth:
        raise ShapeError(f"the input's {channels} channels are not a multiple of the filter's {depth}")
    if filters % (channels // depth):
        raise ShapeError(f"{filters} filters cannot be shared among {channels // depth} groups")
    check_bias(node, filters)
    return [(batch, *window.output, filters)]


def _depthwise_shape(node: Node) -> list[Shape]:
    window = window_of(node)
    batch, *_, channels = node.input(0).shape
    leading, *_, filters = node.input(1).shape
    if leading != 1:
        raise ShapeError(f"the filter's first dimension must be 1, not {leading}")
    if channels == 0 or filters % channels:
        raise ShapeError(f"the filter's {filters} channels are not a multiple of the input's {channels}")
    check_bias(node, filters)
    return [(batch, *window.output, filters)]


def pooled_shapes(node: Node, window: Window) -> list[Shape]:
    batch, *_, channels = node.input().shape
    return [(batch, *window.output, channels)]


def _pooling_shape(node: Node) -> list[Shape]:
    return pooled_shapes(node, window_of(node))


STEPS = (
    Field("padding", "i", "SAME", ("UNKNOWN", "SAME", "VALID")),
    Field("stride_w", "i", 1),
    Field("stride_h", "i", 1),
)
DILATIONS = (Field("dilation_w_factor", "i", 1), Field("dilation_h_factor", "i", 1))
_POOLING = (*STEPS, Field("filter_width", "i", 1), Field("filter_height", "i", 1), FUSED_ACTIVATION)


def _taps(window: Window, image: Array) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...], Array]]:
    """For each tap: its place in the window, the outputs for which it lies in the image, and the pixels it reads."""
    for tap in np.ndindex(*window.size):
        outputs, pixels = [slice(None)], [slice(None)]
        for axis, stride in enumerate(window.stride):
            offset = tap[axis] * window.dilation[axis] - window.before[axis]
            first = max(0, -(offset // stride))
            end = min(window.output[axis], -((offset - image.shape[axis + 1]) // stride))
            if first >= end:
                break
            outputs.append(slice(first, end))
            pixels.append(slice(first * stride + offset, (end - 1) * stride + offset + 1, stride))
        else:
            yield tap, tuple(outputs), image[tuple(pixels)]


def convolution(window: Window, node: Node, image: Array, filters: Array, bias: Array | None = None) -> Array:
    depth = filters.shape[-1]
    groups = image.shape[-1] // depth
    weights = np.moveaxis(filters, 0, -2)
    sums = np.zeros(node.output.shape)
    for tap, outputs, pixels in _taps(window, image):
        by_group = pixels.reshape(-1, groups, depth).swapaxes(0, 1)
        products = multiply(by_group, weights[tap].reshape(groups, -1, depth).swapaxes(1, 2))
        sums[outputs] += products.swapaxes(0, 1).reshape(*pixels.shape[:-1], -1)
    return add_bias(sums, bias)


def _depthwise(window: Window, node: Node, image: Array, filters: Array, bias: Array | None = None) -> Array:
    repeated = image.astype(np.float64).repeat(filters.shape[-1] // image.shape[-1], -1)
    sums = np.zeros(node.output.shape)
    for tap, outputs, pixels in _taps(window, repeated):
        sums[outputs] += pixels * filters[0][tap]
    return add_bias(sums, bias)


def average_pool(window: Window, node: Node, image: Array) -> Array:
    sums, counts = np.zeros(node.output.shape), np.zeros(node.output.shape)
    for _, outputs, pixels in _taps(window, image):
        sums[outputs] += pixels
        counts[outputs] += 1
    return sums / counts


def max_pool(window: Window, node: Node, image: Array) -> Array:
    largest = np.full(node.output.shape, -np.inf, image.dtype)
    for _, outputs, pixels in _taps(window, image):
        largest[outputs] = np.fmax(largest[outputs], pixels)  # TFLite passes over NaN
    return largest


def _has_positive_window(node: Node) -> bool:
    return all(value > 0 for name, value in node.attrs.items() if name.startswith(("stride_", "dilation_", "filter_")))


_KNOWN_PADDING = attribute_in("SAME or VALID padding", "padding", "SAME", "VALID")
_POSITIVE_WINDOW = Condition("a positive window, strides and dilations", _has_positive_window)
_ONE_DEPTHWISE_FILTER = Condition(
    "a filter whose first dimension is 1",
    lambda node: node.input(1).constant is None or node.input(1).shape[:1] == (1,),
)
WINDOW_CONDITIONS = (CLAMPING_ACTIVATION, _KNOWN_PADDING, _POSITIVE_WINDOW)


def _on_image(definition: Definition) -> Definition:
    return lambda node, *inputs: definition(window_of(node), node, *inputs)


def _l2_pool(window: Window, node: Node, image: Array) -> Array:
    return np.sqrt(average_pool(window, node, np.square(image)))


def _convolving(
    name: str,
    infer: Callable[[Node], list[Shape]],
    definition: Definition,
    fields: tuple[Field, ...],
    version: int,
    axis: int,
    int16_bias: str,
    *conditions: Condition,
) -> Operator:
    traits, conditions = (
        Trait.PRODUCT | Trait.WEIGHTED | Trait.CONVOLUTION,
        (*WINDOW_CONDITIONS, BIAS_FITS_FILTERS, *conditions),
    )
    return Operator(
        name,
        infer,
        _on_image(definition),
        layer_forms(int16_bias=int16_bias, int4=("int8", "dynamic", "int16") if name == "CONV_2D" else ("int8",)),
        fields,
        version,
        traits,
        conditions,
        QUANTIZED_LAYER,
        filter_axis=lambda node: axis,
        multiply_adds=filter_multiply_adds,
    )


def _pooling(name: str, definition: Definition, version: int, traits: Trait, *types: tuple[str, ...]) -> Operator:
    forms = typed("T -> T", *types)
    return Operator(
        name, _pooling_shape, _on_image(definition), forms, _POOLING, version, traits, WINDOW_CONDITIONS, BLENDING
    )


_CONVOLUTION = (*STEPS, FUSED_ACTIVATION, *DILATIONS)
# TFLite ignores depth_multiplier and goes by the shapes, and so must every backend.
_DEPTHWISE = (*STEPS, Field("depth_multiplier", "i", 1), FUSED_ACTIVATION, *DILATIONS)

define(
    _convolving("CONV_2D", _convolution_shape, convolution, _CONVOLUTION, 8, 0, "int32|int64"),
    _convolving("DEPTHWISE_CONV_2D", _depthwise_shape, _depthwise, _DEPTHWISE, 7, 3, "int64", _ONE_DEPTHWISE_FILTER),
    _pooling("AVERAGE_POOL_2D", average_pool, 3, Trait.POOLING, FLOAT, QUANTIZED, INT16),
    _pooling("L2_POOL_2D", _l2_pool, 1, Trait.NONE, FLOAT),
    _pooling("MAX_POOL_2D", max_pool, 3, Trait.POOLING | Trait.PICKS, FLOAT, QUANTIZED, INT16),
)
