"""The graph that a seed stands for."""

from contextlib import suppress

from fuzz import patterns
from fuzz.grower import Grower
from fuzz.oracle import RefusedError
from tercel.testing.recipes import RECIPES, detection, layers, movement, values

# The reference kernels lack the custom operators. The patterns have the others, with inputs that suit them.
_LEFT_OUT = {layers.mediapipe_transposed, layers.volume_pooling, values.conversion}
_LEFT_OUT |= {movement.fill, movement.broadcast_args, movement.counting}
_LEFT_OUT |= {detection.detection, detection.indexed_pooling}
_RECIPES = [recipe for recipe in dict.fromkeys(RECIPES.values()) if recipe not in _LEFT_OUT]
# These keep an image's size, and so give the passes most to fuse and to store in place.
_FUSING = (
    *(layers.convolution, layers.convolution, layers.depthwise, layers.pooling, layers.fully_connected),
    *(patterns.padded_window, patterns.padded_shortcut, movement.concatenation, movement.concatenation),
    *(movement.split, movement.transpose, patterns.undone_transpose, values.unary, values.binary),
    *(patterns.sum_or_product, patterns.silu, patterns.gate, patterns.scale_and_shift, patterns.conversion),
    *(patterns.declined, patterns.across_a_reshape, patterns.masking),
)
_ANY = (
    *dict.fromkeys([*_RECIPES, *_FUSING]),
    *(patterns.computed_shape, patterns.dilated, patterns.enlarged, patterns.norm, patterns.attention),
    *(patterns.narrow_layer, patterns.narrow_layer, patterns.embedding),
    # Those that matter most, or that stand for many operators, come up more often.
    *(layers.convolution, movement.concatenation, values.unary, values.unary, values.binary, values.reduction) * 2,
    *(layers.lstm, movement.blocks, movement.pad, movement.split, values.along_axis, values.unary),
)
_REAL_TYPES = ("float32",) * 8 + ("int8",) * 5 + ("uint8",) * 3 + ("int16",) * 4
_TYPES = (*_REAL_TYPES, "int32", "int32", "int64", "bool")


def _shape(g, is_image):
    if is_image:
        shape = [g.pick(1, 1, 2), g.pick(1, 4, 7, 13), g.pick(1, 5, 8, 17), g.channels()]
    else:
        rank = g.between(0, 8)
        shape = [*(g.between(1, max(2, 8 - rank)) for _ in range(rank - 1)), g.channels()][:rank]
    if shape and g.chance(0.06):
        shape[g.between(0, len(shape) - 1)] = 0
    return shape


def generate(seed, oracle, longest=18):
    """A finished Grower."""
    g = Grower(seed, oracle)
    fusing = g.chance(0.35)
    dtype, shape = g.pick(*(_REAL_TYPES if fusing else _TYPES)), _shape(g, fusing or g.chance(0.35))
    for _ in range(g.between(1, 2)):
        g.input(shape, dtype)
    length, attempts = g.between(2, longest), 0
    while not g.graph.nodes or (len(g.graph.nodes) < length and attempts < 60):
        attempts += 1
        tensors = [t for t in g.values if t not in g.known and t not in g.index_limits and t.dtype in _TYPES]
        x = tensors[-1] if g.chance(0.6) else g.pick(*tensors)
        with suppress(RefusedError):
            step = g.pick(*(_FUSING if fusing else _ANY))
            if step in _RECIPES:
                g.follow(step, x)
            else:
                step(g, x)
    g.finish()
    return g
