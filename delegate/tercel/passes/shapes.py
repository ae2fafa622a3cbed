"""Shape inference, and the constant folding on which later shapes may depend."""

from __future__ import annotations

from collections.abc import Callable

from tercel.errors import ShapeError
from tercel.graph.constant import Array, Constant, digest
from tercel.graph.ir import Node
from tercel.graph.ops import OPERATORS
from tercel.passes.editor import Editor

Evaluator = Callable[[Node, list[Array | None]], list[Array]]
# TFLite counts elements in 32 bits.
_MAX_ELEMENTS = 2**31 - 1


def _infer(node: Node) -> None:
    try:
        for tensor, shape in zip(node.outputs, OPERATORS[node.op].infer(node), strict=True):
            tensor.shape = shape
            if tensor.size > _MAX_ELEMENTS:
                raise ShapeError(f"its output, of shape {list(shape)}, is too large for 32-bit indices")
    except ShapeError as error:
        raise ShapeError(f"operator {node.sources[0]} ({node.op}): {error}") from None


def _fold(node: Node, evaluate: Evaluator) -> None:
    inputs = [tensor and (tensor.constant and tensor.constant.key, tensor.quantization) for tensor in node.inputs]
    for position, output in enumerate(node.outputs):

        def make(position: int = position) -> Array:
            return evaluate(node, [None if tensor is None else tensor.value for tensor in node.inputs])[position]

        key = digest(node.op, node.attrs, inputs, position, output.dtype, output.shape, output.quantization)
        output.constant = Constant(key, make)


def infer_shapes_and_fold_constants(editor: Editor, can_evaluate: Callable[[Node], bool], evaluate: Evaluator) -> None:
    for node in editor.graph.nodes:
        _infer(node)
        if all(tensor.constant is not None for tensor in node.reads()) and can_evaluate(node):
            _fold(node, evaluate)
            editor.remove(node, "folded into a constant")
