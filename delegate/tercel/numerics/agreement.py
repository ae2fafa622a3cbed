"""Decides whether tercel's values for an output agree with TFLite's.

TFLite has no single answer. Its kernel sets round differently, and in a quantized network those differences grow
to several steps. So each value is held against the nearest that any set gives, and may stray in proportion to how
far the sets stray from one another.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tercel.graph.constant import Array
from tercel.numerics.contract import distance, widened

FLOAT_TOLERANCE = 1e-4  # of the output's largest value
_MEAN_FACTOR, _WORST_FACTOR = 2, 4  # times the mean and the largest distance between TFLite's kernel sets
_MEAN_STEPS, _WORST_STEPS = 0.25, 4  # added to those, for a quantized output
_TIE_SHARE = 1e-3  # of indices or truth values, which a last bit decides where two candidates tie


@dataclass(frozen=True)
class OutputDifference:
    name: str
    agrees: bool
    unit: str  # "value", "steps" of a quantized output, or the "share" of indices and the like that differ
    largest: float  # from stock's value. Infinite where only one of the two is finite, or the shapes differ.
    within_tflite: float  # the same measure between TFLite's own kernel sets
    magnitude: float  # stock's largest finite value, in the same unit
    not_finite: int  # how many of stock's values are NaN or infinite
    problem: str  # empty if it agrees
    note: str = ""  # why it agrees although it is over the limits


def judge(name: str, ours: Sequence[Array], witnesses: Sequence[Sequence[Array]], step: float) -> OutputDifference:
    """Each sequence holds the output for every sample. The first witness is stock.

    `step` is the distance between the stored values of a quantized output, and 0 for any other.
    """
    layout = _layout(ours)
    peers = [_flatten(witness) for witness in witnesses if _layout(witness) == layout]
    if not peers:
        got, wanted = next(pair for pair in zip(layout, _layout(witnesses[0]), strict=True) if pair[0] != pair[1])
        return OutputDifference(name, False, "value", np.inf, 0.0, 0.0, 0, f"it is {got}, where stock gives {wanted}")
    values = _flatten(ours)
    if not step and values.dtype.kind not in "fc":
        return _judge_labels(name, values, peers)

    unit = step or 1.0
    distances = [distance(values, peer) / unit for peer in peers]
    nearest = np.minimum.reduce(distances)
    gaps = [_finite(distance(a, b)) / unit for a, b in itertools.combinations(peers, 2)]
    mean_gap, worst_gap = max(map(_mean, gaps), default=0.0), max(map(_largest, gaps), default=0.0)
    finite = _finite(peers[0])
    magnitude = _largest(np.abs(widened(finite))) / unit
    rounding = max(FLOAT_TOLERANCE, 2 * float(np.finfo(values.dtype).eps)) * magnitude + 1e-30 if not step else 0.0
    limits = {
        "largest": (_largest(nearest), _WORST_FACTOR * worst_gap + (rounding or _WORST_STEPS)),
        # One step in a handful of values says nothing about their mean.
        "mean": (_mean(nearest), _MEAN_FACTOR * mean_gap + (rounding or _MEAN_STEPS + 1 / max(values.size, 1) ** 0.5)),
    }
    problems = [f"the {what} error is {x:.3g}, over {limit:.3g}" for what, (x, limit) in limits.items() if x > limit]
    if np.isinf(nearest).any():
        problems = [f"NaN or infinity differs in {np.isinf(nearest).sum()} of {values.size} values"]
    return OutputDifference(
        name=name,
        agrees=not problems,
        unit="steps" if step else "value",
        largest=_largest(distances[0]),
        within_tflite=worst_gap,
        magnitude=magnitude,
        not_finite=values.size - finite.size,
        problem=problems[0] if problems else "",
    )


def signal_and_noise(actual: Array, expected: Array) -> tuple[float, float]:
    """Sums of squares, where the expected value is finite. A NaN there makes the noise infinite."""
    finite = np.isfinite(expected)
    signal = expected[finite].astype(np.float64)
    return float(np.square(signal).sum()), float(np.square(distance(actual[finite], signal)).sum())


def _judge_labels(name: str, values: Array, peers: list[Array]) -> OutputDifference:
    """Indices, truth values and strings are right or wrong: their distance means nothing."""
    strays = _mean(np.logical_and.reduce([values != peer for peer in peers]))
    gap = max((_mean(a != b) for a, b in itertools.combinations(peers, 2)), default=0.0)
    problem = f"{strays:.2%} of the values differ" if strays > _MEAN_FACTOR * gap + _TIE_SHARE else ""
    return OutputDifference(name, not problem, "share", _mean(values != peers[0]), gap, 1.0, 0, problem)


def _layout(samples: Sequence[Array]) -> list[str]:
    return [f"{'string' if x.dtype.kind in 'SUO' else x.dtype.name} {list(x.shape)}" for x in samples]


def _flatten(samples: Sequence[Array]) -> Array:
    return np.concatenate([sample.reshape(-1) for sample in samples])


def _finite(values: Array) -> Array:
    return values[np.isfinite(values)]


def _mean(values: Array) -> float:
    return float(values.mean()) if values.size else 0.0


def _largest(values: Array) -> float:
    return float(values.max(initial=0))
