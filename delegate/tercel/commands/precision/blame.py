"""Finds the layer whose quantization does most harm to the outputs, and what `quantize --skip` must keep in float.

Each layer's own noise is added to the float model in turn. A drop in one tensor's ratio would not tell, since a later
layer may ignore the noise, or depend on a small part that it drowns.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tercel.commands.precision.float_original import Counterpart, FloatOriginal, may_be_folded
from tercel.graph.constant import Array
from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Tensor
from tercel.harness.parts import parts_of_outputs
from tercel.harness.probe import Probe, Values, indices
from tercel.harness.session import Session
from tercel.numerics.agreement import signal_and_noise
from tercel.numerics.quantization import quantize
from tercel.ops.accuracy import KEEPS_SCALE, converts, is_layer
from tercel.ops.operator import Trait, has_trait
from tercel.tflite.writer import isolate_subgraph


@dataclass(frozen=True)
class Blame:
    operator: int  # in the float model, as `quantize --skip` takes it
    op: str
    name: str  # of its output
    skip: list[int]  # with the neighbours that must be float too, or the tensor between them is still rounded
    snr_db: float  # of the worst output or part, if the model had no other noise


def _stored(probe: Probe, index: int, real: Array) -> Array:
    tensor = probe.graph.tensors[index]
    step = probe.step(index)
    return quantize(real, step, tensor.affine.zero_point, tensor.dtype) if step else real.astype(tensor.dtype)


def _harm(original: FloatOriginal, points: list[int]) -> Callable[[int, Array], float]:
    """The worst ratio of noise to signal among the outputs and their parts, if noise is added to one tensor."""
    probe, values = original.probe, original.values
    graph = probe.model.graph(probe.subgraph)
    feed = [values[index] for index in indices(graph.inputs)]
    for tensor in graph.inputs:
        tensor.shape = values[tensor.index].shape
    twins = {graph.tensors[index]: graph.tensors[index].like(values[index].shape) for index in points}
    adders = {old: Node("ADD", [old, old.like(new.shape)], [new]) for old, new in twins.items()}
    nodes = [adders[tensor] for tensor in graph.inputs if tensor in adders]
    for node in graph.nodes:
        node.inputs = [tensor and twins.get(tensor, tensor) for tensor in node.inputs]
        nodes += [node, *(adders[tensor] for tensor in node.outputs if tensor in adders)]
    is_stateful = any(tensor.is_variable or tensor.dtype == "resource" for tensor in graph.tensors)
    graph.nodes, graph.outputs = nodes, [twins.get(tensor, tensor) for tensor in graph.outputs]
    graph.inputs = [*graph.inputs, *(adder.input(1) for adder in adders.values())]
    model, silence = isolate_subgraph(probe.model, graph), {index: np.zeros_like(values[index]) for index in points}
    session, parts = Session(model), parts_of_outputs(probe, feed)
    clean = session.run([*feed, *silence.values()])

    def harm(index: int, noise: Array) -> float:
        noises = (silence | {index: noise.astype(np.float32)}).values()
        ratios = [0.0]
        results = (Session(model) if is_stateful else session).run([*feed, *noises])
        for got, wanted, pieces in zip(results, clean, parts, strict=True):
            if got.shape == wanted.shape and got.dtype.kind in "biuf":
                for places in [piece.places for piece in pieces] or [np.ones(wanted.shape, bool)]:
                    signal, error = signal_and_noise(got[places], wanted[places])
                    ratios.append(error / (signal + 1e-30))
        return max(filter(math.isfinite, ratios))

    return harm


def _layer_of(editor: Editor, node: Node | None, op: str) -> Node | None:
    """Back through the batch norm and the activation that were folded into it."""
    found = node
    while found and found.op != op and may_be_folded(found):
        found = next(filter(None, (editor.producer(tensor) for tensor in found.reads())), None)
    return found if found and found.op == op else node


def _readers(editor: Editor, index: int) -> list[Node]:
    """The next layers with weights, through operators that keep the tensor's scale. Other readers are as they are."""

    @functools.cache  # paths may part and join again many times
    def after(tensor: Tensor) -> dict[Node, None]:
        found: dict[Node, None] = {}
        for node in editor.users(tensor):
            if has_trait(node, KEEPS_SCALE | Trait.JOINS):
                found |= {each: None for output in node.outputs for each in after(output)} or {node: None}
            elif not has_trait(node, Trait.READS_SHAPE):
                found[node] = None
        return found

    return list(after(editor.graph.tensors[index]))


def find_blame(original: FloatOriginal, ours: Probe, kept: Values, matches: Mapping[int, Counterpart]) -> Blame | None:
    """`kept` holds every tensor of the quantized model."""
    floats = {t: match.tensor for t, match in matches.items() if original.values[match.tensor].dtype == np.float32}
    exact = {t: _stored(ours, t, original.values[other]) for t, other in floats.items()}
    alone = ours.run(kept | exact, ours.producers, cuts=ours.producers).values
    noises = {t: ours.real(t, alone[t]) - original.values[other] for t, other in floats.items()}
    nodes = {t: ours.graph.nodes[index] for t, index in ours.producers.items()}
    # An operator that only passes rounded values on would be blamed for its input's noise.
    for t in floats.keys() & nodes.keys():
        source = nodes[t].input() if nodes[t].inputs else None
        is_same = source and source.quantization == nodes[t].output.quantization and not is_layer(nodes[t])
        if nodes[t].op == "DEQUANTIZE" or (is_same and not has_trait(nodes[t], Trait.FUNCTION | Trait.JOINS)):
            del noises[t]
    noises = {t: noise for t, noise in noises.items() if noise.any() and np.isfinite(noise).all()}
    if not noises:
        return None
    harm = _harm(original, list(dict.fromkeys(floats[t] for t in noises)))
    harms = {t: harm(floats[t], noise) for t, noise in noises.items()}
    worst = max(harms, key=harms.__getitem__)
    editor, other, node = Editor(original.probe.graph), floats[worst], nodes.get(worst)
    maker = editor.producer(editor.graph.tensors[other])
    maker = None if node is None or converts(node) else _layer_of(editor, maker, node.op)
    is_rounding = harm(other, ours.real(worst, exact[worst]) - original.values[other]) > harms[worst] / 4
    readers = _readers(editor, other) if is_rounding else []
    # A light operator in front of float layers stays float by itself.
    layers = [maker, *readers] if maker and (is_layer(maker) or not readers) else [*readers, *filter(None, [maker])]
    if not layers or not harms[worst]:
        return None
    first, skip = layers[0], sorted({layer.index for layer in layers})
    return Blame(first.index, first.op, first.output.name, skip, -10 * math.log10(harms[worst]))
