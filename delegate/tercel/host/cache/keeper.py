"""Gathers an interpreter's plans for the cache, and has them written a moment after its first result.

The moment keeps the writing out of the way of a program that is starting, and lets the file take in the other shapes
and signatures that it begins with.
"""

from __future__ import annotations

import atexit
import os
import weakref

from tercel.base.errors import explain
from tercel.host.cache.folder import MOST_PLAN_BYTES
from tercel.host.cache.lookup import Entry
from tercel.host.delegation import Delegation
from tercel.host.logger import DEBUG, log
from tercel.host.protocol import Record
from tercel.host.saving.gathering import Gathering, Snapshot, SubgraphGathering
from tercel.plan.file import MAY_BE_LEFT_OUT, MODEL_NAME, SavedOption, Spelling

_DELAY_SECONDS = 1

_due: dict[str, Keeper] = {}  # by path
_never_run: weakref.WeakSet[Keeper] = weakref.WeakSet()
_waiting_process = 0  # the one whose thread is about to write; a forked child has no such thread
_has_had_result = False


def _identity(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None


class Keeper(Gathering):
    def __init__(self, delegation: Delegation, request: Record, path: str) -> None:
        super().__init__(delegation, request)
        name = os.fsencode(os.path.basename(delegation.model.name)).decode(errors="replace")
        self.plan_options.append(SavedOption(MODEL_NAME, MAY_BE_LEFT_OUT, [Spelling(name)]))
        self._path = path
        self._unusable = _identity(path)
        self._latest: Snapshot | None = None  # what another thread may write
        self._has_run = False

    def note_change(self) -> None:
        if self.refusal or self.weight_bytes >= MOST_PLAN_BYTES:
            self._close(self.refusal or "it is too large")
        elif self.is_open:
            self._latest = self.snapshot()
            _never_run.add(self)
            if not any(subgraph.nodes for subgraph in self.subgraphs.values()):
                self._write_soon()  # no result will come through tercel

    def note_result(self) -> None:
        global _has_had_result
        _has_had_result = self._has_run = True
        if self.is_open:
            self._write_soon()

    def _write_soon(self) -> None:
        global _waiting_process
        import threading

        _due.setdefault(self._path, self)
        if _waiting_process != os.getpid():
            _waiting_process = os.getpid()
            threading.Thread(target=_wait_and_write, name="tercel-cache", daemon=False).start()

    def _close(self, why: str = "") -> None:
        if self.is_open and why:
            log(self.options, DEBUG, f"the plan is not cached, because {why}")
        self._latest = None
        self.close()

    def write(self, is_last_chance: bool = False) -> None:
        from tercel.host.cache.store import store

        snapshot = self._latest
        if snapshot is None:
            return
        partitions = [partition for subgraph in snapshot.unsealed.subgraphs for partition in subgraph.partitions]
        if not (self._has_run or is_last_chance) and any(subgraph.nodes for subgraph in snapshot.unsealed.subgraphs):
            return
        if partitions and not any(partition.plans for partition in partitions):
            return
        try:
            if _identity(self._path) in (None, self._unusable):  # else somebody else has written it since
                store(self._path, snapshot)
        except Exception as error:  # the script can do without the file
            self._close(explain(error))
        self._close()


def _wait_and_write() -> None:
    """Python waits for this thread at exit, and so does a child of multiprocessing, which skips atexit."""
    global _waiting_process
    import threading

    threading.main_thread().join(_DELAY_SECONDS)
    _waiting_process = 0
    write_due()


def write_due() -> None:
    for path in list(_due):
        if keeper := _due.pop(path, None):
            keeper.write()


@atexit.register
def _write_the_rest() -> None:
    """A model that a program loads but seldom runs would otherwise be compiled at each start."""
    write_due()
    for keeper in list(_never_run) if _has_had_result else ():
        keeper.write(is_last_chance=True)


def keep(entry: Entry, delegation: Delegation, request: Record, position: int) -> SubgraphGathering | None:
    """None if the cache's file has served the first subgraph. It is then never written again."""
    if position == 0 and entry.keeper is None:
        entry.keeper = Keeper(delegation, request, entry.path)
    return SubgraphGathering(entry.keeper, delegation, request, position) if entry.keeper else None
