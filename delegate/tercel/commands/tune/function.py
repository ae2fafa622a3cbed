"""Times each layer's candidates on this machine, and saves those that beat the defaults."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tercel.backends.selection import read_options
from tercel.base.files import FilePath, check_output
from tercel.base.machine.system_files import cpu_identity
from tercel.commands.tune.trials import Trial
from tercel.graph.constant import Array
from tercel.harness.data.sizes import Shapes
from tercel.harness.job import Job
from tercel.harness.runtime import OnRuntime
from tercel.harness.timing import Progress, check_seconds, interleave
from tercel.options.tuning.keys import Key, Layer, Values
from tercel.options.tuning.saving import DEFAULT_FILE, existing, save
from tercel.tflite.model import Model

_CLEAR_WIN = 0.97  # of the time of the value so far
_SHARE_TO_CONFIRM = 0.35  # of the time for one choice
_SHARE_OF_WHOLE_MODEL = 0.15  # of all the time


@dataclass(frozen=True)
class Change:
    operators: list[int]  # of all the layers in the model that are alike
    layer: str  # as the file describes it
    choice: str
    default: int | str
    value: int | str
    before_ms: float  # of those layers together, in the confirming round
    after_ms: float


@dataclass(frozen=True)
class Tuning(OnRuntime):
    model: str
    file: str
    cpu: str
    threads: int
    layers: int  # the different ones that have a choice
    candidates: int  # the values that were timed against a default
    changes: list[Change]  # those that are saved
    before_ms: float  # the median of a whole invoke with the defaults
    after_ms: float  # and with the changes
    speedup: float  # the median over the rounds
    speedup_low: float  # the lower quartile
    speedup_high: float  # the upper quartile


def clear_winners(times: Array) -> Array:
    """From seconds by trial, round and layer, each layer's best trial: the first, unless another wins clearly."""
    with np.errstate(divide="ignore", invalid="ignore"):  # a layer in a branch that is not taken has no time
        typical, upper = np.percentile(times / times[0], [50, 75], axis=1)
    return np.where((typical < _CLEAR_WIN) & (upper < 1), typical, 1).argmin(axis=0)


class _Search:
    """Settles one choice of every layer at a time, in the order in which the lowerings ask."""

    def __init__(self, start: Callable[[Values], Trial], tick: Callable[[], None]) -> None:
        self._start, self._tick = start, tick
        self._best = start({})
        self._settled: set[Key] = set()
        self.asked = set(self._best.choices)
        self.values: dict[Key, int | str] = {}
        self.changes: list[Change] = []
        self.candidates = 0

    @property
    def layers(self) -> int:
        return len({key.layer for key in self._settled})

    def run(self, deadline: float) -> None:
        while keys := [key for key, choice in self._best.choices.items() if choice.others and key not in self._settled]:
            stages = max(Counter(key.layer for key in keys).values())
            first: dict[Layer, Key] = {key.layer: key for key in reversed(keys)}
            self._settle(list(first.values()), time.perf_counter() + (deadline - time.perf_counter()) / stages)
            self._settled.update(first.values())

    def _settle(self, keys: list[Key], deadline: float) -> None:
        others = {key: self._best.choices[key].others for key in keys}
        self.candidates += sum(map(len, others.values()))
        # A layer with few candidates goes round them again, so that each trial has a value for it.
        tries = [
            {key: values[number % len(values)] for key, values in others.items()}
            for number in range(max(map(len, others.values())))
        ]
        picks = clear_winners(self._time(keys, tries, deadline, 1 - _SHARE_TO_CONFIRM))
        winners = {key: tries[pick - 1][key] for key, pick in zip(keys, picks, strict=True) if pick}
        if not winners:
            return
        times = self._time(list(winners), [winners], deadline, 1)
        for key, confirmed, rounds in zip(winners, clear_winners(times), times.transpose(2, 0, 1), strict=True):
            if confirmed:
                operators = sorted(op for _, op in self._best.places[key.layer])
                before_ms = 1e3 * float(np.median(rounds[0]))
                after_ms = before_ms * float(np.median(rounds[1] / rounds[0]))
                self.values[key], default = winners[key], self._best.choices[key].default
                self.changes.append(
                    Change(operators, key.layer.description, key.name, default, winners[key], before_ms, after_ms)
                )
        self._best = self._start(self.values)
        self.asked.update(self._best.choices)

    def _time(self, keys: list[Key], tries: Sequence[Values], deadline: float, share: float) -> Array:
        """Seconds by trial, round and key. The first trial has the values so far."""
        trials = [self._best, *(self._start({**self.values, **values}) for values in tries)]
        places = [self._best.places[key.layer] for key in keys]
        seconds = max((deadline - time.perf_counter()) * share, 1e-3)
        rounds = interleave([trial.layer_timer(places) for trial in trials], seconds, False, lambda _: self._tick())
        return np.array([[np.median(block, axis=0) for block in blocks] for blocks in rounds])


def tune(
    model: Model | FilePath,
    *,
    output_file: FilePath | None = None,
    threads: int = 1,
    input_file: FilePath | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    options: Mapping[str, object] | None = None,
    seconds: float = 20.0,
    progress: Progress = lambda activity, done: None,
) -> Tuning:
    """Searches for about `seconds`, and merges the result into `output_file`.

    That is by default the file that the option tuning-file names, or else tercel-tuning.json.
    """
    check_seconds(seconds)
    job = Job(model, input_file, shapes, signature, options, threads)
    parsed = read_options(job.options)
    path = (parsed.tuning_file or DEFAULT_FILE) if output_file is None else os.fspath(output_file)
    check_output(path, job.model.name, input_file)
    existing(path)
    feeds = job.feeds()[:1]  # where sizes follow the data, others would run other plans, which no trial times
    begin = time.perf_counter()

    def tick() -> None:
        progress("timing", min((time.perf_counter() - begin) / seconds, 1))

    search = _Search(lambda values: Trial(job, feeds, values), tick)
    search.run(begin + seconds * (1 - _SHARE_OF_WHOLE_MODEL))
    trials = [Trial(job, feeds, values, timers=False) for values in ({}, search.values)[: 2 if search.values else 1]]
    rounds = interleave([trial.invoke for trial in trials], seconds * _SHARE_OF_WHOLE_MODEL, False, lambda _: tick())
    before, after = (np.array([np.median(block) for block in blocks]) for blocks in (rounds[0], rounds[-1]))
    if np.percentile(before / after, 75) < 1:  # the layers gained at the cost of their neighbours
        search.values, search.changes, after = {}, [], before
    save(path, dict.fromkeys(search.asked) | search.values)
    low, speedup, high = np.percentile(before / after, [25, 50, 75]).tolist()
    return Tuning(
        model=job.model.name,
        file=path,
        cpu=cpu_identity(),
        threads=parsed.number_of_threads or threads,
        layers=search.layers,
        candidates=search.candidates,
        changes=sorted(search.changes, key=lambda change: change.operators),
        before_ms=1e3 * float(np.median(before)),
        after_ms=1e3 * float(np.median(after)),
        speedup=speedup,
        speedup_low=low,
        speedup_high=high,
    )
