"""Evaluates a node by its definition."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tercel.backends.cpu_ref import elementwise, layout, matrices, reductions, windows
from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.graph.ops.activations import FUSED_ACTIVATION

# A definition takes the node and then its inputs. It gives one array, or a list if the operator has several outputs.
DEFINITIONS: dict[str, Callable[..., Array | list[Array]]] = {
    **elementwise.DEFINITIONS,
    **layout.DEFINITIONS,
    **matrices.DEFINITIONS,
    **reductions.DEFINITIONS,
    **windows.DEFINITIONS,
}


def evaluate(node: Node, inputs: Sequence[Array | None]) -> list[Array]:
    """The outputs of a node whose shapes are inferred. They are contiguous, and may be views of the inputs."""
    assert not node.epilogue, "an epilogue belongs to the backend that fused it"
    if not any(tensor.size for tensor in node.outputs):
        return [np.zeros(tensor.shape, tensor.dtype) for tensor in node.outputs]
    # NaN and infinity are results like any other.
    with np.errstate(all="ignore"):
        result = DEFINITIONS[node.op](node, *inputs)
        results = result if isinstance(result, list) else [result]
        if FUSED_ACTIVATION.name in node.attrs:
            results[0] = elementwise.clamp(results[0], node.attrs[FUSED_ACTIVATION.name])
        return [
            np.asarray(array, tensor.dtype, order="C").reshape(tensor.shape)
            for array, tensor in zip(results, node.outputs, strict=True)
        ]
