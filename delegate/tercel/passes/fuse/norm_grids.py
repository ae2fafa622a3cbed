"""How the statistics and the constants of a norm lie along its input, whatever shapes the exporter gives them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from tercel.base.symbols import hint, surely_equal
from tercel.graph.ir import Node, Shape
from tercel.ops.shapes import reduced_axes

Axes = frozenset[int]  # those of a grid along which a tensor varies
_Runs = list[tuple[int, bool]]

ROWS, PLANES, PIXELS = "rows", "planes", "pixels"
# With rows of 4, the separate steps take a third of the time, since they join rows. With 8 they are slower.
_LEAST_COLUMNS = 8


def _runs(axes: Iterable[tuple[int, bool]]) -> _Runs:
    """Each axis is a length and a flag. Those of length 1 go, and neighbours with the same flag become one."""
    runs: _Runs = []
    for size, flag in axes:
        if not surely_equal(size, 1):
            runs.append((runs.pop()[0] * size if runs and runs[-1][1] == flag else size, flag))
    return runs


class Grid(NamedTuple):
    """The axes that a norm's input has in effect. The width is a group's number of channels.

    ROWS are [rows, columns], PLANES [batch, groups, width, pixels] and PIXELS [batch, pixels, groups, width].
    """

    layout: str
    sizes: Shape
    reduced: Axes
    of_constants: Axes  # the gain and the offset

    @property
    def whole(self) -> Axes:
        return frozenset(range(len(self.sizes)))

    def count(self, axes: Collection[int]) -> int:
        return math.prod(self.sizes[axis] for axis in axes)

    def _marked(self, marked: Axes, among: Axes) -> _Runs:
        return _runs((size, axis in marked) for axis, size in enumerate(self.sizes) if axis in among)

    def is_reduced_by(self, node: Node) -> bool:
        axes = reduced_axes(node)
        actual = _runs((size, axis in axes) for axis, size in enumerate(node.input().shape))
        return actual == self._marked(self.reduced, self.whole)

    def is_broadcast(self, shape: Shape, axes: Axes, result_shape: Shape, result_axes: Axes) -> bool:
        """Whether broadcasting brings each value of an operand to the same place of the grid in the result."""
        padded = (1,) * (len(result_shape) - len(shape)) + shape
        actual = _runs((size, not surely_equal(own, 1)) for own, size in zip(padded, result_shape, strict=True))
        return actual == self._marked(axes, result_axes)


def _of_pixels(shape: Shape, axes: list[int]) -> Grid | None:
    last = len(shape) - 1
    first_channel = last - 1 if last in axes and last - 1 not in axes else last
    middle = range(axes[0], first_channel)
    if not middle or not all(axis in axes or surely_equal(shape[axis], 1) for axis in middle):
        return None
    width, channels = shape[last] if last in axes else 1, math.prod(shape[first_channel:])
    sizes = math.prod(shape[: axes[0]]), math.prod(shape[axes[0] : first_channel]), channels // width, width
    is_large = min(hint(sizes[1]), hint(channels)) >= _LEAST_COLUMNS
    return Grid(PIXELS, sizes, frozenset((1, 3)), frozenset((2, 3))) if is_large else None


def grids_of(reduction: Node) -> Iterator[Grid]:
    """Those of the norms that could begin with this MEAN or SUM."""
    shape, given = reduction.input().shape, reduced_axes(reduction)
    axes = [axis for axis in given if not surely_equal(shape[axis], 1)]  # a batch of 1 may be among them
    if not axes or not reduction.input().size:
        return
    first, columns = axes[0], math.prod(shape[axes[0] :])
    if surely_equal(math.prod(shape[axis] for axis in axes), columns) and hint(columns) >= _LEAST_COLUMNS:
        yield Grid(ROWS, (math.prod(shape[:first]), columns), frozenset((1,)), frozenset((1,)))
        start = 1 + max(set(range(len(shape))).difference(given), default=len(shape))  # behind the groups
        for width in (shape[start], 1) if start <= min(first, len(shape) - 2) else ():
            sizes = math.prod(shape[: start - 1]), shape[start - 1], width, columns // width
            yield Grid(PLANES, sizes, frozenset((2, 3)), frozenset((1, 2)))
    if grid := _of_pixels(shape, [axis for axis in given if axis >= first]):
        yield grid
