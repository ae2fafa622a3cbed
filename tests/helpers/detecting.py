"""Models of the operators that rank values, or that place them by indices."""

import struct

import numpy as np
from flatbuffers import flexbuffers

import tercel
from helpers.running import noise
from tercel.ops.families.detection import DETECTION
from tercel.ops.families.indexed_pooling import INDEXED_POOLING, UNPOOLING

_USUAL_OPTIONS = {
    "max_detections": 10,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 0.3,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.3,
}
_AFFINES = (0.03, 120), (1 / 256, 0), (1 / 200, 3)


def detection_options(classes, **changes):
    """An option that is None is left out."""
    options = _USUAL_OPTIONS | {"num_classes": classes} | changes
    return bytes(flexbuffers.Dumps({name: value for name, value in options.items() if value is not None}))


def anchors_for(boxes, dtype="float32"):
    stored = noise((boxes, 4), dtype="uint8") // 2 + 3
    return stored if dtype == "uint8" else np.float32(stored / 200)


def add_detection(network, boxes, classes, dtypes=("float32",) * 2, background=1, length=4, anchors=None, **changes):
    """`dtypes` are those of the encodings and the scores. `anchors` may be "input"."""
    shapes, dtypes = [(1, boxes, length), (1, boxes, classes + background), (boxes, 4)], (*dtypes, dtypes[0])
    affines = [affine if dtype == "uint8" else None for affine, dtype in zip(_AFFINES, dtypes, strict=True)]
    fed = range(3 if isinstance(anchors, str) else 2)
    inputs = [network.input(shapes[at], dtypes[at], quantization=affines[at]) for at in fed]
    if len(inputs) < 3:
        inputs.append(network.constant(anchors_for(boxes, dtypes[0]) if anchors is None else anchors, affines[2]))
    # As converters write them, the outputs have no shapes.
    options = detection_options(classes, **changes)
    return network.multi_op(DETECTION, *inputs, shapes=[()] * 4, custom_options=options)


def detector(*arguments, **choices):
    network = tercel.Network()
    network.output(*add_detection(network, *arguments, **choices))
    return network.to_bytes()


def tiling(height, width, padding="VALID", strides=None, activation=0):
    """MediaPipe's options for a pooling."""
    code = ("", "SAME", "VALID").index(padding)
    return struct.pack("10i", code, *(strides or (height, width))[::-1], width, height, activation, 0, 0, 0, 0)


def add_pooling_pair(network, image, height=2, width=2, padding="VALID"):
    """The values, the indices, and the image that is made of them."""
    pooled = network.multi_op(INDEXED_POOLING, image, custom_options=tiling(height, width, padding))
    return [*pooled, network.op(UNPOOLING, *pooled, custom_options=tiling(height, width))]


def add_every_ranking(network, width):
    """Reaches all of their kernels, with any values as inputs."""
    for dtype in ("float32", "int8", "int16", "int32", "int64"):
        rows = network.input((2, 95 + width), dtype)
        network.output(*network.multi_op("TOPK_V2", rows, 3), *network.multi_op("TOPK_V2", rows, 20 + width))
    for dtype in ("float32", "int8", "int32", "int64", "bool"):
        network.output(network.op("SCATTER_ND", [[3], [0], [3]], network.input((3, width), dtype), [4, width]))
        on_and_off = network.input((1,), dtype), network.input((1,), dtype)
        network.output(network.op("ONE_HOT", np.int64([0, width, -1, width - 1]), width, *on_and_off, axis=-1))
        network.output(network.op("ONE_HOT", np.arange(64 + width, dtype=np.int32) % 3, 2, *on_and_off, axis=0))
    for dtype in ("float32", "uint8"):
        for options in ({}, {"max_classes_per_detection": 3}, {"use_regular_nms": True}):
            network.output(*add_detection(network, 21, width, (dtype, dtype), **options))
    for window in ((2, 2, "VALID"), (3, 3, "SAME"), (2, 3, "SAME")):
        network.output(*add_pooling_pair(network, network.input((1, 3, 40, width)), *window))
    return network
