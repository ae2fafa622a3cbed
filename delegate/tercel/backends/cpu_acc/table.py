"""CpuAcc's LayerSupport table: each operator that it claims, and what becomes of it."""

from __future__ import annotations

import functools

from tercel.backends.cpu_acc import elementwise
from tercel.backends.cpu_acc.chains import step
from tercel.backends.cpu_acc.layers import convolution, matmul, pooling
from tercel.backends.cpu_acc.movement import layout
from tercel.backends.cpu_acc.rows import normalization, reduction
from tercel.backends.lowerings import LoweringTable, lowered, rewritten
from tercel.base.imports import on_first_call
from tercel.graph.ir import Node
from tercel.graph.types import STORED_RANGES
from tercel.ops.arithmetic import is_dynamic_range
from tercel.ops.families.detection import DETECTION
from tercel.ops.families.indexed_pooling import INDEXED_POOLING, UNPOOLING
from tercel.ops.families.transposed import MEDIAPIPE_TRANSPOSED
from tercel.ops.families.volumes import POOLINGS_3D
from tercel.ops.forms import QUANTIZED, Condition, Refusal
from tercel.ops.layers.forms import CONSTANT_WEIGHTS
from tercel.ops.operator import Trait, has_trait
from tercel.passes.fuse.elementwise import express_as_stages
from tercel.passes.quantized.stages import express_quantized_as_stages
from tercel.passes.rewrite import decompose
from tercel.passes.simplify.folding import infer_shapes_and_fold_constants
from tercel.passes.simplify.layout import merge_reshapes

_late = functools.partial(on_first_call, __package__)  # for what few models have
_WHOLE_ITEMS = Condition(
    "a multiple of 8 weights in each block, if a dynamic-range layer has blocks",
    lambda node: node.input().dtype != "float32" or node.input(1).block_size % 8 == 0,
)

SUPPORT = LoweringTable(
    # Layers
    lowered("CONV_2D", convolution.lower_convolution, CONSTANT_WEIGHTS),
    lowered("DEPTHWISE_CONV_2D", convolution.lower_depthwise, CONSTANT_WEIGHTS),
    lowered("FULLY_CONNECTED", matmul.lower_fully_connected, CONSTANT_WEIGHTS, _WHOLE_ITEMS),
    lowered("BATCH_MATMUL", matmul.lower_batch_matmul),
    lowered("CONV_3D", _late("layers.volume:lower_convolution")),
    rewritten(["TRANSPOSE_CONV", MEDIAPIPE_TRANSPOSED], decompose.decompose_transposed_convolutions),
    lowered("AVERAGE_POOL_2D MAX_POOL_2D", pooling.lower_pooling),
    rewritten("L2_POOL_2D", decompose.decompose_l2_pooling),
    rewritten(POOLINGS_3D, decompose.decompose_3d_pooling),
    lowered(INDEXED_POOLING, _late("layers.indexed_pooling:lower_pooling")),
    lowered(UNPOOLING, _late("layers.indexed_pooling:lower_unpooling")),
    lowered("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", _late("recurrent.cells:lower_lstm")),
    # Element by element. Each is a stage of its own name, in native/kernels/elementwise.
    rewritten("ABS CEIL COS EXP FLOOR LOG LOGICAL_NOT NEG ROUND RSQRT SIGN SIN SQRT SQUARE", express_as_stages),
    rewritten("ELU GELU HARD_SWISH LEAKY_RELU LOGISTIC RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 TANH", express_as_stages),
    rewritten("ADD DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL POW PRELU SQUARED_DIFFERENCE SUB", express_as_stages),
    rewritten("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR NOT_EQUAL", express_as_stages),
    rewritten("ADD_N ATAN2 CAST SELECT SELECT_V2", express_as_stages),
    rewritten("COMPLEX_ABS IMAG REAL", express_as_stages),
    rewritten("QUANTIZE", express_quantized_as_stages),
    rewritten("DEQUANTIZE", express_quantized_as_stages, types=STORED_RANGES),
    # Along axes
    lowered("MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM", reduction.lower_reduction),
    lowered("ARG_MAX ARG_MIN", reduction.lower_search),
    lowered("TOPK_V2", _late("rows.ranking:lower_top_k")),
    lowered(DETECTION, _late("rows.ranking:lower_detection")),
    lowered("LOG_SOFTMAX SOFTMAX", normalization.lower_softmax),
    lowered("L2_NORMALIZATION", normalization.lower_l2_normalization),
    lowered("LOCAL_RESPONSE_NORMALIZATION", normalization.lower_local_response),
    lowered("RFFT2D", _late("rows.fourier:lower_transform")),
    # Movement
    lowered("RESHAPE", layout.lower_reshape),
    rewritten("EXPAND_DIMS SQUEEZE", merge_reshapes),
    lowered("TRANSPOSE", layout.lower_transpose),
    lowered("CONCATENATION PACK", layout.lower_join),
    lowered("REVERSE_V2 SLICE SPLIT SPLIT_V STRIDED_SLICE UNPACK", layout.lower_slices),
    lowered("PAD PADV2", layout.lower_pad),
    lowered("MIRROR_PAD", layout.lower_mirror_pad),
    lowered("BROADCAST_TO", layout.lower_broadcast),
    lowered("FILL", layout.lower_fill),
    lowered("TILE", layout.lower_tile),
    lowered("DEPTH_TO_SPACE SPACE_TO_DEPTH", layout.lower_block_move),
    lowered("BATCH_TO_SPACE_ND", _late("movement.batch_blocks:lower_batch_to_space")),
    lowered("SPACE_TO_BATCH_ND", _late("movement.batch_blocks:lower_space_to_batch")),
    lowered("EMBEDDING_LOOKUP", _late("movement.gather:lower_embedding_lookup")),
    lowered("GATHER", _late("movement.gather:lower_gather")),
    lowered("GATHER_ND", _late("movement.gather:lower_gather_nd")),
    lowered("DYNAMIC_UPDATE_SLICE", _late("movement.updates:lower_update")),
    lowered("SCATTER_ND", _late("movement.scatter:lower_scatter")),
    lowered("ONE_HOT", _late("movement.scatter:lower_one_hot")),
    lowered("RESIZE_BILINEAR", _late("movement.resize:lower_bilinear")),
    lowered("RESIZE_NEAREST_NEIGHBOR", _late("movement.resize:lower_nearest")),
    # Shapes
    lowered("RANGE", layout.lower_range),
    rewritten("BROADCAST_ARGS RANK SHAPE", infer_shapes_and_fold_constants),
    made_by_passes={
        "ATTENTION": _late("rows.attention:lower_attention"),
        "CHAIN": step.lower_chain,
        "GROUP_NORM": _late("rows.fused_norms:lower_group_norm"),
        "INTERLEAVE": _late("movement.interleave:lower_interleave"),
        "LAYER_NORM": _late("rows.fused_norms:lower_layer_norm"),
        "MAP": elementwise.lower_map,
        "ROTARY": _late("rows.rotary:lower_rotary"),
        "SPECTROGRAM": _late("rows.fourier:lower_spectrogram"),
    },
)


def slower_than_stock(node: Node, isa: str) -> Refusal | None:
    """Why a supported node is better left to TFLite on a CPU that has nothing better than this instruction set."""
    dtypes = {tensor.dtype for tensor in (*node.reads(), *node.outputs)}
    is_16x8 = node.output.dtype == "int16"  # for which TFLite has only scalar code
    if isa == "portable" and not dtypes.isdisjoint(QUANTIZED) and not is_16x8:
        what = "8-bit operators on a CPU without SSE4.1 or NEON"
    elif isa == "sse4" and is_dynamic_range(node) and not has_trait(node, Trait.CONVOLUTION):
        what = "dynamic-range matrix products on a CPU without AVX2"
    else:
        return None
    text = f"TFLite is faster at {what}; the option isa={isa} runs it anyway"
    return Refusal(text, "speed", "set the option isa as the reason says, which is slower")
