"""Rewrites uint8 operators as int8, so that a backend needs kernels for one of the two."""

from __future__ import annotations

import numpy as np

from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Quantization, Stage, Tensor
from tercel.ops.operator import Trait, has_trait

_OFFSET = 128


def _signed(tensor: Tensor) -> Tensor:
    """The same real values. A tensor without quantization gets one, so that zero still pads as zero."""
    affine = tensor.quantization or Quantization((1.0,), (0,))
    shifted = Quantization(affine.scales, tuple(point - _OFFSET for point in affine.zero_points), affine.axis)
    constant = tensor.constant and tensor.constant.derive_each(
        "signed", lambda values: values.view(np.int8) ^ np.int8(-_OFFSET)
    )
    return Tensor(tensor.name, "int8", tensor.shape, shifted, constant)


def _flip(source: Tensor, target: Tensor) -> Node:
    return Node("MAP", [source], [target], epilogue=[Stage("flip_sign", dtype=source.dtype)])


def _nodes_to_convert(editor: Editor) -> set[Node]:
    """An operator that only moves bytes takes its input as it comes."""
    nodes: set[Node] = set()
    for node in editor.nodes():
        sources = [tensor for tensor in node.reads() if tensor.dtype == "uint8"]
        if has_trait(node, Trait.MOVES):
            converts = any(editor.producer(tensor) in nodes for tensor in sources)
        else:
            has_unsigned = bool(sources) or any(tensor.dtype == "uint8" for tensor in node.outputs)
            converts = has_unsigned and node.op not in ("CAST", "MAP") and not has_trait(node, Trait.ON_STORED)
        if converts:
            nodes.add(node)
    return nodes


def convert_uint8_to_int8(editor: Editor) -> None:
    """Values are flipped where they enter and leave. A node that was uint8 is marked, as some round differently."""
    twins: dict[Tensor, Tensor] = {}
    chosen = _nodes_to_convert(editor)
    for node in filter(chosen.__contains__, editor.nodes()):
        unsigned = [tensor for tensor in (*node.reads(), *node.outputs) if tensor.dtype == "uint8"]
        before, after = [], []
        for tensor in unsigned:
            if tensor in twins:
                continue
            twins[tensor] = _signed(tensor)
            if tensor not in node.outputs:
                before += [] if tensor.constant else [_flip(tensor, twins[tensor])]
            elif editor.is_output(tensor) or not chosen.issuperset(editor.users(tensor)):
                after.append(_flip(twins[tensor], tensor))
        converted = node.changed(
            inputs=[tensor and twins.get(tensor, tensor) for tensor in node.inputs],
            outputs=[twins.get(tensor, tensor) for tensor in node.outputs],
            attrs=node.attrs | {"was_uint8": True},
        )
        editor.replace([node], [*before, converted, *after])
