"""Makes one ATTENTION of a matrix product, the MAPs on its scores, a softmax and a second product.

Its inputs are Q, K, V and the operands of the stages. attrs["views"] says how the first three and the output lie in
their tensors, and attrs["stages"] lists the stages. attrs["q_factor"] multiplies the scores before those, and
attrs["factor"] after.
"""

from __future__ import annotations

import math

from tercel.base.symbols import surely_equal
from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Shape, Stage, Tensor
from tercel.ops.families.layout import permutation_of
from tercel.ops.shapes import dense_strides
from tercel.passes.fuse.attention_views import (
    LEAST_FACTOR,
    MOST_FACTOR,
    Side,
    View,
    factor_of,
    keeps_matrices,
    side_of,
    swaps_sides,
)
from tercel.passes.fuse.elementwise import can_swap, swapped

_MOST_SCORE_NODES = 16


def _operand(editor: Editor, product: Node, position: int, transposed: bool, takes_factors: bool) -> Side:
    """The left operand or the right one of the product, or of its transposition."""
    position ^= transposed
    side = side_of(editor, product.input(position), takes_factors)
    view = side.view.transposed(product.attrs[("adj_x", "adj_y")[position]] != transposed)
    return side._replace(view=view.for_each_of(product.output.shape))


def _only_user(editor: Editor, tensor: Tensor, op: str) -> Node | None:
    users = editor.users(tensor)
    is_private = len(users) == 1 and not editor.is_output(tensor)
    return users[0] if is_private and users[0].op == op and users[0].backend == editor.backend else None


def _target(editor: Editor, product: Node, transposed: bool) -> Side | None:
    """Where the result goes, with the heads merged if that is what follows. Its rows must be dense."""
    output = product.output
    reshape = _only_user(editor, output, "RESHAPE")
    skipped = (reshape,) if reshape and keeps_matrices(reshape) else ()
    if node := _only_user(editor, skipped[0].output if skipped else output, "TRANSPOSE"):
        order, strides = permutation_of(node), dense_strides(node.output.shape)
        view = View.of(node.input().shape, [strides[order.index(axis)] for axis in range(len(order))])
        if surely_equal(view.transposed(transposed).column_stride, 1):
            return Side(node.output, view.transposed(transposed), (*skipped, node))
    return None if transposed else Side(output, View.of(output.shape))


def _is_float_product(node: Node) -> bool:
    is_plain = len(node.reads()) == 2 and not node.epilogue
    return is_plain and all(tensor.dtype == "float32" and tensor.size for tensor in node.reads())


def _score_nodes(editor: Editor, tensor: Tensor, most: int = _MOST_SCORE_NODES) -> list[tuple[Node, Node]] | None:
    """From the first product to the tensor: each node, and a form of it whose first input is the scores."""
    node = editor.private_producer(tensor, "BATCH_MATMUL", "MAP", "RESHAPE", "TRANSPOSE")
    if node is None or most == 0 or tensor.dtype != "float32":
        return None
    if node.op == "BATCH_MATMUL":
        return [(node, node)] if _is_float_product(node) else None
    if node.op == "TRANSPOSE" and not (swaps_sides(node) and editor.private_producer(node.input(), "BATCH_MATMUL")):
        return None
    if node.op == "RESHAPE" and not keeps_matrices(node):
        return None
    for form in (node, swapped(node)) if node.op == "MAP" and can_swap(node) else (node,):
        if surely_equal(form.input().size, tensor.size) and (earlier := _score_nodes(editor, form.input(), most - 1)):
            return [*earlier, (node, form)]
    return None


def _operand_view(stage: Stage, scores: Shape) -> View:
    shape = (1, 1, *stage.operand.shape)[-len(scores) :] if stage.operand else (1, 1)
    view = View.of(shape).for_each_of(scores)
    row_stride = 0 if surely_equal(view.rows, 1) else view.row_stride
    return view._replace(row_stride=row_stride, column_stride=int(not surely_equal(view.columns, 1)))


def _fuse(editor: Editor, second: Node, transposed: bool) -> bool:
    """With `transposed`, the product is that of V and the weights, both transposed."""
    weights = second.input(int(transposed))
    if second.attrs["adj_y" if transposed else "adj_x"] != transposed:
        return False
    reshape = editor.private_producer(weights, "RESHAPE")
    reshapes = [reshape] if reshape and keeps_matrices(reshape) else []
    softmax = editor.private_producer(reshapes[0].input() if reshapes else weights, "SOFTMAX")
    if not softmax or math.prod(weights.shape[:-2]) != math.prod(second.output.shape[:-2]):
        return False
    chain, target = _score_nodes(editor, softmax.input()), _target(editor, second, transposed)
    if not chain or not target:
        return False
    first, is_swapped = chain[0][0], any(node.op == "TRANSPOSE" for node, _ in chain)
    q, k = (_operand(editor, first, position, is_swapped, True) for position in (0, 1))
    v = _operand(editor, second, 1, transposed, False)
    stages = [(stage, form.output.shape) for _, form in chain for stage in form.epilogue]
    factor = softmax.attrs["beta"]
    while stages and (last_factor := factor_of(stages[-1][0])):
        factor *= last_factor
        stages.pop()
    # A constant is better packed once, by a product of its own.
    if k.tensor.constant or v.tensor.constant or not LEAST_FACTOR < factor < MOST_FACTOR:
        return False
    attrs = {
        "views": [q.view, k.view, v.view, target.view.for_each_of((*target.view.stack, 1, 1))],
        "stages": [(stage._replace(operand=None), _operand_view(stage, shape)) for stage, shape in stages],
        "q_factor": q.factor * k.factor,
        "factor": factor,
    }
    fused = Node(
        "ATTENTION", [q.tensor, k.tensor, v.tensor, *(stage.operand for stage, _ in stages)], [target.tensor], attrs
    )
    skipped = [node for side in (q, k, v, target) for node in side.skipped]
    editor.replace([*(node for node, _ in chain), softmax, *reshapes, second, *skipped], [fused])
    return True


def fuse_attention(editor: Editor) -> None:
    for node in editor.nodes("BATCH_MATMUL"):
        if _is_float_product(node) and not _fuse(editor, node, False):
            _fuse(editor, node, True)
