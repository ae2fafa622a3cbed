"""A graph as an interpreter has it, in which nodes and tensors go by their indices."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tercel.base.tuples import NamedTuple
from tercel.graph.ir import Node, Shape, Tensor
from tercel.graph.sparse import Sparsity


class Subgraph(NamedTuple):
    """Its constants lie in TFLite's memory, so none may be read once the interpreter is gone."""

    nodes: dict[int, Node]  # in the order of execution
    tensors: dict[int, Tensor]
    outputs: frozenset[int]
    sparsity: dict[int, Sparsity]  # for each sparse constant; the tensor's value is only what is stored
    signatures: dict[int, Shape]  # for some tensors: the shape, with -1 for each length that is left open
    is_main: bool
    preserves_all_tensors: bool  # the script may read any of them
    # Reads one that its nodes call, by its number in the model: anew each time, and None if TFLite does not show it.
    open_callee: Callable[[int], Subgraph | None] = lambda number: None
    shared_variables: frozenset[str] = frozenset()  # those that a subgraph names which it does not call
    # These are for one that is called. Its tensors have indices beyond its caller's.
    number: int = -1
    parameters: Sequence[int] = ()
    results: Sequence[int] = ()
