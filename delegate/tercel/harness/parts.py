"""The parts of a joined output, such as a detector's boxes and its scores. A large one hides the error of a small."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tercel.base.errors import TercelError
from tercel.graph.constant import Array
from tercel.graph.ir import Tensor
from tercel.harness.probe import Probe, indices
from tercel.harness.session import Feed
from tercel.ops.operator import Trait, has_trait

_FIRST_MARK = 1_000_003  # unlike any constant that is joined in
_MOST_PARTS = 32


class Part(NamedTuple):
    name: str  # of the tensor that it comes from
    places: Array  # booleans, in the output's shape


def _sources(probe: Probe, output: Tensor) -> list[int]:
    """The computed tensors whose values are only moved on their way into the output."""
    found, pending, seen = [], [output], set()
    while pending:
        tensor = pending.pop()
        if tensor in seen or tensor.constant or tensor.dtype != "float32":
            continue
        seen.add(tensor)
        node = probe.graph.nodes[probe.producers[tensor.index]] if tensor.index in probe.producers else None
        if node and (node.op in ("CONCATENATION", "PACK") or has_trait(node, Trait.MOVES)):
            pending += node.reads()[::-1]
        elif tensor.index in probe.cuttable:
            found.append(tensor.index)
    return found


def parts_of_outputs(probe: Probe, feed: Feed) -> Sequence[list[Part]]:
    """For each output of a float model. The list is empty for one that is not joined."""
    given = dict(zip(indices(probe.graph.inputs), feed, strict=True))

    def parts(output: Tensor) -> list[Part]:
        sources = _sources(probe, output)
        if 1 < len(sources) <= _MOST_PARTS:
            with contextlib.suppress(TercelError):  # the output is then judged whole
                values = probe.run(given, sources).values
                marks = {index: np.full_like(values[index], _FIRST_MARK + n) for n, index in enumerate(sources)}
                marked = probe.run(given | marks, (), cuts=sources).values[output.index]
                every = (Part(probe.graph.tensors[t].name, marked == _FIRST_MARK + n) for n, t in enumerate(sources))
                return [part for part in every if part.places.any()]
        return []

    return list(map(parts, probe.graph.outputs))
