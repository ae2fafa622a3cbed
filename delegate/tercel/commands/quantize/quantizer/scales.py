"""Gives each activation a scale and a zero point, within what TFLite's operators demand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tercel.commands.quantize.quantizer.calibration import Range, hull
from tercel.commands.quantize.quantizer.operators import (
    HIGHEST,
    LOWEST,
    STEPS,
    activations,
    constants,
    floats,
    passes_values_on,
)
from tercel.graph.constant import Array
from tercel.graph.editor import Editor
from tercel.graph.ir import Graph, Node, Tensor
from tercel.graph.types import STORED_RANGES
from tercel.ops.accuracy import KEEPS_SCALE
from tercel.ops.operator import FIXED_INT16_SCALE, Trait, fixed_output_of, has_trait

_LEAST_WIDTH = 1e-12  # a tensor within it counts as all zeros
_INT16_HEADROOM = 2  # one bit costs less than clipping what calibration has not seen
_WIDENING_LIMIT = 1.5  # up to it, a coarser step costs about as much as rounding twice would


class Affine(NamedTuple):
    scale: float
    zero_point: int

    def quantize(self, values: Array, dtype: str) -> Array:
        return np.asarray(np.clip(np.rint(values / self.scale) + self.zero_point, *STORED_RANGES[dtype]), dtype)


def covering(span: Range, dtype: str = "int8") -> Affine:
    """The zero point is whole, so that 0 is exact. That of int16 is 0."""
    low, high = span
    if high - low < _LEAST_WIDTH:
        return Affine(1 / (STEPS + 1), 0)
    if dtype == "int16":
        return Affine(float(np.float32(_INT16_HEADROOM * max(-low, high) / STORED_RANGES[dtype][1])), 0)
    scale = float(np.float32((high - low) / STEPS))
    return Affine(scale, round(LOWEST - low / scale))


def range_of(values: Array) -> Range:
    return float(values.min(initial=0)), float(values.max(initial=0))


@dataclass(eq=False)
class _Group:
    """Tensors that share a scale."""

    members: list[Tensor]
    span: Range
    narrowest: float  # the least width that the readers of a member are used to
    fixed: Affine | None = None


class Scales:
    """Those of a model in which `nodes` are quantized."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], ranges: Mapping[Tensor, Range], dtype: str) -> None:
        self._editor, self._ranges, self.dtype = Editor(graph), ranges, dtype
        self._groups: dict[Tensor, _Group] = {}
        for node in nodes:
            if fixed := fixed_output_of(node.op):
                self._group(node.output).fixed = Affine(*fixed) if dtype == "int8" else Affine(FIXED_INT16_SCALE, 0)
            elif has_trait(node, KEEPS_SCALE):
                group = self._group(floats(node.inputs)[0])
                for tensor in node.outputs:
                    # Each range is cut on its own, and a maximum keeps more of the large values.
                    group.span = hull([group.span, ranges[tensor]])
                    group.members.append(tensor)
                    self._groups[tensor] = group
            elif has_trait(node, Trait.JOINS):
                self._join(node)

    def of(self, tensor: Tensor) -> Affine:
        group = self._group(tensor)
        return group.fixed or covering(group.span, self.dtype)

    def read_by(self, node: Node, tensor: Tensor) -> Affine:
        """The form in which a quantized operator reads one of its inputs."""
        if has_trait(node, Trait.JOINS):
            return self.of(node.output)
        if has_trait(node, Trait.PRODUCT) and tensor.constant:
            low, high = self._group(tensor).span
            return Affine(float(np.float32(max(-low, high, _LEAST_WIDTH) / HIGHEST)), 0)
        return self.of(tensor)

    def _group(self, tensor: Tensor) -> _Group:
        if tensor not in self._groups:
            span = range_of(tensor.value) if tensor.constant else self._ranges.get(tensor, (0.0, 0.0))
            self._groups[tensor] = _Group([tensor], span, span[1] - span[0])
        return self._groups[tensor]

    def _join(self, node: Node) -> None:
        """An input is made in the output's scale where that costs its other readers little. Else it is rescaled."""
        joint = self._group(node.output)
        groups = list(dict.fromkeys(self._group(tensor) for tensor in activations(node)))
        if not constants(node) and len({group.fixed for group in groups}) == 1:
            joint.fixed = groups[0].fixed
        for group in groups:
            if group.fixed:
                continue
            if not self._is_read_only_by(group, node):
                span, narrowest = hull([joint.span, group.span]), min(joint.narrowest, group.narrowest)
                if span[1] - span[0] > _WIDENING_LIMIT * narrowest:
                    continue
                joint.span, joint.narrowest = span, narrowest
            joint.members += group.members
            self._groups.update(dict.fromkeys(group.members, joint))

    def _is_read_only_by(self, group: _Group, node: Node) -> bool:
        """Whether the group can be clipped to the range of the node's output."""
        members = set(group.members)
        readers = {reader for tensor in members for reader in self._editor.users(tensor)} - {node}
        return members.isdisjoint(self._editor.graph.outputs) and all(
            members.issuperset(reader.outputs) and passes_values_on(reader) for reader in readers
        )
