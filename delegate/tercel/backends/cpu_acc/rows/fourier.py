"""Lowers RFFT2D, and the SPECTROGRAM of passes/fuse/spectrogram.py, to native/kernels/rows/fourier.cc."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tercel.backends.cpu_acc.epilogue import stage_args
from tercel.backends.cpu_acc.work import CpuWork
from tercel.base.rounding import divide_up, round_up
from tercel.base.symbols import larger, smaller
from tercel.graph.constant import Array, Constant
from tercel.ops.families.fourier import COMPLEX_PARTS, fft_lengths
from tercel.passes.fuse.elementwise import stage_names
from tercel.passes.fuse.framing import Framing
from tercel.plan.builder import Word
from tercel.plan.memory import Ref


def _roots(numerators: Array, denominator: int) -> Array:
    """In double precision, so that each is rounded only once."""
    return np.exp(-2j * np.pi * numerators / denominator)


def _places(points: int) -> Array:
    places = np.zeros(1, np.int32)
    while len(places) < points:
        places = np.concatenate([2 * places, 2 * places + 1])
    return places


def _twiddles(points: int) -> Array:
    quarters = [1 << bits for bits in range(points.bit_length() - 2)]
    powers = [_roots(np.arange(quarter)[:, None] * (1, 2, 3), 4 * quarter) for quarter in quarters]
    return np.concatenate([np.ones((1, 3)), *powers]).astype(np.complex64)


def _cross_twiddles(points: int, lanes: int) -> Array:
    columns = np.arange(points // lanes).reshape(-1, 1, lanes)
    roots = _roots(columns * np.arange(1, lanes)[:, None], points)
    return np.stack([roots.real, roots.imag], 2).astype(np.float32)


def _turns(points: int, count: int) -> Array:
    turns = -0.5j * _roots(np.arange(count), 2 * points)
    return np.stack([turns.real, turns.imag]).astype(np.float32)


def _table(work: CpuWork, make: Callable[..., Array], *sizes: int) -> Ref:
    return work.plan.weights(Constant(f"fourier{make.__name__}{sizes}", lambda: make(*sizes)))


def _transform_args(work: CpuWork, vectors: int) -> dict[str, Word]:
    return {"places": _table(work, _places, vectors), "twiddles": _table(work, _twiddles, vectors)}


def _scratch_bytes(work: CpuWork, kernel: str, vectors: int) -> int:
    return 2 * (vectors + work.isa.kernels[kernel].tile_rows) * 4 * work.isa.lanes


def _cycles(work: CpuWork, transforms: int, points: int) -> float:
    return transforms * points * (2 * points.bit_length() + 8) / work.isa.lanes


def _add_frames(work: CpuWork, framing: Framing, frames: int, length: int, out: Ref, part: str | None) -> None:
    """`part` is the operator that is applied to each bin."""
    node, lanes, points = work.node, work.isa.lanes, max(length // 2, 1)
    window = node.optional(2)
    # A frame that can fill the lanes does: that is about as fast for many frames, and several times as fast for one.
    spreads = points >= lanes * lanes
    kernel, vectors = ("fourier_spread_float32", points // lanes) if spreads else ("fourier_lanes_float32", points)
    task_frames = round_up(divide_up(frames, work.tasks_for(_cycles(work, frames, points))), 1 if spreads else lanes)
    args: dict[str, Word] = {
        "in": work.plan.ref(node.input()).shifted(4 * framing.start),
        "window": work.plan.ref(window),
        "out": out,
        "turns": _table(work, _turns, points, points + lanes),
        "frames": frames,
        "task_frames": task_frames,
        "clip_frames": framing.clip_frames,
        "clip_stride": framing.clip_stride,
        "hop": framing.hop,
        "width": smaller(framing.width, length),
        "has_window": int(window is not None),
        "points": points,
        "bins": node.output.channels,
        "part": (None, *COMPLEX_PARTS).index(part),
        "turn_stride": points + lanes,
        **_transform_args(work, vectors),
        **stage_args(work, node.epilogue),
    }
    if spreads:
        args["cross_twiddles"] = _table(work, _cross_twiddles, points, lanes)
    words = [str(length), "window" if window else "", (part or "").lower(), *stage_names(node.epilogue)]
    remark = " ".join(filter(None, words))
    work.step(kernel, divide_up(frames, task_frames), args, remark, _scratch_bytes(work, kernel, vectors))


def lower_spectrogram(work: CpuWork) -> None:
    node, output = work.node, work.node.output
    frames, (_, length) = math.prod(output.shape[:-1]), fft_lengths(node)
    _add_frames(work, node.attrs["framing"], frames, length, work.plan.ref(output), node.attrs["part"])


def lower_transform(work: CpuWork) -> None:
    """The rows first, and then the columns if there are several rows."""
    node, (height, width), columns = work.node, fft_lengths(work.node), work.node.output.channels
    *batch, in_rows, in_columns = node.input().shape
    matrices, rows = math.prod(batch), larger(smaller(in_rows, height), 1)
    # An empty matrix counts as one row without samples.
    framing = Framing(0, rows, in_rows * in_columns, in_columns, in_columns * smaller(in_rows, 1))
    if height == 1:
        return _add_frames(work, framing, matrices, width, work.plan.ref(node.output), None)
    spectra = work.plan.temporary(matrices * rows * columns * node.output.item_bytes)
    _add_frames(work, framing, matrices * rows, width, spectra, None)
    kernel, strips = "fourier_columns_float32", matrices * divide_up(columns, work.isa.lanes)
    task_strips = divide_up(strips, work.tasks_for(_cycles(work, matrices * columns, height)))
    args: dict[str, Word] = {
        "in": spectra,
        "out": work.plan.ref(node.output),
        "in_rows": rows,
        "points": height,
        "columns": columns,
        "strips": strips,
        "task_strips": task_strips,
        **_transform_args(work, height),
    }
    work.step(kernel, divide_up(strips, task_strips), args, str(height), _scratch_bytes(work, kernel, height))
