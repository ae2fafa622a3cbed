"""Finds where attention's matrices lie, so that the operators which would move, repeat or scale them need not run."""

from __future__ import annotations

import math
from typing import NamedTuple

from tercel.base.symbols import surely_equal, surely_same
from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Shape, Stage, Tensor
from tercel.ops.families.layout import permutation_of
from tercel.ops.shapes import dense_strides

# Far inside the range of floats, so that the order in which factors are applied does not matter.
LEAST_FACTOR, MOST_FACTOR = 1e-6, 1e6
_MOST_SKIPPED = 16

Walk = tuple[tuple[int, int], ...]  # the size and the stride of each axis, the outermost first


class View(NamedTuple):
    """A stack of matrices within a tensor. Strides count elements."""

    stack: Shape
    places: Walk  # from the number of a matrix in the stack to where it starts
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    numbers: Walk = ()  # from the number of a head to that of its matrix

    @classmethod
    def of(cls, shape: Shape, strides: list[int] | None = None) -> View:
        strides = strides or dense_strides(shape)
        places = tuple(zip(shape[:-2], strides, strict=False))
        return cls(shape[:-2], places, shape[-2], shape[-1], strides[-2], strides[-1])

    def transposed(self, really: bool = True) -> View:
        if not really:
            return self
        strides = self.column_stride, self.row_stride
        return View(self.stack, self.places, self.columns, self.rows, *strides, self.numbers)

    def for_each_of(self, shape: Shape) -> View:
        """With a head for each matrix of a result of this shape."""
        own = (1,) * (len(shape) - 2 - len(self.stack)) + self.stack
        steps = (0 if surely_equal(size, 1) else step for size, step in zip(own, dense_strides(own), strict=True))
        return self._replace(numbers=tuple(zip(shape[:-2], steps, strict=True)))


class Side(NamedTuple):
    """Where a product finds an operand, without the `skipped` nodes that would copy it and scale it by `factor`."""

    tensor: Tensor
    view: View
    skipped: tuple[Node, ...] = ()
    factor: float = 1

    @property
    def is_dense(self) -> bool:
        return all(node.op in ("MAP", "RESHAPE") for node in self.skipped)


def keeps_matrices(reshape: Node) -> bool:
    return surely_same(reshape.input().shape[-2:], reshape.output.shape[-2:])


def factor_of(stage: Stage) -> float | None:
    operand = stage.operand
    if stage.kind not in ("mul", "div") or not operand or not operand.constant or operand.size != 1:
        return None
    value = operand.value.item()
    return (value if stage.kind == "mul" else 1 / value) if LEAST_FACTOR < value < MOST_FACTOR else None


def _scaling(editor: Editor, tensor: Tensor) -> tuple[Node, float] | None:
    node = editor.private_producer(tensor, "MAP")
    if node is None or len(node.epilogue) != 1 or node.input().shape != tensor.shape:
        return None
    return (node, factor) if (factor := factor_of(node.epilogue[0])) else None


def swaps_sides(transpose: Node) -> bool:
    last = len(transpose.output.shape) - 1
    return permutation_of(transpose) == (*range(last - 1), last, last - 1)


def _repeated(view: View, stack: Shape) -> View | None:
    """Broadcast or tiled to a larger stack, if each repetition falls between two axes of its places."""
    own, places = (1,) * (len(stack) - len(view.stack)) + view.stack, list(view.places)
    for axis, (size, whole) in enumerate(zip(own, stack, strict=True)):
        if not surely_equal(size, whole):
            counts = (math.prod(length for length, _ in places[at:]) for at in range(len(places) + 1))
            fits = [at for at, count in enumerate(counts) if surely_equal(count, math.prod(own[axis:]))]
            if not fits:
                return None
            places.insert(fits[0], (whole // size, 0))
    return view._replace(stack=stack, places=tuple(places))


def _moved(node: Node, inner: Side) -> View | None:
    """The node's output, in terms of where its input lies."""
    shape = node.output.shape
    if node.op == "TRANSPOSE":
        if inner.is_dense:
            strides = dense_strides(node.input().shape)
            view = View.of(shape, [strides[axis] for axis in permutation_of(node)])
            return view if surely_equal(view.column_stride, 1) or surely_equal(view.row_stride, 1) else None
        return inner.view.transposed() if swaps_sides(node) else None
    if node.op == "RESHAPE" and inner.is_dense:
        return View.of(shape)
    if not keeps_matrices(node):
        return None
    return inner.view._replace(stack=shape[:-2]) if node.op == "RESHAPE" else _repeated(inner.view, shape[:-2])


def side_of(editor: Editor, tensor: Tensor, takes_factors: bool, most: int = _MOST_SKIPPED) -> Side:
    if most and takes_factors and (scaling := _scaling(editor, tensor)):
        inner = side_of(editor, scaling[0].input(), False, most - 1)
        return inner._replace(skipped=(*inner.skipped, scaling[0]), factor=scaling[1])
    node = editor.private_producer(tensor, "RESHAPE", "TRANSPOSE", "BROADCAST_TO", "TILE")
    if most and node and len(node.input().shape) > 1:
        source = node.input()
        for inner in (side_of(editor, source, takes_factors, most - 1), Side(source, View.of(source.shape))):
            if view := _moved(node, inner):
                return inner._replace(view=view, skipped=(*inner.skipped, node))
    return Side(tensor, View.of(tensor.shape))
