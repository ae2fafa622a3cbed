"""Recipes for the operators that rank values, or that place them by indices."""

import struct

from flatbuffers import flexbuffers

from tercel.ops.families.detection import DETECTION
from tercel.ops.families.indexed_pooling import INDEXED_POOLING, UNPOOLING
from tercel.testing.maker import Maker
from tercel.testing.recipes.registry import recipe


@recipe("TOPK_V2")
def top_k(m: Maker) -> None:
    x = m.source(ranks=(1, 8))
    m.add(x, m.integers(1, m.pick(1, x.channels, m.between(1, max(x.channels, 1)))), outputs=2)


@recipe("SCATTER_ND")
def scatter(m: Maker) -> None:
    updates = m.source(1, ranks=(1, 8))
    outer = m.between(0, len(updates.shape))
    sizes = [m.between(1, 6) for _ in range(m.between(1, 2))]
    indices = m.indices(0, (*updates.shape[:outer], len(sizes)), min(sizes))
    m.add(indices, updates, m.integers(2, [*sizes, *updates.shape[outer:]]))


@recipe("ONE_HOT")
def one_hot(m: Maker) -> None:
    depth, shape = m.channels(), m.shape(m.between(1, 3))
    on, off = (m.operand(position, (), constant=m.flip()) for position in (2, 3))
    m.add(m.indices(0, shape, depth + 1), m.integers(1, depth), on, off, axis=m.between(-1, len(shape)))


@recipe(DETECTION)
def detection(m: Maker) -> None:
    boxes, classes = m.between(1, 60), m.channels()
    options = {
        "max_detections": m.between(1, 12),
        "max_classes_per_detection": m.pick(1, 1, 3),
        "detections_per_class": m.between(1, 12),
        "use_regular_nms": m.flip(),
        "num_classes": classes,
        "nms_score_threshold": m.pick(0.0, 2.0),
        "nms_iou_threshold": m.pick(0.1, 0.5),
        "y_scale": 10.0,
        "x_scale": 10.0,
        "h_scale": 5.0,
        "w_scale": 5.0,
    }
    encodings, scores = m.operand(0, (1, boxes, m.pick(4, 4, 10))), m.operand(1, (1, boxes, classes + m.flip()))
    anchors = m.operand(2, (boxes, 4), positive=True, constant=m.chance(0.75))
    m.add(encodings, scores, anchors, outputs=4, custom_options=bytes(flexbuffers.Dumps(options)))


@recipe(INDEXED_POOLING, UNPOOLING)
def indexed_pooling(m: Maker) -> None:
    height, width = m.pick((2, 2), (2, 2), (3, 2), (1, 4))
    options = struct.pack("10i", m.pick(1, 2), width, height, width, height, *[0] * 5)
    x = m.source(0, (m.pick(1, 1, 2), m.between(3, 9), m.between(4, 21), m.channels()))
    if m.op == INDEXED_POOLING:
        return m.add(x, outputs=2, custom_options=options)
    indices = m.fed(x.shape, "float32", None, lambda: m.random.integers(0, height * width, x.shape, "i4").view("f4"))
    m.add(x, indices, custom_options=options)
