"""Uses that a 1x1 convolution treats all pixels alike, to do the work before it on fewer values."""

from __future__ import annotations

import dataclasses

from tercel.base.symbols import hint, surely_same
from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Tensor
from tercel.ops.arithmetic import is_dynamic_range
from tercel.ops.operator import Trait, ops_with

_ACTIVATION = "fused_activation_function"
# With fewer, the convolution costs less than a pass over its output.
_LEAST_CHANNELS = 16


def _is_pointwise(node: Node) -> bool:
    source, weights = node.input(), node.input(1)
    is_plain = weights.shape[1:] == (1, 1, source.channels) and source.shape[:-1] == node.output.shape[:-1]
    is_plain &= node.attrs["stride_h"] == node.attrs["stride_w"] == 1 and not is_dynamic_range(node)
    return is_plain and node.output.size > 0 and all(tensor.constant for tensor in node.reads()[1:])


def convolve_before_resizing(editor: Editor) -> None:
    """A bilinear blend commutes with the sums and the bias, but neither with an activation nor with rounding."""
    for node in editor.nodes("CONV_2D"):
        resize = editor.private_producer(node.input(), *ops_with(Trait.RESIZE))
        if resize is None or not _is_pointwise(node):
            continue
        small, blends = resize.input(), resize.op == "RESIZE_BILINEAR"
        if small.channels < _LEAST_CHANNELS or not 0 < 2 * hint(small.size) <= hint(resize.output.size):
            continue
        if small.quantization != resize.output.quantization or (blends and small.dtype != "float32"):
            continue
        between = node.output.like((*small.shape[:-1], node.output.channels))
        first = node.changed(inputs=[small, *node.inputs[1:]], outputs=[between], attrs=dict(node.attrs))
        second = resize.changed(inputs=[between, *resize.inputs[1:]], outputs=node.outputs, attrs=dict(resize.attrs))
        if blends:
            first.attrs[_ACTIVATION], second.attrs[_ACTIVATION] = "NONE", node.attrs[_ACTIVATION]
        editor.replace([resize, node], [first, second])


def _pixel_behind(editor: Editor, tensor: Tensor) -> Node | None:
    """The resize that makes the tensor, if it only repeats one pixel."""
    resize = editor.private_producer(tensor, *ops_with(Trait.RESIZE))
    return resize if resize and surely_same(resize.input().shape[1:3], (1, 1)) else None


def _for_channels(weights: Tensor, ranges: list[range]) -> Tensor:
    assert weights.constant
    channels = [channel for each in ranges for channel in each]
    constant = weights.constant.derive(("input channels", ranges), lambda values: values[..., channels])
    return dataclasses.replace(weights, shape=(*weights.shape[:-1], len(channels)), constant=constant, encoding="")


def convolve_repeated_pixel_once(editor: Editor) -> None:
    """DeepLab's head spreads an image's mean over all pixels, and joins it to others. Its share is a kind of bias."""
    for node in editor.nodes("CONV_2D"):
        join = editor.private_producer(node.input(), "CONCATENATION")
        if join is None or not _is_pointwise(node) or any(tensor.dtype != "float32" for tensor in node.reads()):
            continue
        parts = join.reads()
        if len(parts) < 2 or join.attrs["axis"] % 4 != 3 or join.attrs[_ACTIVATION] != "NONE":
            continue
        resize = next(filter(None, (_pixel_behind(editor, part) for part in parts)), None)
        if resize is None or not _LEAST_CHANNELS <= resize.output.channels < node.input().channels:
            continue
        position = parts.index(resize.output)
        start = int(sum(part.channels for part in parts[:position]))
        end, weights = start + int(parts.pop(position).channels), node.input(1)
        others = _for_channels(weights, [range(start), range(end, weights.channels)])
        rest = parts[0] if len(parts) == 1 else node.input().like((*node.input().shape[:-1], others.channels))
        joined = [] if len(parts) == 1 else [join.changed(inputs=[*parts], outputs=[rest])]
        pixel, plain = resize.input(), node.attrs | {_ACTIVATION: "NONE"}
        share, sums = node.output.like((*pixel.shape[:-1], node.output.channels)), node.output.like(node.output.shape)
        once = [pixel, _for_channels(weights, [range(start, end)]), node.optional(2)]
        layers = [
            node.changed(inputs=once, outputs=[share], attrs=plain),
            node.changed(inputs=[rest, others, None], outputs=[sums], attrs=dict(plain)),
            Node("ADD", [sums, share], node.outputs, {_ACTIVATION: node.attrs[_ACTIVATION]}),
        ]
        editor.replace([resize, join, node], [*joined, *layers])


LATE_RESIZING = convolve_before_resizing, convolve_repeated_pixel_once
