"""Answers the native plugin's requests that need the compiler."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tercel.backends.selection import read_options
from tercel.base.errors import explain, is_out_of_memory
from tercel.compiler.analysis.run_time_sizes import why_dynamic
from tercel.compiler.partition import Partition
from tercel.host.caller import calling_model
from tercel.host.delegation import Delegation
from tercel.host.messages import announce, fall_back, pass_on_notes
from tercel.host.protocol import Record, counted, decode, held, hold, message
from tercel.options.values import Options
from tercel.plan.records import encode, unflat
from tercel.reports.observing import publish

if TYPE_CHECKING:
    from tercel.host.saving.gathering import SubgraphGathering

_option_handles: dict[Options, int] = {}  # these are never released


def _create(request: Record) -> list[int]:
    given = {decode(key): decode(value) for key, value in request["settings"]}
    # With a saved plan this may come long after load_delegate, so the plugin has kept the variables.
    options = read_options(given, {name: decode(value) for name, value in request["environment"]})
    pass_on_notes(options)
    if options not in _option_handles:
        _option_handles[options] = hold(options)
    return [_option_handles[options]]


def _claim(request: Record) -> list[int]:
    options = held[request["options"]]
    # A late claim is one that the plugin has made from a saved plan, which has now turned out to lack something.
    is_late, inspected = "is_late" in request, held.get(request.get("inspection", 0))
    model, position, entry = inspected or (calling_model(request), 0, None)
    try:
        delegation = Delegation(request, options, model)
    except Exception as error:
        if is_late or is_out_of_memory(error):
            raise
        # Nothing is claimed yet, so the script can still run as it would without the delegate.
        if entry and entry.keeper:
            entry.keeper.refusal = "a part of the model could not be examined"
            entry.keeper.note_change()
        fall_back(options, f"the model could not be examined ({explain(error)})")
        return [
            hold(model),
            *counted([], [], [], []),
            False,
            False,
            False,
            False,
            id(model.owner) if model.owner else 0,
        ]
    if "digests" in request:
        delegation.constants.expect({index: tuple(digest) for index, digest in request["digests"]})
    # Each of these is imported only when asked for, since loading the delegate should be quick.
    if options.enable_internal_profiling:
        from tercel.host.profiler import start_recording

        start_recording(delegation)
    if not is_late:
        publish(delegation.report)
        announce(delegation)
    saver: SubgraphGathering | None = None
    if entry and not is_late:
        from tercel.host.cache.keeper import keep

        saver = keep(entry, delegation, request, position)
    elif options.save_cached_network and "path" in request:
        from tercel.host.saving.saver import SubgraphSaver

        saver = SubgraphSaver(delegation, request, position)
    if options.serialize_to_dot:
        from tercel.host import dot

        dot.add_subgraph(delegation, request["context"])
    claim = delegation.claim
    lists = [*counted(claim.nodes, *claim.kept_by_tflite()), *encode(claim.variables), delegation.is_taken]
    lists.append(not claim.subgraph.is_main and bool(why_dynamic(claim.subgraph)))
    lists.append(bool(entry and saver))
    return [hold((delegation, saver)), *lists, options.enable_internal_profiling, id(model.owner) if model.owner else 0]


def _time_nodes(request: Record) -> list[int]:
    from tercel.host.profiler import describe_fallback

    delegation, _ = held[request["handle"]]
    work = describe_fallback(delegation.subgraph, request["nodes"], decode(request["delegate"]))
    return [delegation.report.recording.time_fallback(work)]


def _unreadable(request: Record) -> list[int]:
    reason = f"this version of TFLite lays out its structs in a way that tercel does not know ({request['what']})"
    fall_back(held[request["options"]], reason)
    return []


def _partition(request: Record) -> list[int]:
    delegation, saver = held[request["handle"]]
    part = Partition(delegation.claim, request["nodes"], request["outputs"])
    if saver:
        saver.add_partition(part, request["outputs"])
    return [hold((delegation, saver, part)), *counted(*part.tensor_lists()), *encode(part.schedule)]


def _compile(request: Record) -> list[int]:
    delegation, saver, part = held[request["handle"]]
    segment, key = part.segments[request["segment"]], unflat(request["key"])
    if saver:
        saver.before_compiling()
    (record, plan), for_file = delegation.compile(segment, key, request["free"], request["threads"])
    if saver:
        saver.add_plan(part, request["segment"], request["threads"], for_file, request["subgraph_shapes"])
    recording = delegation.report_of(segment).recording
    place = segment.part.partition, segment.number
    timers_address = recording.time_plan(*place, tuple(key), plan) if plan and recording else 0
    return [hold(plan), timers_address, *encode(record._replace(refusal=message(record.refusal)))]


def _callback(request: Record) -> list[int]:
    held[request["handle"]].callbacks[request["number"]](request["slots"])
    return []


_HANDLERS: dict[str, Callable[[Record], list[int]]] = {
    "create": _create,
    "claim": _claim,
    "time_nodes": _time_nodes,
    "unreadable": _unreadable,
    "partition": _partition,
    "compile": _compile,
    "callback": _callback,
}


def answer(request: Record) -> list[int]:
    return _HANDLERS[request["request"]](request)
