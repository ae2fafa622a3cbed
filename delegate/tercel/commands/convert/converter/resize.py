"""Resize. TFLite's flags are chosen by comparing the positions that they read with those that ONNX reads."""

from collections.abc import Callable

import numpy as np

from tercel.commands.convert.converter.builder import Builder, Value, permuted
from tercel.commands.convert.converter.registry import Call, converts
from tercel.commands.convert.converter.sizes import Unsupported, is_dynamic
from tercel.graph.constant import Array

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
)


def _onnx_positions(transform: str, size: int, length: int, scale: float) -> Array:
    steps, ratio = np.arange(length, dtype=np.float32), np.float32(scale)
    if transform == "align_corners":
        return steps * (size - 1) / max(length - 1, 1)
    if transform == "asymmetric":
        return steps / ratio
    if transform == "pytorch_half_pixel" and length == 1:
        return steps
    if transform == "half_pixel_symmetric":
        return (steps + 0.5) / ratio - 0.5 + size / 2 * (1 - length / (scale * size))
    return (steps + 0.5) / ratio - (0 if transform == "tf_half_pixel_for_nn" else 0.5)


def _positions(call: Call, size: int, length: int, scale: float) -> Array:
    positions = _onnx_positions(call.attrs.get("coordinate_transformation_mode", "half_pixel"), size, length, scale)
    if call.attrs.get("mode", "nearest") == "nearest":
        positions = _ROUNDINGS[call.attrs.get("nearest_mode", "round_prefer_floor")](positions)
    return np.clip(positions, 0, size - 1)


def _tflite_positions(nearest: bool, flag: str, size: int, length: int) -> Array:
    corners = flag == "align_corners"
    ratio = np.float32((size - 1) / (length - 1) if corners and length > 1 else size / length)
    offset = 0.5 if flag == "half_pixel_centers" else 0
    positions = (np.arange(length, dtype=np.float32) + offset) * ratio
    return np.clip(np.floor(positions + 0.5 * corners) if nearest else positions - offset, 0, size - 1)


@converts(
    "Resize",
    mode=("nearest", "linear"),
    coordinate_transformation_mode=_TRANSFORMS,
    nearest_mode=_ROUNDINGS,
    keep_aspect_ratio_policy=["stretch"],
    antialias=[0],
)
def _resize(builder: Builder, call: Call) -> Value:
    x, nearest = call.x, call.attrs.get("mode", "nearest") == "nearest"
    axes, shape = call.attrs.get("axes", range(x.rank)), list(x.shape)
    scales = {axis % x.rank: scale for axis, scale in zip(axes, call.setting(2, "scales") or [], strict=False)}
    for axis, scale in scales.items():
        size = x.shape[axis]
        shape[axis] = size * scale if is_dynamic([size]) else int(np.float32(scale) * np.float32(size))
    for axis, size in zip(axes, [] if scales else call.setting(3, "sizes"), strict=False):
        shape[axis] = size
    changed = [axis for axis, size in enumerate(x.shape) if shape[axis] != size or scales.get(axis, 1) != 1]
    if not changed:
        return x

    def cases(axis: int) -> list[tuple[int, int, float]]:
        """Sizes before and after, with the scale. Those for a dynamic axis tell all the formulas apart."""
        size, length, scale = x.shape[axis], shape[axis], scales.get(axis)
        if not is_dynamic([size, length]):
            return [(size, length, scale or length / size)]
        if scale or size == length:
            return [(n, n * int(scale or 1), scale or 1) for n in (5, 8)]
        return [(n, m, m / n) for n, m in ((7, 19), (10, 4), (4, 16), (3, 5))]

    spatial = [2, 3] if set(changed) <= {2, 3} else [1, 2]
    if x.rank == 4 and set(changed) <= set(spatial):
        order = (0, *spatial, 1 if spatial == [2, 3] else 3)
        for flag in ("", "half_pixel_centers", "align_corners"):
            if all(
                np.allclose(_tflite_positions(nearest, flag, *case[:2]), _positions(call, *case), rtol=1e-6, atol=1e-5)
                for axis in spatial
                for case in cases(axis)
            ):
                op = "RESIZE_NEAREST_NEIGHBOR" if nearest else "RESIZE_BILINEAR"
                inputs = [builder.stored(x, order), permuted(shape, spatial)]
                attrs = {flag: True} if flag else {}
                return Value(builder.add(op, inputs, permuted(shape, order), "", **attrs), order)
    if not nearest:
        if x.rank != 4 or not set(changed) <= set(spatial):
            raise Unsupported("mode=linear on other axes than an image's height and width")
        raise Unsupported("mode=linear and a scale or size at which TFLite samples other positions")
    for axis in changed:
        if is_dynamic([x.shape[axis], shape[axis]]):
            raise Unsupported("a dynamic size, and positions that TFLite's resize does not sample")
        x = builder.gather(x, axis, _positions(call, *cases(axis)[0]))
    return x
