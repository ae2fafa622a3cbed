"""Turns each chain of elementwise operators on one int8 or int16 tensor into a table of all its results."""

from __future__ import annotations

import functools

import numpy as np

from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array
from tercel.graph.editor import MOST_FUSED, Editor
from tercel.graph.ir import Node, Stage, Tensor
from tercel.ops.evaluation import evaluate
from tercel.ops.operator import Trait, ops_with
from tercel.passes.quantized.int16_stages import BY_SIGN

# An integer division can fail for a value that never occurs.
_TABULATED = (*(op for op in ops_with(Trait.FUNCTION) if op not in ops_with(Trait.MAY_FAIL)), "QUANTIZE", "DEQUANTIZE")
# The types of a table's entries, for each type of its input.
_ENTRIES = {"int8": ("int8", "bool"), "int16": ("int16",)}
# An int16 table takes 128 KiB, so one of these alone is better done by its own stage.
_CHEAP = (*BY_SIGN, *ops_with(Trait.RESCALES | Trait.JOINS), "QUANTIZE")


@functools.cache
def every_value(dtype: str) -> Array:
    """In the order of their bits, which is the order of a table."""
    return np.arange(1 << 8 * np.dtype(dtype).itemsize).astype(dtype)


class _Function(NamedTuple):
    """A tensor's value for each value of `root`, and the nodes that compute it."""

    root: Tensor
    values: Array
    nodes: list[Node]


def _function_behind(editor: Editor, tensor: Tensor, reads: int, depth: int = 0) -> _Function | None:
    """Looks through the producer if nothing else needs its result."""
    producer = editor.private_producer(tensor, "MAP", *_TABULATED, reads=reads)
    if producer and producer.op == "MAP" and producer.epilogue[0].kind == "look_up":
        return _Function(producer.input(), np.frombuffer(producer.epilogue[0].table, tensor.dtype), [producer])
    if tensor.dtype in _ENTRIES:
        return _Function(tensor, every_value(tensor.dtype), [])
    if producer and producer.op != "MAP" and tensor.dtype == "float32" and depth < MOST_FUSED:
        return _tabulate(editor, producer, depth + 1)
    return None


def _tabulate(editor: Editor, node: Node, depth: int = 0) -> _Function | None:
    """Evaluates the reference definition, so each operator of a chain rounds as it would alone."""
    reads = node.reads()
    functions: dict[Tensor, _Function] = {}
    for tensor in dict.fromkeys(reads):
        if tensor.constant is not None and tensor.size == 1:
            continue
        function = _function_behind(editor, tensor, reads.count(tensor), depth)
        if function is None:
            return None
        functions[tensor] = function
    roots = {function.root for function in functions.values()}
    if len(roots) != 1:
        return None
    inputs = [functions[tensor].values if tensor in functions else tensor.value.ravel() for tensor in reads]
    nodes = [earlier for function in functions.values() for earlier in function.nodes]
    return _Function(roots.pop(), evaluate(node, inputs)[0], [*nodes, node])


def make_look_up_tables(editor: Editor) -> None:
    cheap: dict[Node, Node] = {}  # for each such table that no later one has taken in: the node that it replaced
    for node in editor.nodes(*_TABULATED):
        function = _tabulate(editor, node) if node.output.dtype in ("int8", "int16", "bool") else None
        if function is None or node.output.dtype not in _ENTRIES[function.root.dtype]:
            continue
        root, values, nodes = function
        # In y = f(x), y * sigmoid(y), the table for f had two readers until now.
        reads = sum(each.reads().count(root) for each in nodes)
        earlier = _function_behind(editor, root, reads)
        if earlier and earlier.nodes:
            root, values, nodes = earlier.root, values[earlier.values], earlier.nodes + nodes
        for each in nodes:
            cheap.pop(each, None)
        if values.dtype == root.dtype and np.array_equal(values, every_value(root.dtype)):
            editor.replace(nodes, [Node("RESHAPE", [root], node.outputs)])
        else:
            stage = Stage("look_up", dtype=root.dtype, table=values.tobytes())
            table = Node("MAP", [root], node.outputs, epilogue=[stage])
            editor.replace(nodes, [table])
            if root.dtype == "int16" and nodes == [node] and node.op in _CHEAP:
                cheap[table] = node
    for table, node in cheap.items():
        editor.replace([table], [node])
