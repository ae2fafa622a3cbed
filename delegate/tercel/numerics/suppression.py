"""Decodes a detector's boxes and suppresses those that overlap, with TFLite's roundings and its order among ties."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tercel.graph.constant import Array


def decode(encodings: Array, anchors: Array, scales: Sequence[float]) -> Array:
    """From rows of y, x, height and width, to rows of top, left, bottom and right."""
    scaled, sizes = encodings / np.array(scales, np.float64), anchors[:, 2:]
    centres = (scaled[:, :2] * sizes + anchors[:, :2]).astype(np.float32)
    halves = (0.5 * np.exp(scaled[:, 2:]) * sizes).astype(np.float32)
    return np.concatenate([centres - halves, centres + halves], 1)


def suppress(boxes: Array, score_threshold: float, iou_threshold: float, scores: Array, most: int) -> list[int]:
    """The best boxes, without those that overlap a better one too much. The first of equal scores is the better."""
    order = np.argsort(-scores, kind="stable")
    waiting, areas = order[scores[order] >= score_threshold], (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept: list[int] = []
    while len(waiting) and len(kept) < most:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[waiting, 2:]) - np.maximum(boxes[best, :2], boxes[waiting, :2])
        shared = np.maximum(sides, 0).prod(1)
        waiting = waiting[~(shared / (areas[best] + areas[waiting] - shared) > iou_threshold)]
    return kept


def best_classes(scores: Array, count: int) -> list[int]:
    """In falling order, with NaN last. Equal scores come as in TFLite, which calls libstdc++'s partial_sort."""
    ranks = [(score == score, score if score == score else 0) for score in scores.tolist()]
    heap = list(range(min(count, len(ranks))))  # with the worst on top

    def replace(root: int, label: int, size: int) -> None:
        hole = root
        while (child := 2 * hole + 1) < size:
            child += child + 1 < size and ranks[heap[child + 1]] <= ranks[heap[child]]
            heap[hole], hole = heap[child], child
        while hole > root and ranks[heap[parent := (hole - 1) // 2]] > ranks[label]:
            heap[hole], hole = heap[parent], parent
        heap[hole] = label

    for root in reversed(range(len(heap) // 2)):
        replace(root, heap[root], len(heap))
    for label in range(len(heap), len(ranks)):
        if ranks[label] > ranks[heap[0]]:
            replace(0, label, len(heap))
    for last in reversed(range(1, len(heap))):
        worst = heap[0]
        replace(0, heap[last], last)
        heap[last] = worst
    return heap
