"""Which decompositions of an interpreter's composites never run as subgraphs, and so count for nothing."""

from __future__ import annotations

from collections.abc import Mapping

from tercel.compiler.analysis.calls import COMPOSITE
from tercel.compiler.claim import Claim
from tercel.reports.observing import SubgraphReport

_RUN_BY_NAME = ("odml.scaled_dot_product_attention",)  # XNNPACK has kernels of its own for these


class Decompositions:
    """Subgraphs go by their contexts."""

    def __init__(self) -> None:
        self.told: dict[int, SubgraphReport] = {}  # of the subgraphs so far, any of which may turn out to be one
        self._passed_over: set[int] = set()
        self._called: set[int] = set()  # by a composite that is left to TFLite

    def is_unused(self, context: int) -> bool:
        return context in self._passed_over and context not in self._called

    def note(self, claim: Claim, contexts: Mapping[int, int]) -> None:
        """`contexts` has those of the subgraphs that the claim's own calls, by number."""
        self._passed_over.update(contexts[number] for number in claim.decompositions)
        for node in claim.subgraph.nodes.values():
            if node.op == COMPOSITE and node not in claim.inlined:
                is_called = not node.backend and node.attrs.get("name") not in _RUN_BY_NAME
                found = (contexts[number] for number in node.attrs.get("callees", ()) if number in contexts)
                (self._called if is_called else self._passed_over).update(found)
        for context in self.told.keys() & self._passed_over - self._called:
            self.told.pop(context).withdraw()
