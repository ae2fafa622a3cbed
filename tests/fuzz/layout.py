"""Recipes for the operators that move values, and for arithmetic on shapes."""

import math

import numpy as np

from fuzz.grower import require, sizes


def reshape(g, x):
    cut = g.between(0, len(x.shape))
    shapes = [x.shape[::-1], (-1, x.channels), (*x.shape[:cut], -1), (-1, *x.shape[cut:]), (1, 1, -1, *x.shape[cut:])]
    g.op("RESHAPE", x, sizes(g.pick([*shapes, ()] if x.size == 1 else shapes)))


def unit_axes(g, x):
    ones = [axis for axis, length in enumerate(x.shape) if length == 1]
    if ones and g.chance(0.5):
        g.op("SQUEEZE", x, squeeze_dims=g.random.sample(ones, g.between(0, len(ones))))
    else:
        g.op("EXPAND_DIMS", x, g.axis(x, extra=1))


def transpose(g, x):
    order = g.random.sample(range(len(x.shape)), len(x.shape))
    moved = g.op("TRANSPOSE", x, sizes(order))
    if g.chance(0.3):
        g.op("TRANSPOSE", moved, sizes(np.argsort(order)))
    elif g.chance(0.3):
        g.op("RESHAPE", moved, sizes(x.shape))


def concatenation(g, x):
    axis = g.pick([-1, g.axis(x)])

    def fits(shape):
        return len(shape) == len(x.shape) and np.array_equal(np.delete(shape, axis), np.delete(x.shape, axis))

    parts = [x, *(g.matched(g.other(x, fits), x) for _ in range(g.between(0, 3)))]
    if g.chance(0.2):
        parts.append(g.constant(x.shape, x))
    g.op("CONCATENATION", *g.random.sample(parts, len(parts)), axis=axis)


def pack(g, x):
    others = [g.matched(g.other(x, x.shape.__eq__), x) for _ in range(g.between(0, 2))]
    g.op("PACK", x, *others, axis=g.axis(x, extra=1))


def split(g, x):
    axis = g.axis(x)
    length, count = x.shape[axis], g.between(1, 3)
    if 0 < length < 5 and g.chance(0.4):
        g.multi_op("UNPACK", x, num=length, axis=axis)
    elif length % count == 0 and g.chance(0.6):
        g.multi_op("SPLIT", axis, x, num_splits=count)
    else:
        lengths = np.diff([0, *sorted(g.between(0, length) for _ in range(count - 1)), length])
        if g.chance(0.5):
            lengths[g.between(0, count - 1)] = -1
        g.multi_op("SPLIT_V", x, sizes(lengths), axis, num_splits=count)


def plain_slice(g, x):
    starts = [g.pick([0, 0, 0, g.between(0, max(length - 1, 0))]) for length in x.shape]
    rests = [length - start for length, start in zip(x.shape, starts, strict=True)]
    g.op("SLICE", x, sizes(starts), sizes([g.pick([-1, -1, rest, g.between(min(rest, 1), rest)]) for rest in rests]))


def strided_slice(g, x):
    require(x.shape)
    lengths = x.shape[: g.pick([len(x.shape), len(x.shape), g.between(1, len(x.shape))])]
    starts, ends = ([g.between(-length - 1, length + 1) for length in lengths] for _ in "be")
    masks = {name: sum(g.chance(0.85) << axis for axis in range(len(lengths))) for name in ("begin_mask", "end_mask")}
    strides = [g.pick([1, 1, 1, 1, 2, 3, -1, -2]) for _ in lengths]
    axis = g.between(0, len(lengths) - 1)
    if lengths[axis] and g.chance(0.25):
        starts[axis], strides[axis], masks["shrink_axis_mask"] = g.pick([0, -1]), 1, 1 << axis
    elif g.chance(0.2):
        masks[g.pick(["new_axis_mask", "ellipsis_mask"])] = 1 << axis
    g.op("STRIDED_SLICE", x, starts, ends, strides, **masks)


def reverse(g, x):
    g.op("REVERSE_V2", x, [g.axis(x)])


def pad(g, x):
    op, mode = g.pick(["PAD", "PADV2", "MIRROR_PAD"]), g.pick(["REFLECT", "SYMMETRIC"])
    limits = [max(length - (mode == "REFLECT"), 0) if op == "MIRROR_PAD" else 3 for length in x.shape]
    paddings = sizes([[min(g.pick([0, 0, 0, 1, 3]), limit) for _ in "ba"] for limit in limits]).reshape(-1, 2)
    value = [g.constant((), x) if g.chance(0.7) else g.input((), x.dtype, x.quantization)] if op == "PADV2" else []
    g.op(op, x, paddings, *value, **({"mode": mode} if op == "MIRROR_PAD" else {}))


def repeat(g, x):
    if g.chance(0.5):
        g.op("TILE", x, sizes([g.pick([1, 1, 1, 2, 3]) for _ in x.shape]))
    else:
        lengths = [g.between(1, 4) if length == 1 else length for length in (1,) * g.between(0, 2) + x.shape]
        g.op("BROADCAST_TO", x, sizes(lengths))


def blocks(g, x):
    x, side = g.with_rank(x, 4), g.pick([1, 2, 2, 3])
    if x.channels % side**2 == 0 and g.chance(0.6):
        g.op("DEPTH_TO_SPACE", x, block_size=side)
        return
    paddings = [(0, -length % side) for length in x.shape[1:3]]
    if g.chance(0.5):
        g.op("SPACE_TO_DEPTH", g.op("PAD", x, [(0, 0), *paddings, (0, 0)]), block_size=side)
    else:
        g.op("BATCH_TO_SPACE_ND", g.op("SPACE_TO_BATCH_ND", x, [side] * 2, paddings), [side] * 2, paddings[::-1])


def resize(g, x):
    x = g.with_rank(x, 4)
    size = g.pick([[2 * length for length in x.shape[1:3]], [g.between(1, 12) for _ in "hw"]])
    convention = g.pick([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    g.op(g.pick(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]), x, size, **convention)


def gather(g, x):
    axis, counts = g.axis(x) % len(x.shape), g.pick([(), (1,), (3,), (2, 5)])
    if g.chance(0.3):
        depth = g.between(1, len(x.shape))
        g.op("GATHER_ND", x, g.indices((*counts, depth), min(x.shape[:depth])))
    elif g.chance(0.3):
        g.op("EMBEDDING_LOOKUP", g.indices((4,), 9), g.constant((9, x.channels), x))
    else:
        shared = g.pick([0, g.between(0, axis)])
        g.op("GATHER", x, g.indices((*x.shape[:shared], *counts), x.shape[axis]), axis=axis, batch_dims=shared)


def computed_shape(g, x):
    """What the converter writes for a dynamic batch."""
    require(x.shape and x.size)
    shape = g.op("SHAPE", x)
    batch = g.op("STRIDED_SLICE", shape, [0], [1], [1], shrink_axis_mask=1)
    kind = g.between(0, 3)
    if kind == 0:
        g.op("RESHAPE", x, g.op("PACK", batch, -1), shape=(x.shape[0], math.prod(x.shape[1:])))
    elif kind == 1:
        g.rescaling("ADD", x, g.op("FILL", shape, g.constant((), x), shape=x.shape))
    elif kind == 2:
        g.op("BROADCAST_TO", x, g.op("BROADCAST_ARGS", shape, [1], shape=shape.shape), shape=x.shape)
    else:
        g.op("RANGE", g.op("RANK", x), g.op("ADD", batch, len(x.shape)), 1, shape=x.shape[:1])


RECIPES = (
    *(reshape, unit_axes, transpose, concatenation, concatenation, concatenation, pack, split, plain_slice),
    *(strided_slice, reverse, pad, repeat, blocks, resize, gather, computed_shape),
)
