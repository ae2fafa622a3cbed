"""Tells the user what TFLite runs itself, through the logger "tercel"."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable

from tercel.errors import TercelError
from tercel.graph.constant import digest
from tercel.host.claim import Claim
from tercel.host.model import gather
from tercel.host.report import NodeReport, TensorReport
from tercel.options import SEVERITIES, Options
from tercel.records import NamedTuple
from tercel.text import printable

# The logging module's numbers. It is slow to import, and most models give nothing to say.
INFO, WARNING = 20, 30
_LEVELS = dict(zip(SEVERITIES, (5, 10, INFO, WARNING, 40, 50), strict=True))
_MAX_KINDS = 6  # of operator, in the one-line warning
_warned_about: set[str] = set()


def explain(error: BaseException) -> str:
    return str(error) if isinstance(error, TercelError) else f"{type(error).__name__}: {error}".removesuffix(": ")


def log(options: Options, level: int, message: str) -> None:
    import logging

    logger, threshold = logging.getLogger("tercel"), _LEVELS[options.logging_severity]
    # A script that asks for detail gets it whatever the logger's level, which is WARNING unless it is set.
    if level < threshold or (threshold >= WARNING and not logger.isEnabledFor(level)):
        return
    text = f"tercel: {printable(message)}"
    if logger.hasHandlers():
        logger.handle(logger.makeRecord(logger.name, level, __file__, 0, text, (), None))
    elif sys.stderr is not None:
        print(text, file=sys.stderr)


def _warn_once(options: Options, message: str) -> None:
    """Once in a process, however many delegates and interpreters it makes."""
    if message not in _warned_about and _LEVELS[options.logging_severity] <= WARNING:
        _warned_about.add(message)
        log(options, WARNING, message)


def pass_on_notes(options: Options) -> None:
    for note in options.notes:
        _warn_once(options, note)


def fall_back(options: Options, reason: str) -> None:
    """Reports that a whole subgraph is left to TFLite."""
    if options.disable_tflite_runtime_fallback:
        raise TercelError(f"disable-tflite-runtime-fallback is set, but {reason}")
    log(options, WARNING, f"TFLite runs every operator, because {reason}")


def _shapes(tensors: Iterable[TensorReport | None]) -> str:
    return ", ".join(f"{tensor.dtype}{list(tensor.shape)}" if tensor else "none" for tensor in tensors)


def _kinds(nodes: list[NodeReport]) -> str:
    kinds = [f"{count} {op}" for op, count in Counter(node.op for node in nodes).most_common()]
    return ", ".join(kinds if len(kinds) <= _MAX_KINDS else [*kinds[:_MAX_KINDS], "..."])


class _Summary(NamedTuple):
    """What the last word on a model needs of each subgraph."""

    options: Options
    nodes: list[NodeReport]
    constants: list[str]
    names: list[str]  # of its tensors
    unmatched: set[str]  # the items of keep-tensors that stand for none of them


def _declined(nodes: Iterable[NodeReport]) -> list[NodeReport]:
    # Static nodes come last, since they are seldom the cause.
    return sorted((node for node in nodes if not node.backend), key=lambda node: node.is_static)


def _warn_of_declined(options: Options, subgraphs: list[_Summary]) -> None:
    """Once for each model in a process, however many subgraphs and interpreters it has."""
    nodes = [node for subgraph in subgraphs for node in subgraph.nodes]
    declined = _declined(nodes)
    if not declined or _LEVELS[options.logging_severity] != WARNING:
        return
    fingerprint = digest(nodes, [subgraph.constants for subgraph in subgraphs])
    if fingerprint not in _warned_about:
        _warned_about.add(fingerprint)
        share = f"{len(declined)} of {len(nodes)} operators"
        advice = "set the option logging-severity to info for the reasons"
        log(options, WARNING, f"TFLite runs {share} itself ({_kinds(declined)}); {advice}")


def _warn_of_unknown_tensors(options: Options, subgraphs: list[_Summary]) -> None:
    for item in options.keep_tensors:
        if all(item in subgraph.unmatched for subgraph in subgraphs):
            import difflib  # only here, since loading the delegate should be quick

            similar = difflib.get_close_matches(item, [name for subgraph in subgraphs for name in subgraph.names], 1)
            hint = f"did you mean {similar[0]!r}?" if similar else "get_tensor_details() lists them"
            kind = "index" if item.lstrip("-").isdecimal() else "name"
            log(options, WARNING, f"keep-tensors: no operator uses a tensor with the {kind} {item!r}; {hint}")


def _warn_of_reference_backend(options: Options, subgraphs: list[_Summary]) -> None:
    """Lists written for Arm NN end in CpuRef out of habit."""
    slow = [node for each in subgraphs for node in each.nodes if node.backend == "CpuRef" and not node.is_static]
    if slow and options.backends[0] != "CpuRef" and not options.disable_tflite_runtime_fallback:
        _warn_once(options, f"CpuRef runs {_kinds(slow)} slowly; leave it out of the option backends, and TFLite does")


def _sum_up(summaries: list[_Summary]) -> None:
    # A second delegate sees only what the first has left.
    options = summaries[0].options
    subgraphs = [summary for summary in summaries if summary.options == options]
    _warn_of_unknown_tensors(options, subgraphs)
    _warn_of_declined(options, subgraphs)
    _warn_of_reference_backend(options, subgraphs)


def announce(claim: Claim) -> None:
    """Logs what was declined, or raises TercelError if the options allow nothing to be."""
    options, nodes = claim.options, claim.report.nodes
    declined = _declined(nodes)
    share = f"{len(declined)} of {len(nodes)} operators"
    if declined and options.disable_tflite_runtime_fallback:
        details = "; ".join(f"{node.index} {node.op} ({node.reason})" for node in declined)
        raise TercelError(f"disable-tflite-runtime-fallback is set, but {share} are declined: {details}")
    if _LEVELS[options.logging_severity] <= INFO:
        for node in declined:
            shapes = f"{_shapes(node.inputs)} -> {_shapes(node.outputs)}"
            log(options, INFO, f"declined operator {node.index} {node.op} ({shapes}): {node.reason}")
        shares = Counter(node.backend for node in nodes if node.backend)
        backends = f" ({', '.join(f'{count} on {name}' for name, count in shares.items())})" if shares else ""
        log(options, INFO, f"claimed {len(nodes) - len(declined)} of {len(nodes)} operators{backends}")
    tensors = claim.subgraph.tensors.values()
    constants = [tensor.constant.key for tensor in tensors if tensor.constant]
    unmatched = {item for item, matches in claim.named.items() if not matches}
    gather(_Summary(options, nodes, constants, [tensor.name for tensor in tensors], unmatched), _sum_up)
