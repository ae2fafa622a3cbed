"""Norms and attention, in the operators that each exporter writes them in."""

import numpy as np

EPSILON = np.float32(1e-3)


def _moments(net, x, axes):
    mean = net.op("MEAN", x, axes, keep_dims=True)
    return mean, net.op("MEAN", net.op("SQUARED_DIFFERENCE", x, mean), axes, keep_dims=True)


def _affine(net, x, gain, offset):
    x = x if gain is None else net.op("MUL", x, gain)
    return x if offset is None else net.op("ADD", x, offset)


def _mean_by_sum(net, x, axes):
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    share = np.float32(1 / max(np.prod([x.shape[axis] for axis in axes]), 1))
    return net.op("RESHAPE", net.op("MUL", net.op("SUM", x, axes), share), kept)


def keras_norm(net, x, axes, gain, offset):
    mean, variance = _moments(net, x, axes)
    factor = _affine(net, net.op("RSQRT", net.op("ADD", variance, EPSILON)), gain, None)
    shift = _affine(net, net.op("MUL", net.op("NEG", mean), factor), None, offset)
    return net.op("ADD", net.op("MUL", x, factor), shift)


def corrected_norm(net, x, axes, gain, offset):
    """TensorFlow's batch normalization, in training mode."""
    mean, variance = _moments(net, x, axes)
    centered = net.op("SUB", x, mean)
    error = net.op("SQUARE", net.op("MEAN", centered, axes, keep_dims=True))
    variance = net.op("SUB", variance, error, fused_activation_function="RELU")
    return _affine(net, net.op("MUL", centered, net.op("RSQRT", net.op("ADD", variance, EPSILON))), gain, offset)


def onnx_norm(net, x, axes, gain, offset):
    centered = net.op("SUB", x, net.op("MEAN", x, axes, keep_dims=True))
    variance = net.op("MEAN", net.op("POW", centered, np.float32(2)), axes, keep_dims=True)
    return _affine(net, net.op("DIV", centered, net.op("SQRT", net.op("ADD", variance, EPSILON))), gain, offset)


def torch_norm(net, x, axes, gain, offset):
    centered = net.op("SUB", x, _mean_by_sum(net, x, axes))
    variance = _mean_by_sum(net, net.op("MUL", centered, centered), axes)
    return _affine(net, net.op("MUL", net.op("RSQRT", net.op("ADD", EPSILON, variance)), centered), gain, offset)


def jax_norm(net, x, axes, gain, offset):
    squares, mean = _mean_by_sum(net, net.op("SQUARE", x), axes), _mean_by_sum(net, x, axes)
    variance = net.op("MAXIMUM", np.float32(0), net.op("SUB", squares, net.op("MUL", mean, mean)))
    factor = _affine(net, net.op("RSQRT", net.op("ADD", variance, EPSILON)), gain, None)
    return _affine(net, net.op("MUL", net.op("SUB", x, mean), factor), None, offset)


def exported_norm(net, x, axes, gain, offset):
    """Google's exporter for PyTorch. The statistics are vectors, and their means take in any axis of length 1."""
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    axes = [axis for axis, size in enumerate(kept) if size == 1]
    mean = net.op("MEAN", x, axes)
    variance = net.op("MEAN", net.op("SQUARED_DIFFERENCE", x, net.op("RESHAPE", mean, kept)), axes)
    factor = net.op("RSQRT", net.op("ADD", variance, EPSILON))
    shift = net.op("RESHAPE", net.op("SUB", np.float32(0), net.op("MUL", factor, mean)), kept)
    return _affine(net, net.op("ADD", net.op("MUL", x, net.op("RESHAPE", factor, kept)), shift), gain, offset)


def rms_norm(net, x, axes, gain, offset):
    squares = net.op("MEAN", net.op("MUL", x, x), axes, keep_dims=True)
    factor = net.op("POW", net.op("ADD", squares, EPSILON), np.float32(-0.5))
    return _affine(net, net.op("MUL", x, factor), gain, offset)


NORMS = (keras_norm, corrected_norm, onnx_norm, torch_norm, jax_norm, exported_norm, rms_norm)


def keras_group_norm(net, x, groups, norm=corrected_norm, is_flat=True):
    """x is NHWC. Keras keeps both axes of the pixels, but the kernels of tflite-runtime abort on five axes."""
    split = groups, x.channels // groups
    grouped = net.op("RESHAPE", x, [x.shape[0], -1, *split] if is_flat else [*x.shape[:3], *split])
    result = norm(net, grouped, [1, 3] if is_flat else [1, 2, 4], net.noise(*split), net.noise(*split))
    return net.op("RESHAPE", result, list(x.shape))


def planar_group_norm(net, x, groups):
    """x is NCHW. This is how Google's exporter for PyTorch writes it."""
    batch, channels = x.shape[:2]
    grouped = net.op("RESHAPE", x, [batch, groups, channels // groups, -1])
    mean, variance = _moments(net, grouped, [2, 3])
    gain, offset = (net.noise(1, *grouped.shape[1:3], 1) for _ in range(2))
    factor = net.op("MUL", net.op("RSQRT", net.op("ADD", variance, EPSILON)), gain)
    shift = net.op("ADD", net.op("MUL", net.op("MUL", mean, np.float32(-1)), factor), offset)
    return _affine(net, x, *(net.op("RESHAPE", each, [batch, channels, 1, 1]) for each in (factor, shift)))


def torch_group_norm(net, x, groups):
    return net.op("TRANSPOSE", planar_group_norm(net, net.op("TRANSPOSE", x, [0, 3, 1, 2]), groups), [0, 2, 3, 1])


def _heads_first(net, x):
    return net.op("TRANSPOSE", x, [0, 2, 1, 3])


def plain_attention(net, q, k, v, on_scores=lambda scores: scores):
    """Q, K, V and the result are [batch, tokens, heads, depth]."""
    scores = net.op("BATCH_MATMUL", _heads_first(net, q), net.op("TRANSPOSE", k, [0, 2, 3, 1]))
    weights = net.op("SOFTMAX", on_scores(net.op("DIV", scores, np.float32(max(q.channels, 1) ** 0.5))), beta=1.0)
    return _heads_first(net, net.op("BATCH_MATMUL", weights, _heads_first(net, v)))


def einsum_attention(net, q, k, v, on_scores=lambda scores: scores):
    """Both products are transposed."""
    q = net.op("MUL", q, np.float32(max(q.channels, 1) ** -0.5))
    scores = net.op("BATCH_MATMUL", _heads_first(net, k), _heads_first(net, q), adj_y=True)
    weights = net.op("SOFTMAX", on_scores(net.op("TRANSPOSE", scores, [0, 1, 3, 2])), beta=1.0)
    mixed = net.op("BATCH_MATMUL", net.op("TRANSPOSE", v, [0, 2, 3, 1]), weights, adj_y=True)
    return net.op("TRANSPOSE", mixed, [0, 3, 1, 2])


def torch_attention(net, q, k, v, on_scores=lambda scores: scores):
    """The products have three axes, and Q and K share the scale."""
    batch, queries, heads, depth = q.shape
    scale = np.float32(max(depth, 1) ** -0.25)

    def flat(x):
        return net.op("RESHAPE", x, [batch * heads, *x.shape[2:]])

    left, right = (flat(net.op("MUL", _heads_first(net, x), scale)) for x in (q, k))
    scores = net.op("BATCH_MATMUL", left, right, adj_y=True)
    scores = on_scores(net.op("RESHAPE", scores, [batch, heads, queries, k.shape[1]]))
    mixed = net.op("BATCH_MATMUL", flat(net.op("SOFTMAX", scores, beta=1.0)), flat(_heads_first(net, v)))
    return _heads_first(net, net.op("RESHAPE", mixed, [batch, heads, queries, v.channels]))


ATTENTIONS = (plain_attention, einsum_attention, torch_attention)


def _halves(net, x, op):
    half, rest = x.channels // 2, [0] * (len(x.shape) - 1)
    if op == "SPLIT":
        return net.multi_op(op, np.int32(-1), x, num_splits=2)
    return [net.op(op, x, [*rest, start], [*[-1] * len(rest), half]) for start in (0, half)]


def swapping_rotary(net, x, cosines, sines, slicing="SLICE"):
    """Hugging Face's. The tables are as wide as a row."""
    first, second = _halves(net, x, slicing)
    negated = net.op("NEG", second) if slicing == "SPLIT" else net.op("MUL", second, np.float32(-1))
    swapped = net.op("CONCATENATION", negated, first, axis=-1)
    return net.op("ADD", net.op("MUL", x, cosines), net.op("MUL", swapped, sines))


def halving_rotary(net, x, cosines, sines, slicing="SLICE"):
    """That of Google's own language models. The tables are half as wide."""
    first, second = _halves(net, x, slicing)
    left = net.op("SUB", net.op("MUL", first, cosines), net.op("MUL", sines, second))
    right = net.op("ADD", net.op("MUL", first, sines), net.op("MUL", second, cosines))
    return net.op("CONCATENATION", left, right, axis=-1)


def add_decoder_forms(net, width):
    """What a language model adds to an encoder: rotary embeddings, updates of a cache, and masks over most of it."""
    x = net.input((2, 3, 2 * width))
    net.output(halving_rotary(net, x, net.input((3, width)), net.input((3, width))))
    keys = 130 + width
    shown = (np.arange(keys) < 5) | (np.arange(keys) > keys - 3)
    masks = (
        lambda scores: net.op("ADD", scores, np.where(shown, 0, -1e30).astype(np.float32)),
        lambda scores: net.op("SELECT_V2", net.constant(shown, dtype="bool"), scores, np.float32(-1e30)),
    )
    for queries, mask in zip((3, 10), masks, strict=True):
        q, k, v = (net.input((1, tokens, 2, width)) for tokens in (queries, keys, keys))
        v = net.op("DYNAMIC_UPDATE_SLICE", v, net.input((1, 2, 2, width)), net.input((4,), "int32"))
        net.output(plain_attention(net, q, k, v, mask))


def add_every_form(net, width):
    """Each norm and attention on inputs of its own, with rows of this width."""
    x = net.input((2, 3, width))
    net.output(*(norm(net, x, [2], net.noise(width), net.noise(width)) for norm in (keras_norm, rms_norm)))
    net.output(keras_group_norm(net, net.input((2, 3, 6, 3 * width)), 3))
    for attention, queries in (*((each, 5) for each in ATTENTIONS), (plain_attention, 2)):
        q, k, v = (net.input((1, tokens, 2, width)) for tokens in (queries, width, width))
        net.output(attention(net, q, k, v, lambda scores: net.op("ADD", scores, net.input((width,)))))
    # One query, with keys and values that are dense along their other axis.
    q, k, v = (net.input((2, rows, width)) for rows in (1, width, width))
    weights = net.op("SOFTMAX", net.op("BATCH_MATMUL", q, k), beta=1.0)
    net.output(net.op("BATCH_MATMUL", weights, v, adj_y=True))
    add_decoder_forms(net, width)
    return net
