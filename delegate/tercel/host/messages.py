"""Tells the user what TFLite runs itself, through the logger "tercel"."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator

from tercel.base.errors import TercelError
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import digest
from tercel.graph.ir import Node, Tensor
from tercel.host.delegation import Delegation
from tercel.host.later import later
from tercel.host.logger import INFO, WARNING, log, threshold_of
from tercel.host.model import UNNAMED
from tercel.ops.operator import Trait, has_trait
from tercel.options.values import Options
from tercel.plan.program import operators_among
from tercel.reports.observing import observed_name

_MAX_KINDS = 6  # of operator, in the one-line warning
_WITHOUT_WORK = ("CALL_ONCE", "VAR_HANDLE")
_DETAIL, _WARNING, _SUMMARY = range(3)  # a summary is a warning in place of the details


class Message(NamedTuple):
    """What is said of a model. A saved plan keeps these, to say them again."""

    kind: int
    once: str  # unless empty, it is given once in a process for each such key
    text: str


def _say(options: Options, messages: Iterable[Message]) -> None:
    for kind, once, text in messages:
        if kind != _SUMMARY or threshold_of(options) == WARNING:
            log(options, INFO if kind == _DETAIL else WARNING, text, once)


def pass_on_notes(options: Options) -> None:
    for note in options.notes:
        log(options, WARNING, note, once=note)


def fall_back(options: Options, reason: str) -> None:
    """Reports that a whole subgraph is left to TFLite."""
    if options.disable_tflite_runtime_fallback:
        raise TercelError(f"disable-tflite-runtime-fallback is set, but {reason}")
    log(options, WARNING, f"TFLite runs every operator, because {reason}")


def _shapes(tensors: Iterable[Tensor | None]) -> str:
    return ", ".join(f"{tensor.dtype}{list(tensor.shape)}" if tensor else "none" for tensor in tensors)


def _kinds(nodes: list[Node]) -> str:
    kinds = [f"{count} {op}" for op, count in Counter(node.op for node in nodes).most_common()]
    return ", ".join(kinds if len(kinds) <= _MAX_KINDS else [*kinds[:_MAX_KINDS], "..."])


class Summary(NamedTuple):
    """What the last word on a model needs of each subgraph."""

    options: Options
    nodes: list[Node]
    constants: list[bytes]  # the start of each, to tell models of one architecture apart
    names: list[str]  # of its tensors
    unmatched: set[str]  # the items of keep-tensors that stand for none of them
    model: str  # what to call it


def _declined(nodes: Iterable[Node]) -> list[Node]:
    # Those that only unpack come last, since they are seldom the cause.
    return sorted((node for node in nodes if not node.backend), key=lambda node: node.only_unpacks)


def _costs_nothing(node: Node) -> bool:
    is_free = has_trait(node, Trait.VIEW | Trait.READS_SHAPE) or node.op in _WITHOUT_WORK
    return is_free or (bool(node.outputs) and all(tensor.follows_from_shapes for tensor in node.outputs))


def _warn_of_declined(subgraphs: list[Summary]) -> Iterator[Message]:
    """Once for each model in a process, however many subgraphs and interpreters it has."""
    nodes = operators_among(node for subgraph in subgraphs for node in subgraph.nodes)
    declined = _declined(nodes)
    if all(map(_costs_nothing, declined)):
        return
    outline = [(node.op, node.reason, [(each.name, each.shape) for each in node.outputs]) for node in nodes]
    fingerprint = digest(outline, [subgraph.constants for subgraph in subgraphs])
    share = f"{len(declined)} of {len(nodes)} operators"
    advice = "set the option logging-severity to info for the reasons"
    yield Message(
        _SUMMARY, fingerprint, f"{subgraphs[0].model}: TFLite runs {share} itself ({_kinds(declined)}); {advice}"
    )


def _warn_of_unknown_tensors(options: Options, subgraphs: list[Summary]) -> Iterator[Message]:
    for item in options.keep_tensors:
        if all(item in subgraph.unmatched for subgraph in subgraphs):
            import difflib  # only here, since loading the delegate should be quick

            similar = difflib.get_close_matches(item, [name for subgraph in subgraphs for name in subgraph.names], 1)
            hint = f"did you mean {similar[0]!r}?" if similar else "get_tensor_details() lists them"
            kind = "index" if item.lstrip("-").isdecimal() else "name"
            yield Message(_WARNING, "", f"keep-tensors: no operator uses a tensor with the {kind} {item!r}; {hint}")


def _warn_of_reference_backend(options: Options, subgraphs: list[Summary]) -> Iterator[Message]:
    """Lists written for Arm NN end in CpuRef out of habit."""
    slow = [node for each in subgraphs for node in each.nodes if node.backend == "CpuRef" and not node.only_unpacks]
    if slow and options.backends[0] != "CpuRef" and not options.disable_tflite_runtime_fallback:
        text = f"CpuRef runs {_kinds(slow)} slowly; leave it out of the option backends, and TFLite does"
        yield Message(_WARNING, text, text)


def warnings(subgraphs: list[Summary]) -> Iterator[Message]:
    options = subgraphs[0].options
    yield from _warn_of_unknown_tensors(options, subgraphs)
    yield from _warn_of_declined(subgraphs)
    yield from _warn_of_reference_backend(options, subgraphs)


class LastWord:
    """The warnings on a whole model."""

    def __init__(self) -> None:
        self.summaries: list[Summary] = []

    def say(self) -> None:
        summaries, self.summaries = self.summaries, []
        _say(summaries[0].options, warnings(summaries))


def details(nodes: list[Node]) -> Iterator[Message]:
    for node in _declined(nodes):
        shapes = f"{_shapes(node.inputs)} -> {_shapes(node.outputs)}"
        yield Message(_DETAIL, "", f"declined operator {node.index} {node.op} ({shapes}): {node.reason}")
    nodes = operators_among(nodes)
    shares = Counter(node.backend for node in nodes if node.backend)
    backends = f" ({', '.join(f'{count} on {name}' for name, count in shares.items())})" if shares else ""
    if nodes:
        yield Message(_DETAIL, "", f"claimed {shares.total()} of {len(nodes)} operators{backends}")


def summarize(delegation: Delegation) -> Summary:
    claim, nodes = delegation.claim, delegation.report.nodes
    stored = delegation.constants.by_index if _declined(nodes) else {}
    constants = [stored[index].start() for index in sorted(claim.packed) if index in stored]
    unmatched = {item for item, matches in claim.named.items() if not matches}
    names = [each.name for each in claim.subgraph.tensors.values()]
    model = os.path.basename(observed_name() or delegation.model.name)
    if model == UNNAMED and nodes and nodes[-1].outputs:  # it was loaded from bytes
        model = f"the model that ends in {nodes[-1].output.name[:40]!r}"
    return Summary(claim.options, nodes, constants, names, unmatched, model)


def announce(delegation: Delegation) -> None:
    """Logs what was declined, or raises TercelError if the options allow nothing to be."""
    options, nodes = delegation.options, delegation.report.nodes
    delegation.give_notes()
    declined = _declined(nodes)
    share = f"{len(operators_among(declined))} of {len(operators_among(nodes))} operators"
    if declined and options.disable_tflite_runtime_fallback:
        reasons = "; ".join(f"{node.index} {node.op} ({node.reason})" for node in declined)
        raise TercelError(f"disable-tflite-runtime-fallback is set, but {share} are declined: {reasons}")
    if threshold_of(options) <= INFO:
        _say(options, details(nodes))
    last_word = delegation.model.shared((LastWord, options), LastWord)  # a second delegate sees only what is left
    last_word.summaries.append(summarize(delegation))
    later(last_word.say)
