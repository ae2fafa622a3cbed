"""Takes the native plugin's requests. It answers those that a saved plan needs without importing the compiler."""

from __future__ import annotations

import gc
import json
import struct
import sys
from collections.abc import Callable

from tercel.base.errors import explain
from tercel.base.version import VERSION
from tercel.host import later
from tercel.host.caller import calling_model
from tercel.host.logger import LEVELS, emit
from tercel.host.protocol import Record, counted, decode, decode_path, held, hold, message

INTERFACE_VERSION = 5  # as in native/python/call.cc
_FAILED, _HAS_WORK_LEFT = 1, 2


def _inspect(request: Record) -> list[int]:
    """What decides whether a saved plan may serve the interpreter that is being constructed."""
    model = calling_model(request["context"], request["forget"])
    position = model.positions.setdefault(request["context"], len(model.positions))
    report = sys.modules.get("tercel.reports.observing")  # whoever observes has imported it
    return [
        hold((model, position)),
        id(model.owner) if model.owner else 0,
        position if model.owner else -1,
        hasattr(report, "is_observed") and report is not None and report.is_observed(),
        model.preserves_all_tensors or model.main_outputs is not None,
        *counted(VERSION.encode()),
    ]


def _reuse(request: Record) -> list[int]:
    model, position = held[request["inspection"]]
    model.reused.setdefault(decode_path(request["path"]), {})[position] = request["descriptor"]
    return []


def _say(request: Record) -> list[int]:
    text = decode(request["text"])
    said = held[request["inspection"]][0].said if request["inspection"] else set()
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
    "inspect": _inspect,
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
