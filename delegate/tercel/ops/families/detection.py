"""TFLite_Detection_PostProcess, which turns the scores and box encodings of a detector into a list of objects."""

from __future__ import annotations

import functools

import numpy as np

from tercel.base.errors import OperandError, ShapeError
from tercel.base.flexbuffers import read_map
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array
from tercel.graph.ir import Node, Shape, Tensor
from tercel.ops.forms import FLOAT, Condition, typed
from tercel.ops.operator import Operator, Quantized, Trait, define
from tercel.ops.quantized.conditions import QUANTIZED_ACTIVATIONS, VALID_ACTIVATIONS
from tercel.ops.shapes import shape_of_rank

DETECTION = "TFLite_Detection_PostProcess"


class DetectionOptions(NamedTuple):
    """Named as in the model, with what TFLite takes for one that is left out."""

    max_detections: int = 0
    max_classes_per_detection: int = 0
    detections_per_class: int = 100
    num_classes: int = 0
    use_regular_nms: bool = False
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.0
    y_scale: float = 0.0
    x_scale: float = 0.0
    h_scale: float = 0.0
    w_scale: float = 0.0

    @property
    def rows(self) -> int:
        """Of each output but the count."""
        return self.max_detections * self.max_classes_per_detection

    @property
    def is_valid(self) -> bool:
        """For any others, TFLite reports an error or writes outside its tensors."""
        least = min(self.max_detections, self.detections_per_class)
        counts_fit = max(self.rows, self.max_detections + self.detections_per_class, *self[:4]) < 2**31
        is_positive = min(self.max_classes_per_detection, self.num_classes) > 0 and least >= self.use_regular_nms
        return counts_fit and is_positive and 0 < self.nms_iou_threshold <= 1


@functools.lru_cache(maxsize=16)
def _read_options(flexbuffer: bytes) -> DetectionOptions | None:
    given, values = read_map(flexbuffer) or {}, []
    for name, default in DetectionOptions._field_defaults.items():
        value = default if given.get(name) is None else given[name]
        if not isinstance(value, int | float) or not abs(value) < (np.inf if type(default) is float else 2**31):
            return None
        with np.errstate(over="ignore"):
            values.append(float(np.float32(value)) if type(default) is float else type(default)(int(value)))
    options = DetectionOptions._make(values)
    return options if options.is_valid else None


_VALID_OPTIONS = Condition(
    "options with positive counts, and an nms_iou_threshold above 0 and at most 1",
    lambda node: _read_options(bytes(node.attrs.get("custom_options", b""))) is not None,
)


def detection_options(node: Node) -> DetectionOptions:
    if options := _read_options(bytes(node.attrs.get("custom_options", b""))):
        return options
    raise ShapeError(f"it needs {_VALID_OPTIONS.text}")


def _shapes(node: Node) -> list[Shape]:
    options = detection_options(node)
    boxes, scores = shape_of_rank(node, 0, 3, "box encodings"), shape_of_rank(node, 1, 3, "scores")
    anchors = shape_of_rank(node, 2, 2, "anchors")
    # TFLite finds these faults only during invoke.
    if boxes[0] != 1 or boxes[2] < 4:
        raise OperandError(f"the box encodings must have the shape [1, boxes, 4 or more], not {list(boxes)}")
    if scores[0] != 1 or scores[1] != boxes[1] or not 0 <= scores[2] - options.num_classes <= 1:
        raise OperandError(f"the scores {list(scores)} do not fit {boxes[1]} boxes of {options.num_classes} classes")
    if node.input(2).size < 4 * boxes[1]:
        raise OperandError(f"the anchors {list(anchors)} are too few for {boxes[1]} boxes")
    return [(1, options.rows, 4), (1, options.rows), (1, options.rows), (1,)]


def _real(tensor: Tensor, values: Array) -> Array:
    if tensor.dtype == "float32":
        return values
    return (values.astype(np.float32) - np.float32(tensor.affine.zero_point)) * np.float32(tensor.affine.scale)


def _detect(node: Node, *inputs: Array) -> list[Array]:
    from tercel.numerics import suppression  # only CpuRef needs it

    options = detection_options(node)
    (encodings,), (scores,), anchors = map(_real, node.reads(), inputs)
    scales = options.y_scale, options.x_scale, options.h_scale, options.w_scale
    boxes = suppression.decode(encodings[:, :4], anchors.ravel()[: 4 * len(encodings)].reshape(-1, 4), scales)
    if (boxes[:, :2] > boxes[:, 2:]).any():
        raise OperandError("a detection's anchor has a negative height or width")
    scores, most = scores[:, -options.num_classes :], options.max_detections
    suppress = functools.partial(suppression.suppress, boxes, options.nms_score_threshold, options.nms_iou_threshold)
    if options.use_regular_nms:
        in_class = min(options.detections_per_class, most)
        pairs = [(box, label) for label, column in enumerate(scores.T) for box in suppress(column, in_class)]
        found = dict(enumerate(sorted(pairs, key=lambda pair: -scores[pair])[:most]))
        count = len(found)
    else:
        kept, each = suppress(np.fmax.reduce(scores, 1, initial=-np.inf), most), options.max_classes_per_detection
        ranked = ((at, box, suppression.best_classes(scores[box], each)) for at, box in enumerate(kept))
        found = {at * each + i: (box, label) for at, box, labels in ranked for i, label in enumerate(labels)}
        count = len(kept)
    rows = np.zeros((options.rows, 6), np.float32)
    for row, (box, label) in found.items():
        rows[row] = *boxes[box], label, scores[box, label]
    return [rows[:, :4], rows[:, 4], rows[:, 5], np.array(count)]


define(
    Operator(
        DETECTION,
        _shapes,
        _detect,
        typed("T, float32|uint8, T -> float32, float32, float32, float32", (*FLOAT, "uint8")),
        traits=Trait.MAY_FAIL,
        conditions=(_VALID_OPTIONS,),
        quantized=Quantized((QUANTIZED_ACTIVATIONS, *VALID_ACTIVATIONS)),
    )
)
