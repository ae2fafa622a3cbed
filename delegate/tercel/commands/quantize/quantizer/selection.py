"""Decides which operators stay in float, and says why."""

from collections.abc import Mapping

import numpy as np

from tercel.commands.quantize.quantizer.calibration import Range
from tercel.commands.quantize.quantizer.operators import (
    ARITHMETIC,
    OPERATORS_IN,
    USUAL_MASK,
    WIDE,
    activations,
    constants,
    floats,
    is_heavy,
    passes_values_on,
    takes_extreme,
)
from tercel.graph.editor import Editor
from tercel.graph.ir import Graph, Node, Tensor
from tercel.ops.conditions import CLAMPS
from tercel.ops.operator import Trait, has_trait, operands_of
from tercel.tflite.schema import CUSTOM_OPTIONS

Reasons = dict[Node, str]

_HUGE = 1e9
_MOST_JOINED_RATIO = 16  # it leaves the narrowest part 16 steps of 8 bits
_BESIDE_FLOAT = "it has no weights and lies next to float operators, so integers would only add rounding"


def find_masks(graph: Graph, ranges: Mapping[Tensor, Range]) -> set[Tensor]:
    """Constants that stand for infinity, as in attention, and the tensors to which they can spread.

    It goes by the graph and not by the samples, in which nothing may be masked. Only an input is known by its range.
    """
    masks = {t for t in graph.inputs if t in ranges and ranges[t][0] <= -USUAL_MASK and not ranges[t][1]}
    for node in graph.nodes:
        if passes_values_on(node) or node.op in (*ARITHMETIC, "FILL"):
            for tensor in constants(node):
                value = tensor.value
                if value.min() <= -USUAL_MASK or value.max() >= _HUGE or value.max() == USUAL_MASK:
                    masks.add(tensor)
            if not takes_extreme(node) and not masks.isdisjoint(node.inputs):
                masks.update(node.outputs)
    return masks


def float_operators(graph: Graph) -> list[Node]:
    return [
        node for node in graph.nodes if not has_trait(node, Trait.READS_SHAPE) and floats((*node.inputs, *node.outputs))
    ]


def on_masks(graph: Graph, masks: set[Tensor]) -> Reasons:
    nodes = [node for node in float_operators(graph) if not masks.isdisjoint((*node.inputs, *node.outputs))]
    return dict.fromkeys(nodes, "it works on a mask, whose huge values leave no steps for the others")


def _widths(node: Node, ranges: Mapping[Tensor, Range], is_tail: bool) -> list[float]:
    """Of what the operator puts side by side. At a model's end, a factor for each channel does that too."""
    if node.op in ("CONCATENATION", "PACK"):
        return [ranges[t][1] - ranges[t][0] for t in activations(node) if t in ranges]
    factors = [each.value for each in constants(node) if each.size == max(each.shape, default=1)]
    return np.abs(factors[0]).ravel().tolist() if node.op == "MUL" and is_tail and factors else []


def on_joined_ranges(graph: Graph, ranges: Mapping[Tensor, Range]) -> Reasons:
    """Such as a detector's boxes in pixels beside its scores, up to the outputs or the next layer with weights."""
    feeds_layers: set[Tensor] = set()
    for node in reversed(graph.nodes):
        if is_heavy(node) or not feeds_layers.isdisjoint(node.outputs):
            feeds_layers.update(node.reads())
    reasons, mixed = {}, dict[Tensor, int]()
    for node in float_operators(graph):
        widths = [width for width in _widths(node, ranges, feeds_layers.isdisjoint(node.outputs)) if width > 0]
        if widths and max(widths) > _MOST_JOINED_RATIO * min(widths):
            origin = node.index
            reasons[node] = f"it joins ranges that differ {max(widths) / min(widths):,.0f}-fold, too much for one scale"
        elif origins := [mixed[tensor] for tensor in node.reads() if tensor in mixed]:
            origin = origins[0]
            reasons[node] = f"it reads the different ranges that operator {origin} joins"
        else:
            continue
        if not is_heavy(node):
            mixed |= dict.fromkeys(floats(node.outputs), origin)
    return reasons


def obstacle(node: Node, dtype: str) -> str | None:
    """What keeps an operator in float whatever the samples."""
    if node.op in WIDE:
        return f"its values span more than {dtype[3:]} bits can hold"
    if node.op not in OPERATORS_IN[dtype]:
        return "it is a custom operator" if CUSTOM_OPTIONS in node.attrs else f"there is no {dtype} form to give it"
    if any(tensor.is_variable for tensor in floats([*node.inputs, *node.outputs])):
        return "it works on a variable"
    if node.attrs.get("fused_activation_function", "NONE") not in CLAMPS:
        return f"its fused activation has no {dtype} form"
    if (operands := operands_of(node.op)) and any(
        t and t not in constants(node) for t in (node.input(operands.weights), node.optional(operands.bias))
    ):
        return "its weights or its bias are not constant"
    if not activations(node) and node.op != "GATHER":
        return "it works on constants only"
    if not all(np.isfinite(tensor.value).all() for tensor in constants(node)):
        return "its constants hold NaN or infinity"
    return None


def without_needless_pairs(graph: Graph, given: Reasons) -> Reasons:
    """Adds the light operators for which a tensor would be rounded with nothing gained."""
    nodes, reasons, editor = float_operators(graph), dict(given), Editor(graph)
    before = {node: [editor.producer(t) for t in activations(node)] for node in nodes}
    readers = {node: [each for t in floats(node.outputs) for each in editor.users(t)] for node in nodes}
    after = {node: [each for each in readers[node] if not has_trait(each, Trait.READS_SHAPE)] for node in nodes}
    light = [node for node in nodes if not is_heavy(node)]
    wide = {node for node in nodes if node.op in WIDE}
    for node in light:
        # The arithmetic around a wide operator, such as the rest of a layer normalization, is as delicate.
        if node.op in ARITHMETIC and not wide.isdisjoint(before[node]):
            wide.add(node)
        # A PAD is free in front of a convolution of its own type.
        if node in wide or (node.op != "PAD" and all(each in reasons for each in before[node])):
            reasons.setdefault(node, _BESIDE_FLOAT)
    for node in reversed(light):
        if after[node] and all(each in reasons for each in after[node]):
            reasons.setdefault(node, _BESIDE_FLOAT)
    if len(light) < len(nodes):
        pending = list(set(nodes) - set(light) - reasons.keys())
        reached: set[Node | None] = {None, *pending}
        while pending:
            node = pending.pop()
            found = {each for each in (*before[node], *after[node]) if each and each not in reasons} - reached
            reached |= found
            pending += found
        for node in set(light) - reached:
            reasons.setdefault(node, "it has no weights and is not connected to a quantized layer that has")
    return reasons
