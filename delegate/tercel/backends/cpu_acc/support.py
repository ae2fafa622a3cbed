"""CpuAcc's LayerSupport table."""

from __future__ import annotations

from tercel.backends.conditions import CONSTANT_WEIGHTS
from tercel.backends.forms import forms
from tercel.backends.forms.rows import QUANTIZED
from tercel.backends.quantization import WEIGHTED_OPS
from tercel.backends.support import LayerSupport

_NARROWED = (*WEIGHTED_OPS, "DEQUANTIZE")

SUPPORT = LayerSupport(
    [
        *forms(WEIGHTED_OPS, CONSTANT_WEIGHTS),
        *forms(["DEQUANTIZE"], types=QUANTIZED),
        *(row for row in forms() if row.op not in _NARROWED),
    ]
)
