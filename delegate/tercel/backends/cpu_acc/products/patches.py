"""Cuts a convolution's output into the rectangles of native/kernels/products/gemm_patches.h."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from tercel.backends.cpu_acc.geometry import LONG_ROW_PIXELS, Axis, Geometry
from tercel.backends.cpu_acc.work import CpuWork, even_size
from tercel.base.rounding import divide_up
from tercel.base.symbols import hint, is_symbol, larger, smaller
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array, Constant
from tercel.plan.builder import Word
from tercel.plan.memory import Ref

_SUM_BYTES = 256  # for each pixel of a task, at most
_MOST_SKIPPING_TAPS = 16  # along an axis, which has up to twice as many zones


class Zone(NamedTuple):
    """Along one axis: outputs that multiply the same taps."""

    first: int
    outputs: int
    taps: range


def has_long_rows(geometry: Geometry, channels: int, l2_bytes: int) -> bool:
    """Whether the cache cannot hold what one row of output needs."""
    _, y, x = geometry.hinted()
    row_bytes = y.span * x.reach * hint(channels) * 4 + x.output * _SUM_BYTES
    return x.output > LONG_ROW_PIXELS and row_bytes > l2_bytes


def zones_of(axis: Axis, may_skip: bool) -> list[Zone]:
    """With a wide dilation, each zone leaves out the taps that fall on padding, unless the size may change."""
    if not (may_skip and axis.is_wide and axis.size <= _MOST_SKIPPING_TAPS) or any(map(is_symbol, axis)):
        return [Zone(0, axis.output, range(axis.size))]
    edges = (edge + axis.before - tap * axis.dilation for tap in range(axis.size) for edge in (0, axis.length))
    cuts = sorted({0, axis.output, *(min(max(divide_up(edge, axis.stride), 0), axis.output) for edge in edges)})

    def taps(output: int) -> range:
        origin = output * axis.stride - axis.before
        return range(*(min(max(divide_up(edge - origin, axis.dilation), 0), axis.size) for edge in (0, axis.length)))

    return [Zone(first, end - first, taps(first)) for first, end in itertools.pairwise(cuts)]


def share_of_taps(geometry: Geometry) -> float:
    """How many of a direct convolution's products are left once the zones have skipped theirs."""
    return math.prod(
        sum(zone.outputs * len(zone.taps) for zone in zones_of(axis, True)) / (axis.output * axis.size)
        for axis in (geometry.y, geometry.x)
    )


class Side(NamedTuple):
    """How one axis is cut."""

    axis: Axis
    zones: list[Zone]
    length: int  # the most outputs of a patch

    @classmethod
    def of(cls, axis: Axis, may_skip: bool, most: int) -> Side:
        zones = zones_of(axis, may_skip)
        return cls(axis, zones, functools.reduce(larger, [even_size(zone.outputs, most) for zone in zones]))

    @property
    def patches(self) -> int:
        return sum(divide_up(zone.outputs, self.length) for zone in self.zones)

    @property
    def reads_padding(self) -> bool:
        return self.axis.is_padded and all(len(zone.taps) == self.axis.size for zone in self.zones)

    @property
    def staged(self) -> Axis:
        """The window over one patch's staged input. Taps that were apart stay so, since the packing depends on it."""
        axis = self.axis
        dilation = smaller(axis.dilation, larger((self.length - 1) * axis.stride + 1, 2))
        return axis._replace(output=self.length, dilation=dilation)


class Patches(NamedTuple):
    y: Side
    x: Side

    @classmethod
    def of(cls, geometry: Geometry, may_skip: bool, pixels: int) -> Patches:
        """None has more than so many pixels."""
        x = Side.of(geometry.x, may_skip, pixels)
        return cls(Side.of(geometry.y, may_skip, pixels // x.length), x)

    @property
    def per_matrix(self) -> int:
        return self.y.patches * self.x.patches

    def zone_sums(self, filters: Constant) -> Constant:
        """From [sets, filters, depth] to [zones and sets, filters, 1]: what a zone's weights add up to."""
        window = self.y.axis.size, self.x.axis.size
        taps = [[slice(zone.taps.start, zone.taps.stop) for zone in side.zones] for side in self]

        def sums(values: Array) -> Array:
            by_tap = values.reshape(*values.shape[:2], *window, -1).sum(-1, np.int32)
            return np.concatenate([by_tap[..., y, x].sum((2, 3)) for y, x in itertools.product(*taps)])[..., np.newaxis]

        return filters.derive(("zone sums", window, taps), sums)

    def table(self, work: CpuWork, bias_step: int, sums_step: int) -> Ref:
        """The steps are those between the starting sums of two zones."""
        rows: list[dict[str, Word]] = []
        for side, spacing in zip(self, (len(self.x.zones), 1), strict=True):
            zones: list[dict[str, Word]] = [
                {
                    "first": first,
                    "end": first + outputs,
                    "length": even_size(outputs, side.length),
                    "patches": divide_up(outputs, side.length),
                    "first_tap": taps.start,
                    "end_tap": taps.stop,
                    "bias_offset": number * spacing * bias_step,
                    "sums_offset": number * spacing * sums_step,
                }
                for number, (first, outputs, taps) in enumerate(side.zones)
            ]
            window = {"size": side.axis.size, "dilation": side.axis.dilation, "staged_dilation": side.staged.dilation}
            rows.append({"zones": work.table("patch_zone", zones), "patches": side.patches, **window})
        return work.table("patch_axis", rows)
