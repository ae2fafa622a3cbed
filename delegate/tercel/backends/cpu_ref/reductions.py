"""Operators that sum or search along axes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.graph.ops.reductions import reduced_axes, searched_axis


def _mean(node: Node, x: Array, _axes: Array) -> Array:
    return x.sum(reduced_axes(node), np.float64) / (x.size // node.output.size)


def _softmax(node: Node, x: Array) -> Array:
    powers = np.exp((x.astype(np.float64) - x.max(-1, keepdims=True)) * node.attrs["beta"])
    return powers / powers.sum(-1, keepdims=True)


def _arg_max(node: Node, x: Array, _axis: Array) -> Array:
    """The first of the largest values. LiteRT passes over NaN, and gives 0 where there is nothing else."""
    axis = searched_axis(node)
    return np.asarray((x == np.fmax.reduce(x, axis, keepdims=True)).argmax(axis))


DEFINITIONS: dict[str, Callable[..., Array]] = {"ARG_MAX": _arg_max, "MEAN": _mean, "SOFTMAX": _softmax}
