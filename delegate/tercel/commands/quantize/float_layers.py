"""Chooses the layers that stay in float: those that the user names, and those that an agreement needs."""

import difflib
import fnmatch
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from tercel.base.errors import TercelError
from tercel.base.text import counted, ranges
from tercel.commands.quantize.fidelity import RealValued, Tally, top_classes
from tercel.commands.quantize.quantizer import AnyQuantizer, Layer
from tercel.harness.data.datasets import Samples
from tercel.harness.timing import Progress

_RANKING_SAMPLES = 16  # each layer costs a run of all of them
SEARCH_SAMPLES = 1000
_MAX_PRUNED = 16


def named_layers(layers: Sequence[Layer], skip: Iterable[int | str]) -> set[int]:
    chosen: set[int] = set()
    for entry in map(str, skip):
        # A name may have commas and brackets of its own.
        words = [entry] if any(layer.name == entry for layer in layers) else map(str.strip, entry.split(","))
        for word in words:
            found = _matching(layers, word)
            if not found:
                raise TercelError(f"--skip {word!r} matches no layer: {_hint(layers, word)}")
            chosen |= found
    return chosen


def _matching(layers: Sequence[Layer], word: str) -> set[int]:
    if span := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", word):
        found = {layer.index for layer in layers if int(span[1]) <= layer.index <= int(span[2] or span[1])}
        if found:  # else it may be a name: those from ONNX are often numbers
            return found
    exact = {layer.index for layer in layers if layer.name == word}
    return exact or {layer.index for layer in layers if layer.op == word or fnmatch.fnmatchcase(layer.name, word)}


def _hint(layers: Sequence[Layer], word: str) -> str:
    names = [layer.name for layer in layers] + [layer.op for layer in layers]
    if not re.fullmatch("[0-9-]*", word):
        if any(word in layer.name for layer in layers):
            return f"for all names that contain it, write '*{word}*'"
        close = [name for name in names if name.lower() == word.lower()] or difflib.get_close_matches(word, names, 1)
        if close:
            return f"did you mean {close[0]!r}?"
    example = f", with names such as {layers[0].name!r}" if layers else ""
    return f"the layers are {ranges(layer.index for layer in layers) or 'none'}{example}"


def int8_layers(quantizer: AnyQuantizer, skip: Collection[int]) -> list[int]:
    """A layer that only moves values follows its neighbours, so more may stay float than `skip` has."""
    floats = {layer.index for layer in quantizer.left_in_float(skip)}
    return [layer.index for layer in quantizer.layers if layer.index not in floats]


def fewest_that_reach(ranked: Sequence[int], reaches: Callable[[frozenset[int]], bool]) -> frozenset[int] | None:
    """A short start of the ranking that is enough, less those that it does not need. None if all are too few."""
    low, high = -1, 0  # `low` layers are too few
    while not reaches(frozenset(ranked[:high])):
        if high == len(ranked):
            return None
        low, high = high, min(max(2 * high, 1), len(ranked))
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if reaches(frozenset(ranked[:middle])) else (middle, high)
    kept = frozenset(ranked[:high])
    for index in list(reversed(ranked[:high]))[1 : _MAX_PRUNED + 1]:
        if reaches(kept - {index}):
            kept -= {index}
    return kept


class AgreementSearch:
    """Top-1 is of the output at `scores`."""

    def __init__(
        self, original: RealValued, quantizer: AnyQuantizer, io: str, samples: Samples, scores: int, progress: Progress
    ) -> None:
        self._original, self._quantizer, self._io = original, quantizer, io
        self._samples, self._scores, self._progress = samples, scores, progress

    def run(self, skip: set[int], target: float) -> tuple[frozenset[int], float]:
        """The layers to keep in float besides `skip`, and the agreement that they give."""
        self._progress("running the float model", 0.0)
        original, candidates = self._original.restarted(), int8_layers(self._quantizer, skip)
        expected = [top_classes(original(feed)[self._scores]).astype(np.int32) for feed in self._samples]
        tried: dict[frozenset[int], float] = {}

        def reaches(kept: frozenset[int]) -> bool:
            if kept not in tried:
                self._progress(f"trying {counted(len(kept), 'layer')} in float", 0.7 if kept else 0.05)
                model = self._build(skip | kept)
                pairs = zip(self._samples, expected, strict=True)
                same = sum(int((top_classes(model(feed)[self._scores]) == top).sum()) for feed, top in pairs)
                tried[kept] = same / sum(top.size for top in expected)
            return tried[kept] >= target or math.isclose(tried[kept], target)

        kept = frozenset[int]() if reaches(frozenset()) else fewest_that_reach(self._ranked(candidates, skip), reaches)
        if kept is None:
            best = max(tried, key=lambda each: (tried[each], -len(each)))
            raise TercelError(
                f"no model with quantized layers reached an agreement of {100 * target:g}% on "
                f"{counted(len(self._samples), 'sample')}, so none is written: the best was {tried[best]:.2%}, "
                f"with {len(best)} of {counted(len(candidates), 'layer')} in float"
            )
        return kept, tried[kept]

    def _build(self, skip: Collection[int]) -> RealValued:
        return self._original.with_content(self._quantizer.build(skip, self._io))

    def _ranked(self, candidates: Sequence[int], skip: set[int]) -> list[int]:
        """By the noise in the scores when only that layer is int8, the most first, short of a wholly float model."""
        few = list(self._samples.split(_RANKING_SAMPLES)[0])
        original = self._original.restarted()
        expected = [original(feed)[self._scores] for feed in few]

        def noise(index: int) -> float:
            self._progress("ranking the layers", 0.1 + 0.6 * candidates.index(index) / len(candidates))
            model, tally = self._build(skip | set(candidates) - {index}), Tally()
            for feed, scores in zip(few, expected, strict=True):
                tally.add(model(feed)[self._scores], scores)
            return tally.noise

        ranked = sorted(candidates, key=noise, reverse=True)
        while ranked and not int8_layers(self._quantizer, skip | set(ranked)):
            ranked.pop()
        return ranked
