"""What becomes of the names in the option backends. Arm NN takes any, and skips those that it lacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tercel.base.tuples import NamedTuple
from tercel.options.values import Options


class Named(NamedTuple):
    """What has come of looking for the backends that the option names."""

    names: tuple[str, ...]  # as the backends spell them
    loaded: dict[str, Any]
    unusable: dict[str, str]  # for each that is broken or unavailable, a sentence that says so
    others: list[str]  # the names that would have been found
    notes: list[str]


def without_missing(named: Named, known: Sequence[str], may_fall_back: bool) -> tuple[tuple[str, ...], list[str]]:
    """The backends to use, and a note for any that is missing or cannot run."""
    names, present = named.names, [*known, *named.loaded]
    missing = [name for name in names if name not in present]
    if not missing:
        return names, []
    # Such a list is written for Arm NN, where CpuRef at the end catches what is left. TFLite does that much faster.
    usable = tuple(name for name in names if name in present and (name != "CpuRef" or name == names[0]))
    usable = usable or Options.backends
    if "CpuRef" in names and "CpuRef" not in usable and not may_fall_back:
        usable += ("CpuRef",)
    reasons = [named.unusable[name] for name in missing if name in named.unusable]
    if unknown := [name for name in missing if name not in named.unusable]:
        reasons.append(f"there is no backend {' or '.join(unknown)}")
    return usable, [f"{reason}, so {','.join(usable)} is used" for reason in reasons]
