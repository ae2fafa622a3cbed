"""How closely a quantized model follows its float original over many samples, both under stock TFLite."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tercel.base.errors import TercelError
from tercel.graph.constant import Array
from tercel.harness.data.feeds import with_type
from tercel.harness.job import Job
from tercel.harness.parts import Part
from tercel.harness.session import Feed
from tercel.numerics.agreement import signal_and_noise
from tercel.tflite.model import Model

# Under the first, the noise is a third of the signal. The second is without the mean, which says nothing of the input.
_LEAST_DB, _LEAST_CENTRED_DB = 10.0, 3.0
_ENOUGH_VALUES = 16  # to tell how much they vary


@dataclass(frozen=True)
class PartFidelity:
    name: str  # of the tensor that is joined in
    snr_db: float
    is_lost: bool


@dataclass(frozen=True)
class OutputFidelity:
    name: str
    snr_db: float  # over all samples; infinite if the two are equal
    agreement: float | None  # the share of top-1 classes that are the same; None if it has no classes
    is_lost: bool = False  # the noise drowns it, or one of its parts
    parts: list[PartFidelity] = field(default_factory=list)  # if it is joined


class RealValued:
    """Runs a model on real values, whatever the types of its inputs and outputs."""

    def __init__(self, job: Job) -> None:
        self.job, self.session = job, job.stock()

    def with_content(self, content: bytes) -> "RealValued":
        return RealValued(replace(self.job, model=Model(f"the quantized form of {self.job.model.name}", content)))

    def restarted(self) -> "RealValued":
        """A stateful model must see the same samples as the one that it is held against."""
        return RealValued(self.job)

    def stored(self, feed: Feed) -> Feed:
        return [with_type(value, port) for value, port in zip(feed, self.session.inputs, strict=True)]

    def __call__(self, feed: Feed) -> list[Array]:
        return [
            (value.astype(np.float32) - port.zero_point) * port.scale if port.scale else value
            for value, port in zip(self.session.run(self.stored(feed)), self.session.outputs, strict=True)
        ]


def class_count(output: Array) -> int:
    """The size of the last axis that is not 1, or 0 if the output cannot be scores."""
    scores = np.squeeze(output)
    return scores.shape[-1] if scores.ndim and scores.size and scores.dtype.kind == "f" else 0


def top_classes(output: Array) -> Array:
    return output.reshape(-1, class_count(output)).argmax(-1)


def scores_position(outputs: Sequence[Array]) -> int | None:
    """Of the output that top-1 is taken from."""
    return next((position for position, output in enumerate(outputs) if class_count(output)), None)


class Tally:
    """Sums over the samples for one output, so that none has to be kept."""

    def __init__(self, parts: Sequence[Part] = ()) -> None:
        self.signal = self.noise = self._total = 0.0
        self._same = self._rows = self._count = 0
        self._parts = [(part, Tally()) for part in parts]

    def add(self, actual: Array, expected: Array) -> None:
        if expected.dtype.kind not in "biuf" or actual.shape != expected.shape:  # as when fewer boxes are found
            self.noise += 0 if np.array_equal(actual, expected) else math.inf
            return
        signal, noise = signal_and_noise(actual, expected)
        self.signal, self.noise = self.signal + signal, self.noise + noise
        finite = expected[np.isfinite(expected)]
        self._total, self._count = self._total + float(finite.sum(dtype=np.float64)), self._count + finite.size
        for part, tally in self._parts:
            if part.places.shape == expected.shape:
                tally.add(actual[part.places], expected[part.places])
        if class_count(expected):
            same = top_classes(actual) == top_classes(expected)
            self._same += int(same.sum())
            self._rows += same.size

    def result(self, name: str) -> OutputFidelity:
        ratio = self.signal / self.noise if self.noise else math.inf
        snr_db = 10 * math.log10(ratio) if ratio else -math.inf
        variation = self.signal - self._total**2 / self._count if self._count >= _ENOUGH_VALUES else math.inf
        is_flat = variation <= 1e-12 * self.signal
        is_lost = snr_db < _LEAST_DB or (not is_flat and variation < self.noise * 10 ** (_LEAST_CENTRED_DB / 10))
        results = (tally.result(part.name) for part, tally in self._parts)
        parts = [PartFidelity(each.name, each.snr_db, each.is_lost) for each in results]
        agreement = self._same / self._rows if self._rows else None
        return OutputFidelity(name, snr_db, agreement, is_lost or any(part.is_lost for part in parts), parts)


def measure(
    original: RealValued,
    quantized: RealValued,
    feeds: Iterable[Feed],
    labels: Sequence[Array] | None,
    scores: int | None,
    parts: Sequence[Sequence[Part]],
) -> tuple[list[OutputFidelity], list[float] | None]:
    """Each output's figures, and with labels the accuracy of the two models."""
    tallies = list(map(Tally, parts))
    right: list[list[float]] = []
    for position, feed in enumerate(feeds):
        expected, actual = original(feed), quantized(feed)
        for tally, ours, theirs in zip(tallies, actual, expected, strict=True):
            tally.add(ours, theirs)
        if labels is not None and scores is not None:
            right.append([_share_right(outputs[scores], labels[position]) for outputs in (expected, actual)])
    outputs = [tally.result(port.alias) for tally, port in zip(tallies, original.session.outputs, strict=True)]
    return outputs, np.mean(right, axis=0).tolist() if right else None


def _share_right(scores: Array, labels: Array) -> float:
    classes = top_classes(scores)
    if labels.size not in (1, classes.size):
        raise TercelError(f"a sample has {labels.size} labels, but the model gives {classes.size} classes for it")
    return float(np.mean(classes == labels))
