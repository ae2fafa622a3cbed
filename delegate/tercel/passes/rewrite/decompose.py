"""Expresses rarer windowed operators through 2D convolutions and poolings, which are the ones that are tuned."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from tercel.base.symbols import larger
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array
from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Quantization, Tensor
from tercel.ops.families.transposed import MEDIAPIPE_TRANSPOSED, as_convolution, as_transposed, cropping_of, strides_of
from tercel.ops.families.volumes import POOLINGS_3D, volume_window

# With fewer filters than this, the phases of a transposed convolution share one product even if taps are wasted.
_FEW_FILTERS = 16


def decompose_l2_pooling(editor: Editor) -> None:
    for node in editor.nodes("L2_POOL_2D"):
        squares, means = node.input().like(node.input().shape), node.output.like(node.output.shape)
        activation = {"fused_activation_function": node.attrs["fused_activation_function"]}
        average = Node("AVERAGE_POOL_2D", [squares], [means], node.attrs | {"fused_activation_function": "NONE"})
        parts = [Node("SQUARE", node.inputs, [squares]), average, Node("SQRT", [means], node.outputs, activation)]
        editor.replace([node], parts)


def _pooling(
    op: str, source: Tensor, target: Tensor, size: tuple[int, ...], stride: tuple[int, ...], padding: object
) -> Node:
    attrs = {"filter_height": size[0], "filter_width": size[1], "stride_h": stride[0], "stride_w": stride[1]}
    return Node(op, [source], [target], attrs | {"explicit_padding": padding})


def decompose_3d_pooling(editor: Editor) -> None:
    """Pools each plane, and then along the depth."""
    for node in editor.nodes(*POOLINGS_3D):
        source, window, op = node.input(), volume_window(node), POOLINGS_3D[node.op]
        batch, depth, height, width, channels = source.shape
        out_depth, out_height, out_width = window.output
        padding = tuple(zip(window.before, window.after, strict=True))
        planes = source.like((batch * depth, height, width, channels))
        pooled = source.like((batch * depth, out_height, out_width, channels))
        columns = source.like((batch, depth, 1, out_height * out_width * channels))
        result = source.like((batch, out_depth, 1, columns.channels))
        parts = [
            Node("RESHAPE", [source], [planes]),
            _pooling(op, planes, pooled, window.size[1:], window.stride[1:], padding[1:]),
            Node("RESHAPE", [pooled], [columns]),
            _pooling(op, columns, result, (window.size[0], 1), (window.stride[0], 1), (padding[0], (0, 0))),
            Node("RESHAPE", [result], node.outputs),
        ]
        editor.replace([node], parts)


def pad_3d_convolutions(editor: Editor) -> None:
    """Leaves each CONV_3D with VALID padding."""
    for node in editor.nodes("CONV_3D"):
        source, window = node.input(), volume_window(node)
        if any(window.before + window.after):
            amounts = np.array([(0, 0), *zip(window.before, window.after, strict=True), (0, 0)], np.int32)
            padded = source.like(tuple((source.shape + amounts.sum(1)).tolist()))
            valid = node.changed(inputs=[padded, *node.inputs[1:]], attrs=node.attrs | {"padding": "VALID"})
            editor.replace([node], [Node("PAD", [source, Tensor.of(amounts)], [padded]), valid])


class _Phases(NamedTuple):
    """Along one axis: the outputs whose position in the full result leaves one of these remainders by the stride."""

    remainders: tuple[int, ...]
    stride: int
    taps: int  # of the ordinary convolution that computes them
    after: int  # its padding; before, it has one less than its taps
    length: int  # of its output


def _phases(remainders: tuple[int, ...], length: int, size: int, stride: int, full_length: int) -> _Phases:
    taps = max(-((remainders[0] - size) // stride), 1)
    needed = larger(-((remainders[0] - full_length) // stride), larger(length, 1))
    return _Phases(remainders, stride, taps, needed - length, needed)


def _phase_weights(weights: Tensor, rows: _Phases, columns: _Phases) -> Tensor:
    """[phase and filter, taps, taps, channels], with the taps reversed."""
    filters, height, width, channels = weights.shape
    affine, count = weights.quantization, len(rows.remainders) * len(columns.remainders)
    zero = affine.zero_point if affine else 0
    geometry = [(axis.remainders, axis.stride, axis.taps) for axis in (rows, columns)]

    def select(values: Array) -> Array:
        extra = [
            (0, max(stride * (taps + 1) - size, 0))
            for (_, stride, taps), size in zip(geometry, (height, width), strict=True)
        ]
        padded = np.pad(values, [(0, 0), *extra, (0, 0)], constant_values=zero)
        ys, xs = ([remainder + stride * np.arange(taps)[::-1] for remainder in each] for each, stride, taps in geometry)
        return np.concatenate([padded[:, y][:, :, x] for y in ys for x in xs])

    if affine and not affine.per_tensor:
        affine = Quantization(affine.scales * count, affine.zero_points * count)
    assert weights.constant is not None
    constant = weights.constant.derive(("phases", geometry, zero), select)
    return Tensor(weights.name, weights.dtype, (count * filters, rows.taps, columns.taps, channels), affine, constant)


def _phase_convolution(node: Node, rows: _Phases, columns: _Phases) -> Node:
    layer, count = as_convolution(node), len(rows.remainders) * len(columns.remainders)
    weights, bias = _phase_weights(layer.input(1), rows, columns), layer.optional(2)
    if bias and bias.constant:
        tiled = bias.constant.derive(("tiled", count), lambda values: np.tile(values.ravel(), count))
        bias = dataclasses.replace(bias, shape=(bias.size * count,), constant=tiled)
    output = node.output.like((node.output.shape[0], rows.length, columns.length, weights.shape[0]))
    padding = tuple((axis.taps - 1, axis.after) for axis in (rows, columns))
    return layer.changed(
        inputs=[layer.input(), weights, bias], outputs=[output], attrs=layer.attrs | {"explicit_padding": padding}
    )


def decompose_transposed_convolutions(editor: Editor) -> None:
    """Each phase of the stride is an ordinary convolution with its share of the taps. INTERLEAVE puts them together."""
    for node in editor.nodes(MEDIAPIPE_TRANSPOSED):
        editor.replace([node], [as_transposed(node)])
    for node in editor.nodes("TRANSPOSE_CONV"):
        filters, *size, _ = node.input(1).shape
        cropping, strides = cropping_of(node), strides_of(node)
        groups = []
        for axis, stride in enumerate(strides):
            together = size[axis] % stride == 0 or filters < _FEW_FILTERS
            lengths = node.input(2).shape[axis + 1], size[axis], stride, node.output.shape[axis + 1] + cropping[axis]
            sets = [tuple(range(stride))] if together else [(remainder,) for remainder in range(stride)]
            groups.append([_phases(remainders, *lengths) for remainders in sets])
        pairs = list(itertools.product(*groups))
        layers = [_phase_convolution(node, rows, columns) for rows, columns in pairs]
        attrs = {"strides": strides, "cropping": cropping, "phases": [(y.remainders, x.remainders) for y, x in pairs]}
        editor.replace([node], [*layers, Node("INTERLEAVE", [layer.output for layer in layers], node.outputs, attrs)])


def decompose_complex_casts(editor: Editor) -> None:
    """A cast from complex numbers takes their real parts, and any type reaches or leaves them by way of float32."""
    for node in editor.nodes("CAST"):
        source, output = node.input(), node.output
        first = "REAL" if source.dtype == "complex64" else "CAST"
        if first == "REAL" and output.dtype == "float32":
            editor.replace([node], [Node(first, [source], [output])])
        elif "complex64" in (source.dtype, output.dtype) and source.dtype != "float32":
            real = source.like(source.shape, "float32")
            editor.replace([node], [Node(first, [source], [real]), Node("CAST", [real], [output])])
