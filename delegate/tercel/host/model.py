"""What the subgraphs of one interpreter share."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

UNNAMED = "the model"
_Shared = TypeVar("_Shared")


class Model:
    """It is no dataclass, since a saved plan must load quickly."""

    def __init__(
        self, main_context: int, preserves_all_tensors: bool, name: str, runtime: str, litert: tuple[int, ...]
    ) -> None:
        self.main_context = main_context  # the address of the first subgraph's TfLiteContext
        self.preserves_all_tensors = preserves_all_tensors
        self.name = name  # its path, if the script gave one
        self.runtime = runtime  # its package, or empty for the C library
        self.is_whole = False  # all subgraphs of the interpreter are known to come here
        self.litert = litert  # its major and minor number; empty for a nightly or another runtime
        self.owner: weakref.ref[object] | None = None  # tells the plugin when the interpreter is gone
        # Where each node is a partition, the plugin takes every tensor that is read for an output. These are real.
        self.main_outputs: list[int] | None = None
        self.failed_backends: set[str] = set()  # those that failed to compile, of which the user has been told
        self._shared: dict[Hashable, Any] = {}
        # These serve saved plans.
        self.positions: dict[int, int] = {}  # of its subgraphs, by context
        self.reused: dict[str, dict[int, int]] = {}  # by path, then by position: the file's descriptor
        self.said: set[str] = set()  # why one is not used

    def shared(self, key: Hashable, make: Callable[[], _Shared]) -> _Shared:
        """One object for all subgraphs, such as the writer of a file. The first that asks makes it."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]
