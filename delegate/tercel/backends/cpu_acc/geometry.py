"""The geometry of a window that slides over a batch of images."""

from __future__ import annotations

from tercel.backends.cpu_acc.work import CpuWork, even_size
from tercel.base.rounding import divide_up
from tercel.base.symbols import hint, hints, larger, smaller, surely_same
from tercel.base.tuples import NamedTuple
from tercel.graph.ir import Node
from tercel.ops.families.windows import Window, window_of
from tercel.plan.builder import Word

_OUTPUT_CYCLES = 6  # to begin and to store a vector
_WIDE_DILATION = 4
_PIECE_VALUES = 1 << 16
LONG_ROW_PIXELS = 512


class Axis(NamedTuple):
    length: int
    output: int
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """How much of the padded input the windows cover."""
        return (self.output - 1) * self.stride + self.span

    @property
    def after(self) -> int:
        return larger(self.reach - self.before - self.length, 0)

    @property
    def is_padded(self) -> bool:
        return larger(self.before, self.reach - self.length) > 0

    @property
    def is_wide(self) -> bool:
        return self.size > 1 and self.dilation >= _WIDE_DILATION

    @property
    def is_trivial(self) -> bool:
        return surely_same((self.length, self.output, self.size, self.before), (1, 1, 1, 0))


class Geometry(NamedTuple):
    batch: int
    y: Axis
    x: Axis

    @classmethod
    def of(cls, node: Node) -> Geometry:
        window = window_of(node)
        batch, *lengths, _ = node.input().shape
        y, x = map(Axis, lengths, window.output, window.size, window.stride, window.dilation, window.before)
        return cls(batch, y, x)

    @classmethod
    def of_rows(cls, rows: int) -> Geometry:
        """A matrix, as an image one pixel wide."""
        return cls(1, Axis(rows, rows), Axis(1, 1))

    @property
    def pixels(self) -> int:
        return self.batch * self.y.output * self.x.output

    @property
    def taps(self) -> int:
        return self.y.size * self.x.size

    @property
    def is_wide(self) -> bool:
        """Whether the taps lie so far apart that neighbouring outputs share no input."""
        return self.y.is_wide or self.x.is_wide

    def hinted(self) -> Geometry:
        """With the present sizes, for a choice that only affects speed."""
        return Geometry(hint(self.batch), Axis(*hints(self.y)), Axis(*hints(self.x)))

    def turned(self) -> Geometry:
        """If one axis is trivial, this describes the same memory."""
        return Geometry(self.batch, self.x, self.y)

    def describe(self) -> str:
        sides = self.hinted()[1:]
        axes = [(axis.size, axis.stride, axis.dilation, axis.before, axis.after, axis.output) for axis in sides]
        return Window(*zip(*axes, strict=True)).describe()

    def image_args(self) -> dict[str, Word]:
        y, x = self.y, self.x
        return {
            "height": y.length,
            "width": x.length,
            "pad_top": y.before,
            "pad_left": x.before,
            "out_height": y.output,
            "out_width": x.output,
        }

    def band_args(self, band_rows: int) -> dict[str, Word]:
        """For a kernel whose task is a band of rows."""
        bands = {"band_rows": band_rows, "bands": divide_up(self.y.output, band_rows)}
        return self.image_args() | bands | {"stride_y": self.y.stride, "stride_x": self.x.stride}

    def tasks(self, work: CpuWork, channels: int) -> int:
        """For a kernel that does one vector operation for each tap."""
        return work.tasks_for(self.pixels * (self.taps + _OUTPUT_CYCLES) * divide_up(channels, work.isa.lanes))

    def band_rows(self, work: CpuWork, channels: int) -> int:
        return even_size(self.y.output, divide_up(self.y.output * self.batch, self.tasks(work, channels)))

    def piece_width(self, work: CpuWork, channels: int) -> int:
        """A long row is cut up for the threads, and so that the stages find their input in cache."""
        width = self.x.output
        if hint(width) <= LONG_ROW_PIXELS or work.is_link:
            return width
        for_threads = divide_up(width, divide_up(self.tasks(work, channels), self.batch * self.y.output))
        return even_size(width, smaller(for_threads, larger(_PIECE_VALUES // channels, LONG_ROW_PIXELS)))

    def piece_args(self, band_rows: int, piece_width: int) -> tuple[int, dict[str, Word]]:
        """How many tasks there are, and the members that native/kernels/common/band.h reads."""
        pieces = divide_up(self.x.output, piece_width)
        args = self.band_args(band_rows) | {"pieces": pieces, "piece_width": piece_width}
        return self.batch * divide_up(self.y.output, band_rows) * pieces, args
