"""Decides how many threads run a plan, and on which cores."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Collection

from tercel.base.machine.control_groups import cpu_quota
from tercel.base.machine.system_files import read_numbers, read_words
from tercel.base.tuples import NamedTuple

# Cores of one design differ by less: turbo bins, or the two big clusters of an RK3588.
_SAME_CLASS = 0.87
_SPEED_FILES = ("cpu_capacity", "cpufreq/cpuinfo_max_freq")


class Placement(NamedTuple):
    threads: int
    cores: tuple[int, ...] = ()  # every thread may use any of these; none leaves it to the system


def allowed_cores() -> set[int]:
    """What taskset and cpusets leave to the process."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


@functools.cache
def _speeds(root: str, cores: tuple[int, ...]) -> dict[int, int]:
    """By the first measure that every core has and that tells some apart. Empty if there is none."""
    for name in _SPEED_FILES:
        speeds = read_numbers(*(f"{root}/sys/devices/system/cpu/cpu{core}/{name}" for core in cores))
        if len(speeds) == len(cores) and len(set(speeds)) > 1:
            return dict(zip(cores, speeds, strict=True))
    return {}


@functools.cache
def _physical_core(root: str, core: int) -> object:
    """The same for hyperthreads of one core."""
    return tuple(read_words(f"{root}/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")) or core


def _fastest(speeds: dict[int, int], threads: int, root: str) -> tuple[int, ...]:
    """Whole classes of cores, so that the system can still balance several interpreters among them.

    A slow core of its own gives a thread more than half of a fast one, so only separate cores count.
    """
    ranked = sorted(speeds, key=speeds.__getitem__, reverse=True)
    separate = list({_physical_core(root, core): speeds[core] for core in ranked}.values())
    slowest_needed = separate[min(threads, len(separate)) - 1]
    chosen = sorted(itertools.takewhile(lambda core: speeds[core] >= _SAME_CLASS * slowest_needed, ranked))
    return tuple(chosen) if len(chosen) < len(ranked) else ()


def place(threads: int, affinity: str | tuple[int, ...], allowed: Collection[int], root: str = "") -> Placement:
    """`affinity` is the option: "auto", "off" or some cores. `root` goes before the system's paths."""
    if affinity == "off":
        return Placement(threads)
    # Threads beyond a quota use it up by spinning, and then all of them are stopped.
    threads = min(threads, math.ceil(min(cpu_quota(root), threads)))
    if not isinstance(affinity, str):
        return Placement(threads, tuple(core for core in affinity if core in allowed))
    speeds = _speeds(root, tuple(sorted(allowed)))
    return Placement(threads, _fastest(speeds, threads, root) if speeds else ())
