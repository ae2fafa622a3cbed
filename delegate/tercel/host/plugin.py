"""Answers the native plugin's requests. native/plugin/python.h describes the protocol."""

from __future__ import annotations

import itertools
import json
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

from tercel.backends.cpu_acc.kernels import instruction_sets
from tercel.backends.registry import BACKENDS
from tercel.errors import TooLargeError
from tercel.host.claim import Claim
from tercel.host.description import Record, decode, read_subgraph
from tercel.host.log import announce, explain, fall_back, pass_on_notes
from tercel.host.model import calling_model
from tercel.host.partition import Partition
from tercel.host.report import publish
from tercel.options import Options, parse_options
from tercel.text import printable

INTERFACE_VERSION = 3  # as in native/plugin/python.cc
_DONE, _FAILED, _INTERRUPTED = range(3)

_handles = itertools.count(1)
_objects: dict[int, Any] = {}  # what the plugin holds a handle to
_option_handles: dict[Options, int] = {}  # these are never released


def _hold(value: object) -> int:
    handle = next(_handles)
    _objects[handle] = value
    return handle


def _counted(*lists: Sequence[int]) -> list[int]:
    return [number for numbers in lists for number in (len(numbers), *numbers)]


def _create(request: Record) -> list[int]:
    given = {decode(key): decode(value) for key, value in request["settings"]}
    options = parse_options(given, backends=BACKENDS, isas=instruction_sets())
    pass_on_notes(options)
    if options not in _option_handles:
        _option_handles[options] = _hold(options)
    return [_option_handles[options], options.number_of_threads or 0]


def _claim(request: Record) -> list[int]:
    options = _objects[request["options"]]
    model = calling_model(request["context"], request["forget"])
    begin = time.perf_counter()
    try:
        is_main = request["context"] == model.main_context
        if is_main and model.main_outputs is not None:
            request["outputs"] = model.main_outputs
        claim = Claim(read_subgraph(request), options, model, is_main)
    except Exception as error:
        # Nothing is claimed yet, so the script can still run as it would without the delegate.
        fall_back(options, f"the model could not be examined ({explain(error)})")
        numbers = [_hold(model), *_counted([], [], []), False]
    else:
        if options.enable_internal_profiling:
            seconds = time.perf_counter() - begin
            from tercel.host.profiler import start_recording  # only here, since loading the delegate should be quick

            start_recording(claim, seconds)
        publish(claim.report)
        announce(claim)
        if options.serialize_to_dot:
            from tercel.host import dot  # only here, since loading the delegate should be quick

            dot.add_subgraph(claim, request["context"])
        numbers = [_hold(claim), *_counted(claim.nodes, *claim.kept_by_tflite()), bool(claim.report.recording)]
    return [*numbers, id(model.owner) if model.owner else 0]


def _time_nodes(request: Record) -> list[int]:
    from tercel.host.profiler import describe_fallback

    claim = _objects[request["handle"]]
    work = describe_fallback(claim, request["nodes"], decode(request["delegate"]))
    return [claim.report.recording.time_fallback(work)]


def _unreadable(request: Record) -> list[int]:
    reason = f"this version of TFLite lays out its structs in a way that tercel does not know ({request['what']})"
    fall_back(_objects[request["options"]], reason)
    return []


def _partition(request: Record) -> list[int]:
    part = Partition(_objects[request["handle"]], request["nodes"], request["outputs"])
    lists = part.inputs, part.value_inputs, part.unread, part.outputs, part.early_outputs, part.spent, part.inner
    return [_hold(part), *_counted(*lists)]


def _message(text: str) -> bytes:
    # TFLite cuts long messages short, so only ASCII is sure to be valid text at the other end.
    return printable(text).encode("ascii", "backslashreplace")


def _compile(request: Record) -> list[int]:
    key = list(map(tuple, request["key"]))
    plan, values, refusal, timers_address = _objects[request["handle"]].compile(key, request["threads"])
    if plan is None:
        return [_hold(None), *_counted(_message(refusal))]
    outputs = _counted(*itertools.chain.from_iterable(zip(plan.output_shapes, values, strict=True)))
    if max(outputs) >= 2**31:
        raise TooLargeError(f"an output is too large for TFLite: the shapes are {plan.output_shapes}")
    return [_hold(plan), *_counted(b""), plan.words.ctypes.data, plan.words.size, timers_address, *outputs]


def _callback(request: Record) -> list[int]:
    _objects[request["handle"]].callbacks[request["number"]](request["slots"])
    return []


def _release(request: Record) -> list[int]:
    del _objects[request["handle"]]
    return []


_HANDLERS: dict[str, Callable[[Record], list[int]]] = {
    "create": _create,
    "claim": _claim,
    "time_nodes": _time_nodes,
    "unreadable": _unreadable,
    "partition": _partition,
    "compile": _compile,
    "callback": _callback,
    "release": _release,
}


def dispatch(request: bytes) -> bytes:
    try:
        record = json.loads(request)
        numbers = _HANDLERS[record["request"]](record)
        return struct.pack(f"{1 + len(numbers)}q", _DONE, *numbers)
    except BaseException as error:
        message = _message(explain(error))
        return struct.pack("q", _INTERRUPTED if isinstance(error, KeyboardInterrupt) else _FAILED) + message
