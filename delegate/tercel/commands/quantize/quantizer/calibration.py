"""Runs the float model on samples, and finds the range that each tensor's 256 steps are to cover."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tercel.base.errors import TercelError
from tercel.commands.quantize.quantizer.float_graph import FloatGraph
from tercel.commands.quantize.quantizer.operators import (
    INT8_VERSIONS,
    RANKING,
    SATURATION,
    STEPS,
    activations,
    constants,
    floats,
    is_float,
    passes_values_on,
)
from tercel.graph.constant import Array
from tercel.graph.ir import Graph, Tensor
from tercel.harness.session import Feed, RunError, Session, make_delegate
from tercel.ops.operator import Trait, has_trait, operands_of
from tercel.tflite.writer import isolate_subgraph

Feeds = Callable[[], Iterable[Feed]]
Range = tuple[float, float]

_EVERYTHING = (-math.inf, math.inf)
_BINS = 2048
_FRACTIONS = np.linspace(1, 0.1, 91)  # of each end of a range, among which the least squared error is sought


@dataclass(frozen=True)
class Calibration:
    ranges: dict[Tensor, Range]  # each holds 0
    means: dict[Tensor, Array]  # of each channel of what a layer with weights reads


def calibrate(
    source: FloatGraph, masks: Collection[Tensor], feeds: Feeds, method: str, percentile: float
) -> Calibration:
    observer = _Observer(source)
    seen = _extremes(source.graph, masks, observer.run(feeds))
    bounds, exact = _what_matters(source.graph, seen.ranges)
    ranges = {t: _within(each, bounds.get(t, _EVERYTHING)) for t, each in seen.ranges.items()}
    if method != "minmax":
        counts = {t: np.zeros(_BINS) for t, (low, high) in ranges.items() if t not in exact and high - low > 1e-20}
        for values in observer.run(feeds):
            for tensor, histogram in counts.items():
                histogram += _histogram(values[tensor], ranges[tensor])
        for tensor, histogram in counts.items():
            if histogram.any():
                whole = ranges[tensor]
                ranges[tensor] = (
                    _least_error(histogram, whole) if method == "mse" else _cut(histogram, whole, percentile)
                )
    return Calibration(ranges, seen.means)


class _Observer:
    """The float model, with every tensor that may be quantized as an output."""

    def __init__(self, source: FloatGraph) -> None:
        graph, stored = source.graph, source.model.graph(source.subgraph)
        nodes = [node for node in graph.nodes if node.op in INT8_VERSIONS]
        wanted = {t for node in nodes for t in (*node.inputs, *node.outputs)} | set(graph.outputs)
        made = [t for node in graph.nodes for t in floats(node.outputs) if t in wanted]
        self._inputs, self._outputs = graph.inputs, list(dict.fromkeys([*made, *graph.outputs]))
        stored.outputs = [stored.tensors[tensor.index] for tensor in self._outputs]
        self._model = isolate_subgraph(source.model, stored)
        self._session: Session | None = None

    def run(self, feeds: Feeds) -> Iterator[dict[Tensor, Array]]:
        inputs, count = self._inputs, 0
        for count, feed in enumerate(feeds(), 1):
            if len(feed) != len(inputs):
                raise TercelError(f"sample {count} has {len(feed)} arrays, but the model has {len(inputs)} inputs")
            values = zip([*inputs, *self._outputs], [*feed, *self._results(feed)], strict=True)
            yield {tensor: value for tensor, value in values if is_float(tensor)}
        if not count:
            raise TercelError("there are no samples to calibrate with")

    def _results(self, feed: Feed) -> list[Array]:
        if self._session is None:
            try:
                self._session = Session(self._model)
                return self._session.run(feed)
            except RunError as error:
                try:  # tercel has custom operators that stock lacks
                    self._session = Session(self._model, delegate=make_delegate({}))
                    return self._session.run(feed)
                except TercelError:
                    raise error from None
        return self._session.run(feed)


def _extremes(graph: Graph, masks: Collection[Tensor], samples: Iterable[dict[Tensor, Array]]) -> Calibration:
    sources = {node.input(operands.source) for node in graph.nodes if (operands := operands_of(node.op))}
    ranges: dict[Tensor, Range] = {}
    sums: dict[tuple[Tensor, int], Array] = {}
    counts: dict[tuple[Tensor, int], int] = {}
    for number, values in enumerate(samples, 1):
        for tensor, value in values.items():
            low, high = float(value.min(initial=0)), float(value.max(initial=0))
            if math.isnan(low) or (math.isinf(high - low) and tensor not in masks):
                what = "NaN" if math.isnan(low) else "infinity"
                raise TercelError(f"tensor {tensor.name!r} holds {what} on calibration sample {number}")
            if tensor in masks:
                continue
            before = ranges.get(tensor, (0.0, 0.0))
            ranges[tensor] = min(low, before[0]), max(high, before[1])
            if tensor in sources and value.size and value.ndim:
                rows = value.reshape(-1, value.shape[-1])
                key = tensor, rows.shape[1]
                sums[key] = sums.get(key, 0) + rows.sum(axis=0).astype(np.float64)
                counts[key] = counts.get(key, 0) + len(rows)
    return Calibration(ranges, {key[0]: total / counts[key] for key, total in sums.items()})


def _what_matters(graph: Graph, seen: Mapping[Tensor, Range]) -> tuple[dict[Tensor, Range], set[Tensor]]:
    """The values of each tensor that its readers tell apart, and the tensors whose extremes must not be cut off.

    The extremes of a model's outputs, and of what is ranked, are the answer.
    """
    bounds = dict.fromkeys(graph.outputs, _EVERYTHING)
    exact = {*graph.inputs, *graph.outputs}
    gated = {frozenset((node.input(), node.output)) for node in graph.nodes if node.op == "LOGISTIC"}
    for node in reversed(graph.nodes):
        passes_on = passes_values_on(node)
        needed = SATURATION.get(node.op, _EVERYTHING)
        if node.op == "MUL" and frozenset(node.reads()) in gated:  # a SiLU, whose gate is shut from there down
            needed = SATURATION["LOGISTIC"][0], math.inf
        if passes_on:
            # A slice needs only what it has held, so a detector's scores are not coarsened by logits far below zero.
            held = seen if has_trait(node, Trait.SLICES) else {}
            needed = hull(_within(held.get(t, _EVERYTHING), bounds.get(t, _EVERYTHING)) for t in node.outputs)
        if node.op in ("MAXIMUM", "MINIMUM"):
            for value in (tensor.value for tensor in constants(node)):
                limits = (float(value.min()), math.inf) if node.op == "MAXIMUM" else (-math.inf, float(value.max()))
                needed = _within(needed, limits)
        is_exact = node.op in RANKING or ((passes_on or node.op in SATURATION) and not exact.isdisjoint(node.outputs))
        for tensor in activations(node):
            bounds[tensor] = hull([needed, bounds.get(tensor, needed)])
            if is_exact:
                exact.add(tensor)
    return bounds, exact


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return min(lows), max(highs)


def _within(seen: Range, bounds: Range) -> Range:
    return min(max(seen[0], bounds[0]), 0.0), max(min(seen[1], bounds[1]), 0.0)


def _histogram(values: Array, whole: Range) -> Array:
    """Zeros are left out, since every range holds them exactly."""
    low, high = whole
    positions = np.clip(values.ravel(), low, high)
    zeros = positions.size - np.count_nonzero(positions != 0)
    positions = np.append(positions, np.float32(0))
    positions *= np.float32(_BINS / (high - low))
    positions -= np.float32(low * _BINS / (high - low))
    bins = np.minimum(positions.astype(np.int16), _BINS - 1)
    counts = np.bincount(bins, minlength=_BINS)
    counts[bins[-1]] -= zeros + 1
    return counts


def _cut(histogram: Array, whole: Range, percentile: float) -> Range:
    """Leaves out the same share of the values at each end."""
    edges, tail = np.linspace(*whole, _BINS + 1), histogram.sum() * (1 - percentile / 100)
    below, above = (np.searchsorted(np.cumsum(counts), tail, "right") for counts in (histogram, histogram[::-1]))
    return min(float(edges[below]), 0.0), max(float(edges[_BINS - above]), 0.0)


def _least_error(histogram: Array, whole: Range) -> Range:
    """Weighs the error of clipping at each end against that of rounding, which is a twelfth of a squared step."""
    centres = whole[0] + (np.arange(_BINS) + 0.5) * (whole[1] - whole[0]) / _BINS
    lows, highs = whole[0] * _FRACTIONS, whole[1] * _FRACTIONS
    below = (np.maximum(lows[:, None] - centres, 0) ** 2 * histogram).sum(axis=1)
    above = (np.maximum(centres - highs[:, None], 0) ** 2 * histogram).sum(axis=1)
    rounding = ((highs - lows[:, None]) / STEPS) ** 2 / 12 * histogram.sum()
    low, high = divmod(int(np.argmin(below[:, None] + above + rounding)), len(_FRACTIONS))
    return float(lows[low]), float(highs[high])
