"""Finds when a tensor in TFLite's arena is sure to have been read, so that the plugin can hide it from the script."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from operator import and_, or_

from tercel.graph.ir import Node, Tensor


def spent_after(
    nodes: Sequence[Node], claimed: Collection[Node], must_last: Callable[[Tensor], bool]
) -> dict[Node, list[Tensor]]:
    """Files each output of a claimed node under the first claimed node that depends on all its readers, if any does.

    Only dependence counts, since XNNPACK may change the order of the nodes later.
    """
    # A set of nodes is a number with a bit for each position.
    ours = sum(1 << position for position, node in enumerate(nodes) if node in claimed)
    behind_readers: defaultdict[Tensor, list[int]] = defaultdict(list)  # for each reader: it and all that depend on it
    result = defaultdict(list)
    for position, node in reversed(list(enumerate(nodes))):
        behind = 1 << position
        for tensor in node.outputs:
            readers = behind_readers.pop(tensor, [])
            behind = reduce(or_, readers, behind)
            if readers and node in claimed and not must_last(tensor) and (common := reduce(and_, readers, ours)):
                result[nodes[(common & -common).bit_length() - 1]].append(tensor)
        for tensor in node.reads():
            behind_readers[tensor].append(behind)
    return dict(result)
