"""GpuAcc's half precision. CI sets NEEDS_HALF on a driver that has it. Any other must stay in single precision."""

import os

import pytest

from helpers import layers
from helpers.running import check, noise, run_claimed, single_operator

GPU = {"backends": "GpuAcc", "winograd": "off"}
LAYERS = {
    "3x3": lambda: layers.convolution((1, 6, 5, 19), 9),
    "1x1": lambda: layers.convolution((2, 7, 9, 64), 33, size=(1, 1)),
    "strided": lambda: layers.convolution((1, 9, 9, 3), 16, stride=(2, 2)),
    "dense": lambda: single_operator("FULLY_CONNECTED", (5, 300), noise((21, 300)) / 17, noise((21,))),
    "one row": lambda: single_operator("FULLY_CONNECTED", (1, 300), noise((21, 300)) / 17, None),
}


@pytest.mark.parametrize("name", LAYERS)
def test_it_is_close_and_is_used_where_the_device_has_it(name, gpu):
    assert gpu.has_half or not os.environ.get("NEEDS_HALF"), f"{gpu.name} lacks cl_khr_fp16"
    (half,) = check(LAYERS[name](), GPU | {"reduce-fp32-to-fp16": True}, tolerance=1e-2)
    (single,) = run_claimed(LAYERS[name](), GPU)
    assert (half.tobytes() != single.tobytes()) == gpu.has_half
