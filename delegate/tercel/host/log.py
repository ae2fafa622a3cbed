"""Tells the user what TFLite runs itself, through the logger "tercel"."""

from __future__ import annotations

import logging
import sys
from collections import Counter
from collections.abc import Iterable

from tercel.errors import TercelError
from tercel.graph.constant import digest
from tercel.host.claim import Claim
from tercel.host.model import Model
from tercel.host.report import NodeReport, TensorReport
from tercel.options import SEVERITIES, Options

_LEVELS = dict(
    zip(SEVERITIES, (5, logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL), strict=True)
)
_MAX_KINDS = 6  # of operator, in the one-line warning
_logger = logging.getLogger("tercel")
_warned_about: set[str] = set()


def printable(text: str) -> str:
    """Names come from the model, and must neither start a line nor drive the terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def log(options: Options, level: int, message: str) -> None:
    threshold = _LEVELS[options.logging_severity]
    # A script that asks for detail gets it whatever the logger's level, which is WARNING unless it is set.
    if level < threshold or (threshold >= logging.WARNING and not _logger.isEnabledFor(level)):
        return
    text = f"tercel: {printable(message)}"
    if _logger.hasHandlers():
        _logger.handle(_logger.makeRecord(_logger.name, level, __file__, 0, text, (), None))
    elif sys.stderr is not None:
        print(text, file=sys.stderr)


def fall_back(options: Options, reason: str) -> None:
    """Reports that a whole subgraph is left to TFLite."""
    if options.disable_tflite_runtime_fallback:
        raise TercelError(f"disable-tflite-runtime-fallback is set, but {reason}")
    log(options, logging.WARNING, f"TFLite runs every operator, because {reason}")


def _shapes(tensors: Iterable[TensorReport | None]) -> str:
    return ", ".join(f"{tensor.dtype}{list(tensor.shape)}" if tensor else "none" for tensor in tensors)


def _kinds(nodes: list[NodeReport]) -> str:
    kinds = [f"{count} {op}" for op, count in Counter(node.op for node in nodes).most_common()]
    return ", ".join(kinds if len(kinds) <= _MAX_KINDS else [*kinds[:_MAX_KINDS], "..."])


def _is_news(claim: Claim, model: Model) -> bool:
    """True once for each model in a process, however many subgraphs and interpreters it has."""
    if model.has_warned:
        return False
    model.has_warned = True
    contents = [tensor.constant and tensor.constant.key for tensor in claim.subgraph.tensors.values()]
    fingerprint = digest(claim.report.nodes, contents)
    is_news = fingerprint not in _warned_about
    _warned_about.add(fingerprint)
    return is_news


def announce(claim: Claim, model: Model) -> None:
    """Logs what was declined, or raises TercelError if the options allow nothing to be."""
    options, nodes = claim.options, claim.report.nodes
    # Static nodes come last, since they are seldom the cause.
    declined = sorted((node for node in nodes if not node.backend), key=lambda node: node.is_static)
    share = f"{len(declined)} of {len(nodes)} operators"
    if declined and options.disable_tflite_runtime_fallback:
        details = "; ".join(f"{node.index} {node.op} ({node.reason})" for node in declined)
        raise TercelError(f"disable-tflite-runtime-fallback is set, but {share} are declined: {details}")
    if _LEVELS[options.logging_severity] <= logging.INFO:
        for node in declined:
            shapes = f"{_shapes(node.inputs)} -> {_shapes(node.outputs)}"
            log(options, logging.INFO, f"declined operator {node.index} {node.op} ({shapes}): {node.reason}")
        shares = Counter(node.backend for node in nodes if node.backend)
        backends = f" ({', '.join(f'{count} on {name}' for name, count in shares.items())})" if shares else ""
        log(options, logging.INFO, f"claimed {len(nodes) - len(declined)} of {len(nodes)} operators{backends}")
    elif declined and _LEVELS[options.logging_severity] == logging.WARNING and _is_news(claim, model):
        advice = "set the option logging-severity to info for the reasons"
        log(options, logging.WARNING, f"TFLite runs {share} itself ({_kinds(declined)}); {advice}")
