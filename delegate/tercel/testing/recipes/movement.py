"""Recipes for the operators that move values or work out sizes."""

from typing import Any

import numpy as np

from tercel.graph.ir import Shape, Tensor
from tercel.testing.maker import Maker
from tercel.testing.recipes.registry import recipe

_SOME_AXES = (1, 8)


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis:][1:])


@recipe("CONCATENATION")
def concatenation(m: Maker) -> None:
    x = m.source(ranks=_SOME_AXES)
    axis = -1 if m.dares(0.5) else m.axis(len(x.shape))

    def fits(shape: Shape) -> bool:
        return len(shape) == len(x.shape) and _with_length(shape, axis, 0) == _with_length(x.shape, axis, 0)

    count = m.pick(0, 3) if m.dares(0.4) else m.between(1, 2)
    parts = [m.operand(0, _with_length(x.shape, axis, m.channels()), fits) for _ in range(count)]
    parts.insert(m.between(0, count), x)
    m.add(*parts, axis=axis, fused_activation_function="NONE")


@recipe("PACK")
def pack(m: Maker) -> None:
    x, count = m.source(), 0 if m.dares(0.3) else m.between(1, 2)
    m.add(x, *(m.operand(0, x.shape) for _ in range(count)), axis=m.axis(len(x.shape) + 1))


@recipe("SPLIT", "SPLIT_V", "UNPACK")
def split(m: Maker) -> None:
    shape, count = m.shape(), 1 if m.dares(0.2) else m.between(2, 3)
    axis = m.between(0, len(shape) - 1)
    shape = _with_length(shape, axis, count if m.op == "UNPACK" else count * shape[axis])
    x = m.source(int(m.op == "SPLIT"), shape, _SOME_AXES)
    axis = axis if x.shape == shape else m.axis(len(x.shape))
    length = x.shape[axis]
    if m.op == "UNPACK":
        count = length if 0 < length < 5 else count  # the shape rule refuses a longer axis
        m.add(x, outputs=count, num=count, axis=axis)
    elif m.op == "SPLIT":
        m.add(m.integers(0, axis), x, outputs=count, num_splits=count)
    else:
        cuts = sorted(m.between(0, length) for _ in range(count - 1)) if m.dares(1) else range(1, count)
        lengths = np.diff([0, *cuts, length])
        if m.flip():
            lengths[m.between(0, count - 1)] = -1
        m.add(x, m.integers(1, lengths), m.integers(2, axis), outputs=count, num_splits=count)


@recipe("SLICE")
def plain_slice(m: Maker) -> None:
    x = m.source()
    starts = [0 if m.dares(0.7) else m.between(0, max(length - 1, 0)) for length in x.shape]
    rests = [length - start for length, start in zip(x.shape, starts, strict=True)]
    sizes = [m.pick(-1, -1, rest) if m.dares(0.7) else m.between(min(rest, 1), rest) for rest in rests]
    m.add(x, m.integers(1, starts), m.integers(2, sizes))


@recipe("STRIDED_SLICE")
def strided_slice(m: Maker) -> None:
    x = m.source(ranks=_SOME_AXES)
    lengths = x.shape[: m.between(1, len(x.shape))] if m.dares(0.3) else x.shape
    starts, ends = ([m.between(-length - 1, length + 1) for length in lengths] for _ in "be")
    strides, axis = [m.pick(1, 1, 1, 1, 2, 3, -1, -2) for _ in lengths], m.between(0, len(lengths) - 1)
    masks: dict[str, Any] = {
        name: sum((m.dares(0.7) or m.flip()) << bit for bit in range(len(lengths)))
        for name in ("begin_mask", "end_mask")
    }
    if lengths[axis] and m.dares(0.25):
        starts[axis], strides[axis], masks["shrink_axis_mask"] = m.pick(0, -1), 1, 1 << axis
    elif m.dares(0.2):
        masks[m.pick("new_axis_mask", "ellipsis_mask")] = 1 << axis
    m.add(x, m.integers(1, starts), m.integers(2, ends), m.integers(3, strides), **masks)


def _narrow_table(m: Maker, position: int) -> Tensor:
    return m.weights(position, (m.between(1, 9), *m.shape(m.pick(1, 1, 2))[:-1], 2 * m.channels()), 0)


@recipe("GATHER", "GATHER_ND")
def gather(m: Maker) -> None:
    if m.dtype(0) == "int4":
        table = _narrow_table(m, 0)
        return m.add(table, m.indices(1, m.shape(2), table.shape[0]), axis=0, batch_dims=0)
    x = m.source(0, m.shape(m.between(2, 4)), _SOME_AXES, constant=m.flip())
    counts = m.pick((), (2, 5)) if m.dares(0.5) else (m.between(1, 6),)
    if m.op == "GATHER_ND":
        depth = m.between(1, len(x.shape)) if m.dares(1) else 1
        m.add(x, m.indices(1, (*counts, depth), min(x.shape[:depth])))
    else:
        axis = m.axis(len(x.shape)) % len(x.shape)
        shared = m.between(0, axis) if m.dares(0.5) else 0
        m.add(x, m.indices(1, (*x.shape[:shared], *counts), x.shape[axis]), axis=axis, batch_dims=shared)


@recipe("EMBEDDING_LOOKUP")
def lookup(m: Maker) -> None:
    if m.dtype(1) != m.output_type:
        table = _narrow_table(m, 1)
    else:
        table = m.operand(1, m.shape(m.between(2, 4)), constant=m.dares(1) or m.flip())
    m.add(m.indices(0, (m.between(1, 6),), table.shape[0]), table)


@recipe("PAD", "PADV2", "MIRROR_PAD")
def pad(m: Maker) -> None:
    x, mode = m.source(0, m.pick(m.shape(), m.shape(4))), m.pick("REFLECT", "SYMMETRIC")
    is_mirror = m.op == "MIRROR_PAD"
    limits = [min(max(length - (mode == "REFLECT"), 0), 3) if is_mirror else m.pick(0, 3, 3) for length in x.shape]
    amounts = [0 if m.dares(0.4) else m.between(0, most) for most in limits for _ in "ba"]
    value = [m.operand(2, () if m.dares(1) else (1,), constant=True)] if m.has(2) else []
    attrs: dict[str, Any] = {"mode": mode} if is_mirror else {}
    m.add(x, m.integers(1, np.reshape(amounts, (-1, 2))), *value, **attrs)


@recipe("RESHAPE")
def reshape(m: Maker) -> None:
    x = m.source()
    cut = m.between(0, len(x.shape))
    shapes = [x.shape[::-1], (-1, x.channels), (*x.shape[:cut], -1), (-1, *x.shape[cut:]), (1, 1, -1, *x.shape[cut:])]
    m.add(x, m.integers(1, () if x.size == 1 and m.dares(0.3) else m.pick(*shapes)))


@recipe("EXPAND_DIMS", "SQUEEZE")
def unit_axes(m: Maker) -> None:
    x = m.source(0, (1, *m.shape()) if m.op == "SQUEEZE" else None)
    if m.op == "SQUEEZE":
        m.add(x, squeeze_dims=[axis for axis, length in enumerate(x.shape) if length == 1 and m.flip()])
    else:
        m.add(x, m.integers(1, [m.axis(len(x.shape) + 1)]))


@recipe("TRANSPOSE")
def transpose(m: Maker) -> None:
    x = m.source()
    m.add(x, m.integers(1, m.random.permutation(len(x.shape))))


@recipe("BROADCAST_TO", "TILE")
def repeat(m: Maker) -> None:
    x = m.source()
    if m.op == "TILE":
        m.add(x, m.integers(1, [m.pick(1, 1, 1, 2, 2, 3) for _ in x.shape]))
    else:
        shape = (1,) * m.between(0, 2) + x.shape
        m.add(x, m.integers(1, [m.between(1, 4) if length == 1 else length for length in shape]))


@recipe("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND")
def blocks(m: Maker) -> None:
    side = 1 if m.dares(0.2) else m.between(2, 3)
    packed = {"DEPTH_TO_SPACE": (1, 1, 1, side**2), "BATCH_TO_SPACE_ND": (side**2, 1, 1, 1)}
    x = m.source(0, m.shape(4), (4, 4), packed.get(m.op, (1, side, side, 1)))
    if m.has(1):
        m.add(x, m.integers(1, [side, side]), m.integers(2, [m.pick([0, 0], [1, side - 1]) for _ in "hw"]))
    else:
        m.add(x, block_size=side)


@recipe("FILL")
def fill(m: Maker) -> None:
    m.add(m.integers(0, m.shape()), m.operand(1, (), constant=m.dtype(1) == "uint16"))  # old runtimes cannot set it


@recipe("BROADCAST_ARGS")
def broadcast_args(m: Maker) -> None:
    shape = m.shape()
    m.add(m.integers(0, shape), m.integers(1, [m.pick(1, length) for length in shape]))


@recipe("RANGE")
def counting(m: Maker) -> None:
    m.add(m.integers(0, m.between(-5, 5)), m.integers(1, m.between(6, 20)), m.integers(2, m.between(1, 3)))


@recipe("DYNAMIC_UPDATE_SLICE")
def update(m: Maker) -> None:
    x = m.source(ranks=_SOME_AXES)
    shape = tuple(m.pick(length, m.between(min(length, 1), length)) for length in x.shape)
    m.add(x, m.operand(1, shape), m.indices(2, (len(shape),), max(*x.shape, 1)))
