"""Between real values and stored ones. Every backend takes these from here, and so rounds alike."""

from __future__ import annotations

import functools

import numpy as np

from tercel.graph.constant import Array, Constant, origins_of
from tercel.graph.ir import Quantization, Tensor
from tercel.graph.types import STORED_RANGES
from tercel.numerics.fixed_point import Multiplier


def round_half_away(values: Array) -> Array:
    """Rounds as C's `round` does."""
    return np.trunc(values + np.copysign(0.5, values, dtype=np.float64))


def covers(quantization: Quantization, shape: tuple[int, ...]) -> bool:
    """There is one scale, or a scale and a zero point for each index of the quantized axis, or for each block."""
    if quantization.block_size:
        return True
    count, axis = len(quantization.scales), quantization.axis
    return count == 1 or (axis >= 0 and shape[axis : axis + 1] == (count,) and len(quantization.zero_points) == count)


def quantize(real: Array, scale: float, zero_point: int, dtype: str) -> Array:
    """The nearest stored values, with ties to even, as a program gives them to a model."""
    limits = np.iinfo(dtype)
    return np.clip(np.rint(real.astype(np.float64) / scale) + zero_point, limits.min, limits.max).astype(dtype)


def dequantize(stored: Array, quantization: Quantization) -> Array:
    """The real values, as float32."""
    values = stored.astype(np.float32)
    if quantization.block_size:
        blocks = values.reshape(-1, quantization.block_size)
        blocks *= quantization.scale_array.reshape(-1, 1)
        return blocks.reshape(stored.shape)
    if quantization.per_tensor:
        return (values - np.float32(quantization.zero_point)) * np.float32(quantization.scale)
    along_axis = [-1 if axis == quantization.axis else 1 for axis in range(stored.ndim)]
    zero_points = np.array(quantization.zero_points, np.float32).reshape(along_axis)
    return (values - zero_points) * quantization.scale_array.reshape(along_axis)


def dequantized_constant(source: Tensor) -> Constant:
    """The real values of a constant tensor, which are computed only if they are read."""
    stored, quantization = source.constant, source.affine
    assert stored is not None
    real = stored.derive_unread(lambda: ("dequantize", quantization), lambda values: dequantize(values, quantization))
    if quantization.block_size:
        real.origins = origins_of((stored, quantization.scale_constant))
    real.dequantizes = source
    return real


def quantized_bounds(tensor: Tensor, low: float, high: float) -> tuple[int, int]:
    """A clamp of real values, in the tensor's stored units and within the range of its type."""
    return _stored_bounds(tensor.dtype, tensor.affine.scale, tensor.affine.zero_point, low, high)


@functools.lru_cache(maxsize=4096)
def _stored_bounds(dtype: str, scale: float, zero_point: int, low: float, high: float) -> tuple[int, int]:
    least, most = STORED_RANGES[dtype]
    steps = round_half_away(np.array([low, high], np.float32) / np.float32(scale))
    low, high = (min(max(step + zero_point, least), most) for step in steps.tolist())
    return int(low), int(high)


def scale_ratio(source: Tensor, target: Tensor) -> np.float32:
    """What turns steps of the source into steps of the target."""
    return np.float32(source.affine.scale) / np.float32(target.affine.scale)


def softmax_powers(beta: float) -> Array:
    """The exponential for each distance below a row's peak, in units of 2**-30. `beta` includes the input's scale."""
    return np.rint(np.exp(np.arange(256) * -beta) * 2**30).astype(np.int32)


def comparison_keys(stored: Array, tensor: Tensor) -> Array:
    """What TFLite compares in place of 8-bit values: their real values, rounded to 256ths."""
    return Multiplier.of(tensor.affine.scale).times((stored.astype(np.int64) - tensor.affine.zero_point) << 8)
