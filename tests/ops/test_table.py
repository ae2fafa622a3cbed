"""CpuAcc's LayerSupport table as a whole."""

import numpy as np
import pytest

from tercel.backends.cpu_acc import CpuAcc
from tercel.backends.gpu_acc.backend import GpuAcc
from tercel.backends.lowerings import LoweringTable
from tercel.backends.support import forms
from tercel.graph.types import TYPES
from tercel.numerics.schemes import scheme_for
from tercel.options.table import OPTIMIZATIONS
from tercel.options.values import Options
from tercel.passes.simplify.folding import infer_shapes_and_fold_constants
from tercel.plan.machine import this_machine

# Those of Arm NN's delegate, with COS and SELECT_V2.
PROMISED = """
    ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D AveragePool3D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_TO CAST CEIL
    CONCATENATION CONV_2D CONV_3D COS DEPTH_TO_SPACE DEPTHWISE_CONV_2D DEQUANTIZE DIV ELU EQUAL EXP EXPAND_DIMS FILL
    FLOOR FLOOR_DIV FULLY_CONNECTED GATHER GATHER_ND GELU GREATER GREATER_EQUAL HARD_SWISH L2_NORMALIZATION L2_POOL_2D
    LEAKY_RELU LESS LESS_EQUAL LOCAL_RESPONSE_NORMALIZATION LOG LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC
    LSTM MAX_POOL_2D MAXIMUM MaxPool3D MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2 POW PRELU QUANTIZE RANK
    REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2
    RSQRT SCATTER_ND SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT
    SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH TILE TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM
    UNPACK
"""


def test_every_promised_operator_is_there():
    assert set(PROMISED.split()) - CpuAcc.support.rows.keys() == set()


def test_no_operator_can_be_claimed_without_a_lowering():
    with pytest.raises(ValueError, match="ADD would be claimed with no lowering"):
        LoweringTable(forms(["ADD"]), made_by_passes={})


@pytest.mark.parametrize("backend_class", [CpuAcc, GpuAcc])
def test_each_rewrite_in_a_table_is_a_pass_that_always_runs(backend_class):
    options = Options(disabled_optimizations=tuple(OPTIMIZATIONS))
    passes = backend_class(options, this_machine(options)).passes()
    rewrites = {row.lowering.rewrite for rows in backend_class.support.rows.values() for row in rows}
    assert rewrites - {None, infer_shapes_and_fold_constants} <= set(passes)


def test_a_pair_of_types_without_a_scheme_is_refused():
    with pytest.raises(ValueError, match="no arithmetic multiplies int8 values by int16 weights"):
        scheme_for("int8", "int16")


def test_the_table_of_types_agrees_with_numpy():
    for row in (row for row in TYPES.values() if row.in_numpy):
        assert np.dtype(row.name).itemsize * 8 == row.bits
        if row.kind in ("signed", "unsigned"):
            assert row.range == (np.iinfo(row.name).min, np.iinfo(row.name).max)
