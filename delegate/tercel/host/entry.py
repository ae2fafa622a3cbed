"""Takes the plugin's requests. It answers those that a saved or cached plan needs without the compiler."""

from __future__ import annotations

import gc
import json
import os
import struct
import sys
from collections.abc import Callable

from tercel.base.errors import explain
from tercel.base.tuples import NamedTuple
from tercel.base.version import VERSION
from tercel.host import later
from tercel.host.cache.lookup import Entry, entry_for
from tercel.host.caller import calling_model
from tercel.host.logger import LEVELS, emit
from tercel.host.model import Model
from tercel.host.protocol import Record, counted, decode, decode_path, held, hold, message

INTERFACE_VERSION = 6  # as in native/python/call.cc
_FAILED, _HAS_WORK_LEFT = 1, 2


class Inspection(NamedTuple):
    model: Model
    position: int
    entry: Entry | None


def _inspect(request: Record) -> list[int]:
    """What decides whether a file may serve the interpreter that is being constructed."""
    model = calling_model(request)
    position = model.positions.setdefault(request["context"], len(model.positions))
    report = sys.modules.get("tercel.reports.observing")  # whoever observes has imported it
    is_observed = hasattr(report, "is_observed") and report is not None and report.is_observed()
    splits_nodes = model.preserves_all_tensors or model.main_outputs is not None
    entry = entry_for(model, request) if "cache_folder" in request and not (is_observed or splits_nodes) else None
    return [
        hold(Inspection(model, position, entry)),
        id(model.owner) if model.owner else 0,
        position if model.is_whole else -1,
        is_observed,
        splits_nodes,
        *counted(VERSION.encode(), os.fsencode(entry.path_to_try() if entry else "")),
    ]


def _result(request: Record) -> list[int]:
    held[request["inspection"]].entry.keeper.note_result()
    return []


def _reuse(request: Record) -> list[int]:
    model, position, _ = held[request["inspection"]]
    model.reused.setdefault(decode_path(request["path"]), {})[position] = request["descriptor"]
    return []


def _say(request: Record) -> list[int]:
    text = decode(request["text"])
    said = held[request["inspection"]].model.said if request["inspection"] else set()
    if text not in said:
        said.add(text)
        emit(LEVELS[request["threshold"]], LEVELS[request["severity"]], text, decode(request["once"]))
    return []


def _release(request: Record) -> list[int]:
    del held[request["handle"]]
    return []


def _finish(_request: Record) -> list[int]:
    later.finish()
    return []


def _ask_compiler(request: Record) -> list[int]:
    from tercel.host import requests

    return requests.answer(request)


_HANDLERS: dict[str, Callable[[Record], list[int]]] = {
    "greet": lambda _request: [],
    "inspect": _inspect,
    "result": _result,
    "reuse": _reuse,
    "say": _say,
    "release": _release,
    "finish": _finish,
}


def dispatch(request: bytes) -> bytes:
    # Nearly all objects that the compiler makes stay alive, so looking for garbage among them only takes time.
    collects = gc.isenabled()
    gc.disable()
    try:
        record = json.loads(request)
        numbers = _HANDLERS.get(record["request"], _ask_compiler)(record)
        flags, rest = 0, struct.pack(f"{len(numbers)}q", *numbers)
    except BaseException as error:
        flags, rest = _FAILED, message(explain(error))
    finally:
        if collects:
            gc.enable()
    return struct.pack("q", flags | _HAS_WORK_LEFT * later.has_work_left()) + rest
