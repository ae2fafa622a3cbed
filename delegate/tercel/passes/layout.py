"""Passes that avoid moving values."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tercel.graph.ir import Node, Tensor
from tercel.graph.ops.layout import permutation_of
from tercel.passes.editor import Editor


def merge_transposes(editor: Editor) -> None:
    """Composes neighbours, and turns one that moves only axes of length 1 into a reshape."""
    for node in editor.nodes("TRANSPOSE"):
        if first := editor.private_producer(node.input(), "TRANSPOSE"):
            inner = permutation_of(first)
            composed = Tensor.of(np.array([inner[axis] for axis in permutation_of(node)], np.int32))
            merged = Node("TRANSPOSE", [first.input(), composed], node.outputs)
            editor.replace([first, node], [merged])
            node = merged
        moved = [axis for axis in permutation_of(node) if node.input().shape[axis] != 1]
        if moved == sorted(moved):
            editor.replace([node], [Node("RESHAPE", [node.input()], node.outputs)])


def merge_reshapes(editor: Editor) -> None:
    """SQUEEZE and EXPAND_DIMS become RESHAPE, and neighbours become one."""
    for node in editor.nodes("EXPAND_DIMS", "SQUEEZE"):
        editor.replace([node], [Node("RESHAPE", [node.input()], node.outputs)])
    for node in editor.nodes("RESHAPE"):
        if first := editor.private_producer(node.input(), "RESHAPE"):
            editor.replace([first, node], [Node("RESHAPE", [first.input()], node.outputs)])


def store_concatenations_in_place(editor: Editor, takes_slices: Callable[[Node], bool]) -> None:
    """Has producers write into their channels of the result, where they and all other readers can."""
    for node in editor.nodes("CONCATENATION"):
        output = node.output
        if not output.shape or node.attrs["axis"] not in (-1, len(output.shape) - 1):
            continue
        first_channel = 0
        for tensor in node.reads():
            producer = editor.producer(tensor)
            others = [user for user in editor.users(tensor) if user is not node]
            if (
                producer is not None
                and len(others) + 1 == len(editor.users(tensor))
                and all(other.backend == node.backend and takes_slices(other) for other in (producer, *others))
                and not editor.is_output(tensor)
                and tensor.quantization == output.quantization
            ):
                tensor.within = output, first_channel
            first_channel += tensor.channels
