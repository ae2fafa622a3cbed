"""Passes that let an operator do without the PAD before it."""

from __future__ import annotations

from tercel.graph.epilogue import Stage
from tercel.graph.ops.layout import paddings_of
from tercel.graph.ops.windows import window_of
from tercel.passes.editor import Editor

_POOLINGS = ("MAX_POOL_2D", "AVERAGE_POOL_2D")


def fold_padding(editor: Editor) -> None:
    """Folds a PAD of height and width into the convolution or pooling that reads it."""
    for node in editor.nodes("CONV_2D", "DEPTHWISE_CONV_2D", *_POOLINGS):
        pad = editor.private_producer(node.input(), "PAD")
        if pad is None or pad.input().size == 0 or pad.input().quantization != pad.output.quantization:
            continue
        batch, *spatial, channels = paddings_of(pad)
        window = window_of(node)
        # A pooling leaves its own padding out of the window, but must count the PAD's zeros.
        if any(batch + channels) or (node.op in _POOLINGS and any(window.before + window.after)):
            continue
        padding = tuple(
            (before + window.before[axis], after + window.after[axis]) for axis, (before, after) in enumerate(spatial)
        )
        attrs = node.attrs | {"explicit_padding": padding, "pads_with_zeros": True}
        editor.replace([pad, node], [node.changed(inputs=[pad.input(), *node.inputs[1:]], attrs=attrs)])


def fold_residual_padding(editor: Editor) -> None:
    """A shortcut that is padded with zero channels is added to the first channels only."""
    for node in editor.nodes("CONV_2D", "DEPTHWISE_CONV_2D"):
        if not node.epilogue or node.epilogue[0].kind != "add":
            continue
        shortcut = node.epilogue[0].operand
        pad = shortcut and editor.private_producer(shortcut, "PAD")
        if not pad or pad.output.shape != node.output.shape or pad.output.dtype != "float32":
            continue
        *others, (before, _) = paddings_of(pad)
        if before == 0 and not any(map(any, others)):
            epilogue = [Stage("add_to_first_channels", pad.input()), *node.epilogue[1:]]
            editor.replace([pad, node], [node.changed(epilogue=epilogue)])
