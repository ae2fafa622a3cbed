"""Elementwise work that a node does on its result while that is still in cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tercel.graph.ir import Tensor


@dataclass(frozen=True, slots=True)
class Stage:
    """One step of an epilogue.

    kind     operand                              numbers
    clamp                                         low, high
    add      a tensor of the output's shape, or
             one with fewer channels
    slope    a constant, one for each channel
    other    (a function, such as "gelu")
    """

    kind: str
    operand: Tensor | None = None
    numbers: tuple[float, ...] = ()
