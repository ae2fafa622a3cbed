"""The graph that a seed stands for."""

from contextlib import suppress

from fuzz import arithmetic, layers, layout
from fuzz.grower import Grower
from fuzz.oracle import RefusedError

RECIPES = (*arithmetic.RECIPES, *layers.RECIPES, *layout.RECIPES)
# These keep an image's size, and so give the passes most to fuse and to store in place.
_FUSING = (
    *(layers.convolution, layers.convolution, layers.depthwise, layers.pooling, layers.fully_connected),
    *(layers.padded_window, layers.padded_shortcut, layout.concatenation, layout.concatenation, layout.split),
    *(arithmetic.binary, arithmetic.binary, arithmetic.unary, arithmetic.silu, arithmetic.gate),
    *(arithmetic.scale_and_shift, arithmetic.conversion, arithmetic.declined, layout.transpose),
    *(arithmetic.across_a_reshape, arithmetic.selection),
)
_TYPES = ("float32",) * 8 + ("int8",) * 5 + ("uint8",) * 3 + ("int32", "int32", "int64", "bool")


def _shape(g, is_image):
    if is_image:
        shape = [g.pick([1, 1, 2]), g.pick([1, 4, 7, 13]), g.pick([1, 5, 8, 17]), g.channels()]
    else:
        rank = g.between(0, 8)
        shape = [*(g.between(1, max(2, 8 - rank)) for _ in range(rank - 1)), g.channels()][:rank]
    if shape and g.chance(0.06):
        shape[g.between(0, len(shape) - 1)] = 0
    return shape


def generate(seed, oracle):
    """A finished Grower."""
    g = Grower(seed, oracle)
    fusing = g.chance(0.35)
    dtype, shape = g.pick(_TYPES[:16] if fusing else _TYPES), _shape(g, fusing or g.chance(0.35))
    for _ in range(g.between(1, 2)):
        g.input(shape, dtype)
    length, attempts = g.between(2, 18), 0
    while not g.graph.nodes or (len(g.graph.nodes) < length and attempts < 60):
        attempts += 1
        tensors = [t for t in g.values if t not in g.known and t not in g.index_limits and t.dtype in _TYPES]
        x = tensors[-1] if g.chance(0.6) else g.pick(tensors)
        with suppress(RefusedError):
            g.pick(_FUSING if fusing else RECIPES)(g, x)
    g.finish()
    return g
