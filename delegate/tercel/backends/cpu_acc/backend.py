"""Which passes CpuAcc runs."""

from __future__ import annotations

from collections.abc import Sequence

from tercel.backends.base import Backend
from tercel.backends.cpu_acc.chains import formation, step
from tercel.backends.cpu_acc.table import SUPPORT, slower_than_stock
from tercel.backends.cpu_acc.work import CpuWork
from tercel.graph.editor import Editor, Pass
from tercel.graph.ir import Node
from tercel.ops.arithmetic import is_dynamic_range
from tercel.ops.operator import Trait, has_trait, ops_with
from tercel.passes.fuse import batch_norm, padding
from tercel.passes.fuse.elementwise import is_matrix_map
from tercel.passes.pipelines import SIMPLIFYING, epilogue_passes, stage_passes
from tercel.passes.quantized.blocks import multiply_blocks_in_floats
from tercel.passes.rewrite import decompose, dilation, pointwise
from tercel.passes.simplify import cleanup, layout
from tercel.plan.builder import PlanBuilder

_EPILOGUE_HOSTS = (
    "MAP",
    "GROUP_NORM",
    "LAYER_NORM",
    "RESIZE_BILINEAR",
    "CONV_3D",
    "SPECTROGRAM",
    *ops_with(Trait.PRODUCT),
)


def _takes_slices(node: Node) -> bool:
    """Whether the node honours `Tensor.pixel_stride` for all that it reads and writes."""
    if has_trait(node, Trait.CONVOLUTION):
        return not is_dynamic_range(node)
    return has_trait(node, Trait.POOLING | Trait.RESIZE) or (node.op == "MAP" and is_matrix_map(node))


def _fuse_layer_norms(editor: Editor) -> None:
    if any(editor.nodes("POW", "RSQRT", "SQRT")):  # other models need not wait for the import
        from tercel.passes.fuse.layer_norm import fuse_layer_norms

        fuse_layer_norms(editor)


def _fuse_attention(editor: Editor) -> None:
    if any(editor.nodes("BATCH_MATMUL")):
        from tercel.passes.fuse.attention import fuse_attention

        fuse_attention(editor)


def _fuse_rotary(editor: Editor) -> None:
    if any(editor.nodes("CONCATENATION")) and any(editor.nodes("MUL")) and any(editor.nodes(*ops_with(Trait.SLICES))):
        from tercel.passes.fuse.rotary import fuse_rotary

        fuse_rotary(editor)


def _fuse_spectrograms(editor: Editor) -> None:
    if any(editor.nodes("RFFT2D")):
        from tercel.passes.fuse.spectrogram import fuse_spectrograms

        fuse_spectrograms(editor)
        cleanup.remove_dead_code(editor)  # what computed the indices of the frames


def _share_channels(editor: Editor) -> None:
    layout.read_channel_slices_in_place(editor, _takes_slices)
    layout.store_concatenations_in_place(editor, _takes_slices)


class CpuAcc(Backend):
    name = "CpuAcc"
    summary = "native SIMD kernels"
    support = SUPPORT
    lowers_nodes_apart = True

    def refusal(self, node: Node) -> str | None:
        refusal = super().refusal(node)
        if refusal is None and self.options.isa == "auto":
            return slower_than_stock(node, self.target.isa.name)
        return refusal

    def passes(self) -> Sequence[Pass]:
        return (
            *SIMPLIFYING,
            layout.fold_matmul_transposes,
            *self.options.unless_disabled("layer-norm", _fuse_layer_norms),
            *self.options.unless_disabled("rotary", _fuse_rotary),
            dilation.merge_dilated_convolutions,
            padding.simplify_zero_padding,
            decompose.decompose_complex_casts,
            *self.options.unless_disabled("spectrogram", _fuse_spectrograms),
            multiply_blocks_in_floats,
            decompose.decompose_l2_pooling,
            decompose.decompose_3d_pooling,
            decompose.decompose_transposed_convolutions,
            decompose.pad_3d_convolutions,
            *self.options.unless_disabled("batch-norm", batch_norm.fold_batch_norm),
            *self.options.unless_disabled("late-resize", *pointwise.LATE_RESIZING),
            *stage_passes(self.options),
            *self.options.unless_disabled("attention", _fuse_attention),
            *self.options.unless_disabled("epilogues", *epilogue_passes(_EPILOGUE_HOSTS)),
            *self.options.unless_disabled("folded-padding", padding.fold_residual_padding),
            *self.options.unless_disabled("shared-channels", _share_channels),
            *self.options.unless_disabled("chains", self._form_chains),
        )

    def _form_chains(self, editor: Editor) -> None:
        formation.form_chains(editor, lambda node: step.can_link(CpuWork(node, self.target, self.options)), self.target)

    def lower(self, node: Node, plan: PlanBuilder) -> None:
        SUPPORT.add_steps(node, CpuWork(node, self.target, self.options, plan))
