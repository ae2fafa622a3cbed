"""Writes model.onnx and photos/ for docs/walkthrough.md: a small network with seeded weights, and blurred noise."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

SIDE, CHANNELS, CLASSES, PHOTOS = 64, (3, 16, 32, 64), 10, 20
random = np.random.default_rng(0)
nodes, weights = [], []


def add(op, *inputs, name=None, **attributes):
    name = name or f"{op.lower()}{len(nodes)}"
    nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
    return name


def weights_and_bias(*shape):
    spread = np.sqrt(2 / np.prod(shape[1:]))
    for values in (random.normal(0, spread, shape), random.normal(0, 0.1, shape[0])):
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"weights{len(weights)}"))
        yield weights[-1].name


x = "image"
for depth, count in pairwise(CHANNELS):
    x = add("Relu", add("Conv", x, *weights_and_bias(count, depth, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1]))
x = add("Flatten", add("GlobalAveragePool", x))
add("Gemm", x, *weights_and_bias(CLASSES, CHANNELS[-1]), name="scores", transB=1)

image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, SIDE, SIDE])
scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, CLASSES])
graph = helper.make_graph(nodes, "sample", [image], [scores], weights)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), "model.onnx")

Path("photos").mkdir(exist_ok=True)
for number in range(PHOTOS):
    patches = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
    patches.resize((2 * SIDE, 2 * SIDE), Image.Resampling.BICUBIC).save(f"photos/{number:02}.jpg")
