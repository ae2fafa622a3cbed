"""Compares a quantized model with its float original, tensor by tensor."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tercel.base.errors import TercelError
from tercel.commands.precision.tensor_statistics import signal_to_noise
from tercel.graph.ir import Node
from tercel.harness.job import Job
from tercel.harness.probe import Probe, Values, indices
from tercel.harness.session import Port
from tercel.numerics.contract import magnitude
from tercel.ops.accuracy import converts, may_cancel
from tercel.ops.operator import Trait, has_trait

_EIGHT_BITS_DB = 40.0  # about what is left of a bell-shaped signal that is rounded to 8 bits
_NEGLIGIBLE = 1e-5
ALIKE_DB = 3.0  # below it, two tensors have little in common


@dataclass(frozen=True)
class Counterpart:
    tensor: int  # in the float model
    name: str
    matched_by: str  # "name", "structure" or "values"
    snr_db: float  # infinite where the two are equal
    drop_db: float  # from the noisiest of the operator's inputs


def _may_centre(node: Node) -> bool:
    return node.op == "SUB" or (has_trait(node, Trait.REDUCTION) and may_cancel(node))


def may_be_folded(node: Node) -> bool:
    """By a converter, into the quantization or the weights of the operator before. The values tell whether it was."""
    return has_trait(node, Trait.FUNCTION) or converts(node)


class FloatOriginal:
    """It runs on stock TFLite, with the real values of the quantized model's inputs."""

    def __init__(self, job: Job, ours: Probe, ports: list[Port], feed: Values) -> None:
        self._ours = ours
        model, theirs = job.model, job.inputs()
        self.probe = probe = Probe(model, job.signature)
        if len(theirs) != len(ports):
            raise TercelError(f"{model.name} has {len(theirs)} inputs, but {ours.model.name} has {len(ports)}")
        by_alias = {port.alias: port for port in theirs}
        if len(by_alias) == len(ports) and by_alias.keys() == {port.alias for port in ports}:
            theirs = [by_alias[port.alias] for port in ports]
        self._inputs = {port.index: other.index for port, other in zip(ports, theirs, strict=True)}
        given = {}
        for port, other in zip(ports, theirs, strict=True):
            value = feed[port.index]
            wanted = other.dynamic_shape
            if value.ndim != len(wanted) or any(
                w not in (-1, s) for s, w in zip(value.shape[1:], wanted[1:], strict=True)
            ):
                raise TercelError(f"{model.name} takes {list(wanted)} for {other.alias!r}, not {list(value.shape)}")
            if other.dtype.kind == "f":
                value = ours.real(port.index, value).astype(other.dtype)
            elif other.dtype != port.dtype or (other.scale, other.zero_point) != (port.scale, port.zero_point):
                raise TercelError(f"{model.name} is no float original: {other.alias!r} takes {other.dtype.name}")
            given[other.index] = value
        self.values = probe.run(given, probe.producers).values
        self._readers = defaultdict(list)
        for node in probe.graph.nodes:
            for tensor in indices(node.inputs):
                self._readers[tensor].append(node)

    def counterparts(self, values: Values) -> dict[int, Counterpart]:
        """For those of the quantized model's tensors that have one."""
        ours = self._ours
        found = {tensor: (other, "structure", math.inf) for tensor, other in self._inputs.items()}
        for tensor in ours.producers:
            if values[tensor].size and (match := self._match(tensor, values, {t: m[0] for t, m in found.items()})):
                found[tensor] = match
        if ours.producers and found.keys() == self._inputs.keys():
            raise TercelError(f"no tensor of {self.probe.model.name} matches one of {ours.model.name}")
        # An exact input has no ratio to drop from, so that of a sound layer stands in.
        ratios = [snr for *_, snr in found.values() if math.isfinite(snr)]
        ceiling = max(_EIGHT_BITS_DB, float(np.median(ratios or [0])))
        result = {}
        levels: dict[int, float] = {}  # the ratio that each tensor hands on
        sizes: dict[int, float] = {}
        cancelled: set[int] = set()
        for tensor, (other, how, snr) in found.items():
            sources = self._sources(tensor, set(found))
            before = min([ceiling, *(levels[each] for each in sources)])
            size = magnitude(self.probe.real(other, self.values[other]))
            source_size = max((sizes[each] for each in sources), default=0.0)
            # Such as the mean of centred values: it is rounding noise in both models, and its ratio says nothing.
            is_sum = sources and _may_centre(ours.graph.nodes[ours.producers[tensor]])
            if (is_sum or sources & cancelled) and size <= _NEGLIGIBLE * source_size:
                cancelled.add(tensor)
            levels[tensor], sizes[tensor] = (before, source_size) if tensor in cancelled else (snr, size)
            drop = before - levels[tensor] if levels[tensor] < before else 0.0
            result[tensor] = Counterpart(other, self.probe.graph.tensors[other].name, how, snr, drop)
        return result

    def _sources(self, tensor: int, matched: set[int]) -> set[int]:
        """The nearest matched tensors that it is made of."""
        nodes = [self._ours.graph.nodes[index] for index in self._ours.ancestors(tensor, matched)]
        return {each for node in nodes for each in indices(node.inputs)} & matched

    def _match(self, tensor: int, values: Values, matched: dict[int, int]) -> tuple[int, str, float] | None:
        """Names and structure propose, and the values choose: parallel branches look alike, and names can mislead."""
        ours, probe = self._ours, self.probe
        producer = ours.graph.nodes[ours.producers[tensor]]
        op, name = producer.op, ours.graph.tensors[tensor].name
        real = ours.real(tensor, values[tensor])
        sources = [matched[each] for each in sorted(self._sources(tensor, set(matched)))]
        reachable = [each for source in sources for each in self._through(source, converts)]
        made = [t for each in reachable for node in self._readers[each] if node.op == op for t in indices(node.outputs)]
        near = sources if converts(producer) else [each for t in made for each in self._through(t, may_be_folded, 2)]
        named = [t for t in probe.producers if name and probe.graph.tensors[t].name == name]

        def best(candidates: list[int]) -> tuple[float, int] | None:
            fitting = [t for t in dict.fromkeys(candidates) if t in self.values and self.values[t].shape == real.shape]
            ratios = [(signal_to_noise(real, probe.real(t, self.values[t])), t) for t in fitting]
            return max(ratios, key=lambda pair: pair[0], default=None)

        if choice := best(named + near):
            return choice[1], "name" if choice[1] in named else "structure", choice[0]
        choice = best([t for t in probe.producers if t not in matched.values()]) if np.any(real) else None
        return (choice[1], "values", choice[0]) if choice and choice[0] >= ALIKE_DB else None

    def _through(self, tensor: int, passes: Callable[[Node], bool], depth: int = 4) -> list[int]:
        """The tensor, and those that follow from it alone by way of such operators."""
        readers = [node for node in self._readers[tensor] if passes(node)] if depth else []
        alone = [node for node in readers if all(t == tensor or t not in self.values for t in indices(node.inputs))]
        return [tensor, *(each for node in alone for each in self._through(node.output.index, passes, depth - 1))]
