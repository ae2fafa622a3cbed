"""Post-training quantization of one subgraph to int8 or int16 activations."""

import math
from collections.abc import Collection

from tercel.base.errors import TercelError
from tercel.commands.quantize.quantizer.assembly import Assembly
from tercel.commands.quantize.quantizer.calibration import Calibration, Feeds, calibrate
from tercel.commands.quantize.quantizer.float_graph import FloatGraph, FloatLayer, Layer
from tercel.commands.quantize.quantizer.operators import constants, floats, is_float, largest_factor
from tercel.commands.quantize.quantizer.scales import Scales
from tercel.commands.quantize.quantizer.selection import (
    Reasons,
    find_masks,
    float_operators,
    obstacle,
    on_joined_ranges,
    on_masks,
    without_needless_pairs,
)
from tercel.commands.quantize.quantizer.weights import Rounded, round_layer
from tercel.commands.quantize.settings import DEFAULT_METHOD, DEFAULT_PERCENTILE
from tercel.graph.ir import Node
from tercel.ops.accuracy import KEEPS_SCALE
from tercel.ops.operator import Trait, fixed_output_of, has_trait, operands_of
from tercel.tflite.model import Model

_LEAST_TABLE_STEP = 1e-6


class Quantizer:
    """Quantizes the subgraph of `signature`, or else the first. `layers` are the operators that can be skipped."""

    def __init__(self, model: Model, signature: str | None = None, dtype: str = "int8") -> None:
        self._dtype = dtype
        try:
            self._source = FloatGraph(model, signature)
            self._graph = graph = self._source.graph
            self._masks = find_masks(graph, {})
            nodes = float_operators(graph)
            self._obstacles = {node: reason for node in nodes if (reason := obstacle(node, dtype))}
        except (AssertionError, LookupError, ValueError) as error:  # such as an operator without its inputs
            raise TercelError(f"{model.name} is truncated or damaged") from error
        always_float = without_needless_pairs(graph, self._given_reasons(()))
        self._candidates = [node for node in nodes if node not in always_float]
        if not self._candidates:
            raise TercelError(f"{model.name} has nothing to quantize: no float32 operator in it can become {dtype}")
        self.layers = [self._layer(node) for node in self._candidates]
        self._calibration: Calibration | None = None
        self._rounded: dict[Node, tuple[tuple[float, float], Rounded]] = {}

    @property
    def other_subgraphs(self) -> int:
        """How many stay as they are, since no sample is observed in them: other signatures, loops and branches."""
        return self._source.model.subgraph_count - 1

    def calibrate(self, feeds: Feeds, method: str = DEFAULT_METHOD, percentile: float = DEFAULT_PERCENTILE) -> None:
        """Calls `feeds` once for "minmax", and twice for the other methods."""
        self._calibration = calibrate(self._source, find_masks(self._graph, {}), feeds, method, percentile)
        self._masks = find_masks(self._graph, self._calibration.ranges)
        self._rounded.clear()

    def build(self, skip: Collection[int] = (), io: str = "float32") -> bytes:
        """The .tflite file, with the layers of these indices in float, and float inputs and outputs of type `io`."""
        masked = [tensor for tensor in (*self._graph.inputs, *self._graph.outputs) if tensor in self._masks]
        if io != "float32" and masked:
            raise TercelError(f"tensor {masked[0].name!r} holds a mask, which {io} cannot")
        if self._calibration is None:
            raise TercelError("calibrate the model before building it")
        reasons, scales = self._plan(skip, self._calibration)
        quantized = {node: self._weights(node, scales) for node in self._candidates if node not in reasons}
        return Assembly(self._source, quantized, scales, io).finish()

    def left_in_float(self, skip: Collection[int] = ()) -> list[FloatLayer]:
        """In the order of the model. Calibration can add some, whose scales turn out too far apart."""
        if self._calibration is None:
            reasons = without_needless_pairs(self._graph, self._given_reasons(skip))
        else:
            reasons = self._plan(skip, self._calibration)[0]
        nodes = sorted(reasons, key=lambda node: node.index)
        return [FloatLayer(**vars(self._layer(node)), reason=reasons[node]) for node in nodes]

    def _layer(self, node: Node) -> Layer:
        operands = operands_of(node.op)
        weights = [t for t in constants(node) if not operands or t is node.input(operands.weights)]
        return self._source.layer(node, weights)

    def _given_reasons(self, skip: Collection[int]) -> Reasons:
        nodes = float_operators(self._graph)
        if unknown := set(skip) - {node.index for node in nodes}:
            raise TercelError(f"{self._source.model.name} has no layer {min(unknown)} to keep in float")
        skipped = {node: "it is skipped" for node in nodes if node.index in skip}
        return skipped | self._obstacles | on_masks(self._graph, self._masks)

    def _plan(self, skip: Collection[int], calibration: Calibration) -> tuple[Reasons, Scales]:
        given = on_joined_ranges(self._graph, calibration.ranges) | self._given_reasons(skip)
        while True:
            reasons = without_needless_pairs(self._graph, given)
            nodes = [node for node in self._candidates if node not in reasons]
            scales = Scales(self._graph, nodes, calibration.ranges, self._dtype)
            extreme = [node for node in nodes if not self._fits(node, scales)]
            if not extreme:
                return reasons, scales
            given |= dict.fromkeys(extreme, f"its scales are too far apart for {self._dtype} arithmetic")

    def _fits(self, node: Node, scales: Scales) -> bool:
        """Beyond these limits, TFLite or XNNPACK refuses the model or aborts."""
        if fixed_output_of(node.op):
            return (
                bool(scales.of(node.input()).scale * node.attrs.get("beta", 1) > _LEAST_TABLE_STEP)
                or self._dtype == "int16"
            )
        if has_trait(node, KEEPS_SCALE | Trait.JOINS) or not is_float(node.output):
            return True
        if rounded := self._weights(node, scales):
            step = float(rounded.bias_scales.max())
        else:
            steps = [scales.read_by(node, tensor).scale for tensor in floats(node.inputs)]
            step = math.prod(steps) if node.op == "MUL" or has_trait(node, Trait.PRODUCT) else max(steps)
        return step / scales.of(node.output).scale <= largest_factor(node)

    def _weights(self, node: Node, scales: Scales) -> Rounded | None:
        """Rounds them again only if the scales around the layer differ from the last time."""
        if not (operands := operands_of(node.op)):
            return None
        assert self._calibration is not None
        source = node.input(operands.source)
        key = scales.of(source).scale, scales.of(node.output).scale
        if node not in self._rounded or self._rounded[node][0] != key:
            means = self._calibration.means.get(source)
            self._rounded[node] = key, round_layer(node, operands, *key, means, self._dtype)
        return self._rounded[node][1]
