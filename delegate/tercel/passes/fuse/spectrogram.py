"""Makes one SPECTROGRAM node of a one-dimensional RFFT2D and the operators around it.

Its inputs are the signal, the fft_length and perhaps a window. Each row of its output has the first bins of one frame.
Its attributes are a `framing`, and the `part`: the operator that is applied to each bin, or None.
"""

from __future__ import annotations

import numpy as np

from tercel.base.rounding import round_up
from tercel.base.symbols import hint, surely_equal, surely_same
from tercel.graph.editor import MOST_FUSED, Editor
from tercel.graph.ir import Node, Tensor
from tercel.ops.families.fourier import COMPLEX_PARTS, fft_lengths
from tercel.ops.families.layout import paddings_of
from tercel.ops.operator import Trait, has_trait
from tercel.passes.fuse.framing import Framing, find_framing

_BIN_MULTIPLE = 4  # the kernel for sparse weights takes only such depths


def _keeps_rows(node: Node) -> bool:
    return node.op == "RESHAPE" and surely_equal(node.input().channels, node.output.channels)


def _before_reshape(editor: Editor, tensor: Tensor, nodes: list[Node]) -> Tensor:
    reshape = editor.private_producer(tensor, "RESHAPE")
    if reshape is None or not _keeps_rows(reshape):
        return tensor
    nodes.append(reshape)
    return reshape.input()


def _before_padding(editor: Editor, frames: Tensor, nodes: list[Node]) -> Tensor:
    pad = editor.private_producer(frames, "PAD")
    if pad is None or not frames.shape or not hint(pad.input().size):
        return frames
    *others, _ = (amount for pair in paddings_of(pad) for amount in pair)
    if not all(surely_equal(amount, 0) for amount in others):
        return frames
    nodes.append(pad)
    return _before_reshape(editor, pad.input(), nodes)


def _before_window(editor: Editor, frames: Tensor, nodes: list[Node]) -> tuple[Tensor, Tensor | None]:
    product = editor.private_producer(frames, "MUL")
    if product and product.attrs["fused_activation_function"] == "NONE":
        for bare, window in (product.reads(), product.reads()[::-1]):
            is_one_row = surely_same((window.size, window.channels), (frames.channels,) * 2)
            if is_one_row and surely_same((bare.size, bare.channels), (frames.size, frames.channels)):
                nodes.append(product)
                return bare, window
    return frames, None


def _only_user(editor: Editor, tensor: Tensor) -> Node | None:
    users = set(editor.users(tensor))
    user = users.pop() if len(users) == 1 and not editor.is_output(tensor) else None
    return user if user and user.backend == editor.backend else None


def _part_after(editor: Editor, bins: Tensor) -> list[Node]:
    """The nodes that lead to one real number for each bin, if any."""
    nodes = []
    user = _only_user(editor, bins)
    if user and _keeps_rows(user):
        nodes.append(user)
        user = _only_user(editor, user.output)
    return [*nodes, user] if user and user.op in COMPLEX_PARTS else []


def _fuse(editor: Editor, transform: Node) -> None:
    nodes = [transform]
    frames = _before_padding(editor, _before_reshape(editor, transform.input(), nodes), nodes)
    frames, window = _before_window(editor, frames, nodes)
    cutting, framing = find_framing(editor, frames) or ([], Framing(0, 1, frames.channels, 0, frames.channels))
    after = _part_after(editor, transform.output)
    inputs = [cutting[0].input() if cutting else frames, transform.input(1), window]
    attrs = {"framing": framing, "part": after[-1].op if after else None}
    fused = Node("SPECTROGRAM", inputs, [transform, *after][-1].outputs, attrs)
    editor.replace([*cutting, *nodes, *after], [fused])


def _treats_bins_alike(node: Node, bins: Tensor) -> bool:
    is_function = has_trait(node, Trait.FUNCTION) and node.output.dtype == "float32"
    return is_function and all(each is bins or (each.constant and each.size == 1) for each in node.reads())


def _drop_unread_bins(editor: Editor, spectrogram: Node) -> None:
    """A mel matrix that stops below the highest frequency ends in columns of zeros."""
    chain, bins = [spectrogram], spectrogram.output
    while (user := _only_user(editor, bins)) and (_keeps_rows(user) or _treats_bins_alike(user, bins)):
        chain.append(user)
        bins = user.output
    if user is None or user.op != "FULLY_CONNECTED" or len(chain) > MOST_FUSED:
        return
    weights = user.input(1)
    if not weights.constant or weights.dtype != "float32" or weights.shape[1] != bins.channels:
        return
    kept = round_up(int(np.flatnonzero(weights.value.any(0)).max(initial=0)) + 1, _BIN_MULTIPLE)
    if kept >= bins.channels:
        return
    narrowed = {node.output: node.output.like((*node.output.shape[:-1], kept)) for node in chain}
    narrowed[weights] = weights.like((weights.shape[0], kept))
    narrowed[weights].constant = weights.constant.derive(("first columns", kept), lambda matrix: matrix[:, :kept])
    for node in (*chain, user):
        with editor.rewiring(node):
            node.inputs = [tensor and narrowed.get(tensor, tensor) for tensor in node.inputs]
            node.outputs = [narrowed.get(tensor, tensor) for tensor in node.outputs]


def fuse_spectrograms(editor: Editor) -> None:
    for node in editor.nodes("RFFT2D"):
        if fft_lengths(node)[0] == 1 and surely_equal(node.input().shape[-2], 1) and node.input().size > 0:
            _fuse(editor, node)
    for node in editor.nodes("SPECTROGRAM"):
        _drop_unread_bins(editor, node)
