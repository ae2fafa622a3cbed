"""Runs an interpreter, and compares outputs within the bounds of docs/numerics.md."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tercel.graph.constant import Array

# The largest error allowed in a float operator, as a fraction of its largest output.
TOLERANCE = 1e-5
WINOGRAD_TOLERANCE = 1e-4
# The errors of one step of an LSTM come back in the next.
FEEDBACK_TOLERANCE = 4 * TOLERANCE

_LARGEST = np.finfo(np.float32).max


def run(interpreter: Any, inputs: Sequence[Array]) -> list[Array]:
    """The outputs for these inputs. The interpreter is resized to fit them."""
    details = interpreter.get_input_details()
    for detail, array in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(details, inputs, strict=True):
        if array.size and array.ndim and array.dtype == detail["dtype"] == np.uint16:  # old set_tensor refuses it
            interpreter.tensor(detail["index"])()[...] = array
        elif array.size:
            interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    # Some runtimes refuse to hand out an empty tensor.
    return [
        np.array(interpreter.get_tensor(detail["index"]))
        if all(detail["shape"])
        else np.zeros(detail["shape"], detail["dtype"])
        for detail in interpreter.get_output_details()
    ]


def assert_close(actual: Array, expected: Array, tolerance: float = TOLERANCE) -> None:
    """Floats agree within the tolerance, with NaN and infinity in the same places. Other types are equal."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(f"got {actual.dtype}{list(actual.shape)}, expected {expected.dtype}{list(expected.shape)}")
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    # Some reference kernels clamp infinity to the largest float and others do not, so the two count as one.
    actual, expected = (np.clip(array.astype(np.float64), -_LARGEST, _LARGEST) for array in (actual, expected))
    magnitudes = np.abs(expected)
    scale = magnitudes.max(initial=0, where=magnitudes < _LARGEST)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def assert_within_steps(actual: Array, expected: Array, steps: int = 1) -> None:
    """Stored values are near the expected ones, which may be of a wider type."""
    if actual.shape != expected.shape:
        raise AssertionError(f"got {list(actual.shape)}, expected {list(expected.shape)}")
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=0, atol=steps)
