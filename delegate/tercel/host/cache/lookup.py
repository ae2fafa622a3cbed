"""Names the file that the cache has, or will have, for an interpreter."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from tercel.base.library import build_digest, digest_at
from tercel.base.machine.cores import allowed_cores, place
from tercel.host.cache.folder import SUFFIX, folder_of, mark_used, why_unsafe
from tercel.host.logger import LEVELS, WARNING, emit
from tercel.host.model import Model
from tercel.host.protocol import Record, decode_path

_KEY = ("fingerprint", "constants", "plan_options", "threads", "kernels")  # of a request
_marked: set[str] = set()


class Entry:
    def __init__(self, path: str) -> None:
        self.path = path
        self.keeper: Any = None  # a keeper.Keeper, if the first subgraph had to be compiled

    def path_to_try(self) -> str:
        """A file that is about to be replaced must serve no subgraph, or the new one would lack that."""
        if self.keeper or not os.path.lexists(self.path):
            return ""
        if self.path not in _marked:
            _marked.add(self.path)
            mark_used(self.path)
        return self.path


def _name(model: Model, request: Record) -> str:
    """It only has to tell plans apart. The plugin compares the file with the model and the CPU."""
    cores = allowed_cores()
    machine = sorted(cores), place(request["threads"], "auto", cores) if request["threads"] > 1 else None
    key = repr(([request[each] for each in _KEY], machine, model.runtime, model.litert, build_digest())).encode()
    text = ctypes.create_string_buffer(key)
    return "".join(f"{word % 2**64:016x}" for word in digest_at(ctypes.addressof(text), len(key))) + SUFFIX


def _new_entry(model: Model, request: Record) -> Entry | None:
    folder = folder_of(decode_path(request["cache_folder"]))
    if folder and (fault := why_unsafe(folder)):
        text = f"the plan cache {folder} is not used, because {fault}"
        emit(LEVELS[request["severity"]], WARNING, text, once=text)
        return None
    return Entry(os.path.join(folder, _name(model, request))) if folder else None


def entry_for(model: Model, request: Record) -> Entry | None:
    """The model's first subgraph decides it. None if there is no cache to use."""
    return model.shared((Entry, request["delegate"]), lambda: _new_entry(model, request))
