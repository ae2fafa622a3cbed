"""Fourier transforms, spelled as tf.signal exports them."""

import math

import numpy as np

from helpers.host_models import size_of
from helpers.running import noise
from tercel.ops.families.fourier import COMPLEX_PARTS


def frames_of(net, signal, width, hop):
    """Of [clips, samples], in pieces of the largest common length. If that shape is open, the model counts them."""
    piece, is_open = math.gcd(width, hop), -1 in signal.shape
    within = np.arange(width // piece, dtype=np.int32)[None]
    if not is_open:
        clips, samples = signal.shape
        count = (samples - width) // hop + 1
        whole = net.op("STRIDED_SLICE", signal, [0, 0], [clips, samples // piece * piece], [1, 1])
        indices = np.arange(count, dtype=np.int32)[:, None] * (hop // piece) + within
        gathered = net.op("GATHER", net.op("RESHAPE", whole, [clips, -1, piece]), indices, axis=1)
        return net.op("RESHAPE", gathered, [clips, count, width])
    clips, samples = size_of(net, signal, 0), size_of(net, signal, 1)
    pieces = net.op("FLOOR_DIV", samples, piece)
    end = net.op("PACK", clips, net.op("MUL", pieces, piece))
    whole = net.op("STRIDED_SLICE", signal, [0, 0], end, [1, 1], shape=(-1, -1))
    cut = net.op("RESHAPE", whole, net.op("PACK", clips, pieces, piece), shape=(-1, -1, piece))
    count = net.op("MAXIMUM", net.op("ADD", net.op("FLOOR_DIV", net.op("SUB", samples, width), hop), 1), 0)
    starts = net.op("MUL", net.op("RANGE", 0, count, 1, shape=(-1,)), hop // piece)
    indices = net.op("ADD", net.op("RESHAPE", starts, net.op("PACK", count, 1), shape=(-1, 1)), within)
    gathered = net.op("GATHER", cut, indices, axis=1)
    return net.op("RESHAPE", gathered, net.op("PACK", clips, count, width), shape=(-1, -1, width))


def transform_rows(net, frames, length):
    rows = net.op("EXPAND_DIMS", frames, np.int32(-2))
    return net.op("SQUEEZE", net.op("RFFT2D", rows, [1, length]), squeeze_dims=[-2])


def short_time_transform(net, signal, width, hop, length):
    frames = net.op("MUL", frames_of(net, signal, width, hop), np.hanning(width + 2)[1:-1].astype(np.float32))
    if width < length:
        frames = net.op("PAD", frames, [[0, 0], [0, 0], [0, length - width]])
    return transform_rows(net, frames, length)


def add_every_transform(net, size):
    """Reaches each kernel for complex numbers on every instruction set, with tails that depend on `size`."""
    for width, length in ((size, 32), (size, 4), (400 + size, 512), (size, 1024)):
        for part in (None, "COMPLEX_ABS"):
            bins = transform_rows(net, net.op("MUL", net.input((size % 19 + 1, width)), noise((width,))), length)
            net.output(net.op(part, bins) if part else bins)
    net.output(net.op("RFFT2D", net.input((2, 5, size)), [8, 1 << size.bit_length()]))
    numbers = net.input((size,), "complex64")
    net.output(*(net.op(part, numbers) for part in COMPLEX_PARTS))
    net.output(net.op("CAST", net.input((size,)), dtype="complex64"))
    return net
