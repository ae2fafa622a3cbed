"""Rewrites uint8 operators as int8, so that a backend needs kernels for one of the two."""

from __future__ import annotations

import numpy as np

from tercel.graph.epilogue import Stage
from tercel.graph.ir import Node, Quantization, Tensor
from tercel.passes.editor import Editor

_OFFSET = 128


def _signed(tensor: Tensor) -> Tensor:
    """The same real values. A tensor without quantization gets one, so that zero still pads as zero."""
    affine = tensor.quantization or Quantization((1.0,), (0,))
    shifted = Quantization(affine.scales, tuple(point - _OFFSET for point in affine.zero_points), affine.axis)
    constant = tensor.constant and tensor.constant.derive("signed", lambda values: (values ^ _OFFSET).view(np.int8))
    return Tensor(tensor.name, "int8", tensor.shape, shifted, constant)


def _flip(source: Tensor, target: Tensor) -> Node:
    return Node("MAP", [source], [target], epilogue=[Stage("flip_sign", dtype=source.dtype)])


def _converts(node: Node, backend: str) -> bool:
    return node.backend == backend and node.op not in ("CAST", "MAP")  # a cast needs the stored values


def convert_uint8_to_int8(editor: Editor) -> None:
    """Values are flipped where they enter and leave. A node that was uint8 is marked, as some round differently."""
    twins: dict[Tensor, Tensor] = {}
    for node in editor.nodes():
        unsigned = [tensor for tensor in (*node.reads(), *node.outputs) if tensor.dtype == "uint8"]
        if not unsigned or not _converts(node, editor.backend):
            continue
        before, after = [], []
        for tensor in unsigned:
            if tensor in twins:
                continue
            twins[tensor] = _signed(tensor)
            if tensor not in node.outputs:
                before += [] if tensor.constant else [_flip(tensor, twins[tensor])]
            elif editor.is_output(tensor) or not all(_converts(user, editor.backend) for user in editor.users(tensor)):
                after.append(_flip(twins[tensor], tensor))
        converted = node.changed(
            inputs=[tensor and twins.get(tensor, tensor) for tensor in node.inputs],
            outputs=[twins.get(tensor, tensor) for tensor in node.outputs],
            attrs=node.attrs | {"was_uint8": True},
        )
        editor.replace([node], [*before, converted, *after])
