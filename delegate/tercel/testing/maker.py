"""Draws the tensors of an operator, in the types of one row of a LayerSupport table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tercel.graph.constant import Array
from tercel.graph.ir import Shape, Tensor
from tercel.graph.types import STEPPED_TYPES, STORED_RANGES, TYPES
from tercel.ops.conditions import FUSED_ACTIVATION
from tercel.ops.forms import INT16, Row
from tercel.ops.operator import OPERATORS, fixed_output_of
from tercel.tflite.network import Network, QuantizationLike

_Choice = TypeVar("_Choice")
_CHANNELS = (1, 3, 8, 16, 17, 32, 40, 64)  # on both sides of the usual vector and block widths
_DEVIATIONS = {"int4": 4.6, "int8": 74, "uint8": 74, "int16": 19000}  # of noise
Affine = tuple[float, int]  # a scale and a zero point


@dataclass(frozen=True)
class Case:
    """A model that the backend must run whole. A custom operator needs `expected`, since CpuRef does not know it."""

    network: Network
    inputs: Sequence[Array]
    expected: Sequence[Array] | None = None


class Maker:
    """What a recipe draws with. A position is that of an input in the row's signature.

    Here each tensor is new and each result is an output. A subclass may build on the tensors that it has.
    """

    def __init__(self, random: np.random.Generator) -> None:
        self.random, self.network = random, Network()
        self.op = ""
        self._draws: list[Callable[[], Array]] = []

    def start(self, row: Row, dtype: str) -> None:
        """Says which operator comes next."""
        self.op = row.op
        self._patterns, outputs = (side.split(", ") for side in row.signature.replace("T", dtype).split(" -> "))
        self.output_type = self._type_of(outputs[0])
        self._later_types = [self._type_of(pattern) for pattern in outputs[1:]]  # none for outputs that are all alike
        self._types = [self._type_of(pattern) for pattern in self._patterns]
        # Many operators need one quantization throughout. For the others, the row accepts either.
        self._shared = self.affine() if self.flip() else None

    def case(self) -> Case:
        """With new inputs each time."""
        return Case(self.network, [draw() for draw in self._draws])

    # Choices.

    def pick(self, *choices: _Choice) -> _Choice:
        return choices[self.random.integers(len(choices))]

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def flip(self) -> bool:
        return self.chance(0.5)

    def dares(self, probability: float) -> bool:
        """Whether to take a rare form, or one whose errors need a wider bound. Only a fuzzer does."""
        return False

    def between(self, least: int, most: int) -> int:
        return int(self.random.integers(least, most + 1))

    def channels(self) -> int:
        return self.pick(*_CHANNELS)

    def shape(self, rank: int | None = None) -> Shape:
        return (*(self.between(1, 5) for _ in range((rank or self.between(1, 4)) - 1)), self.channels())

    def axis(self, rank: int) -> int:
        axis = rank - 1 if self.dares(0.5) else self.between(0, rank - 1)
        return axis - rank if self.dares(0.4) else axis

    def affine(self) -> Affine:
        """As for int8. Real values stay within a few units of zero."""
        return float(self.random.uniform(0.02, 0.04)), self.between(-30, 30)

    def quantization(self, dtype: str, affine: Affine | None = None) -> Affine | None:
        scale, zero_point = affine or self.affine()
        if dtype in INT16 or (dtype, self.op) == ("int32", "QUANTIZE"):
            return scale / 256, 0
        return (scale, zero_point + STORED_RANGES[dtype][0] + 128) if dtype in STORED_RANGES else None

    def noise(self, shape: Shape, dtype: str = "float32") -> Array:
        kind = TYPES[dtype].kind
        if kind == "float":
            return np.asarray(self.random.standard_normal(shape), dtype)
        if kind == "complex":
            return np.asarray(self.noise(shape) + 1j * self.noise(shape), dtype)
        if dtype == "int4":
            return self.noise(shape, "int8") >> 4
        least, most = STORED_RANGES.get(dtype) or {"bool": (0, 1), "signed": (-9, 9), "unsigned": (0, 9)}[kind]
        return np.asarray(self.random.integers(least, most + 1, shape), dtype)

    # Tensors.

    def dtype(self, position: int) -> str:
        return self._types[min(position, len(self._types) - 1)]

    def has(self, position: int) -> bool:
        """Whether to give an input that the operator can do without."""
        return position < len(self._patterns) and (not self._patterns[position].endswith("?") or self.chance(0.75))

    def source(
        self,
        position: int = 0,
        shape: Shape | None = None,
        ranks: tuple[int, int] = (0, 8),
        multiples: Shape | None = None,
        positive: bool = False,
        constant: bool = False,
    ) -> Tensor:
        """What the operator works on. A subclass need only keep to the range of ranks and the lengths' multiples."""
        shape = self.shape() if shape is None else shape
        shape = tuple(map(math.prod, zip(shape, multiples, strict=True))) if multiples else shape
        return self.operand(position, shape, positive=positive, constant=constant)

    def operand(
        self,
        position: int,
        shape: Shape,
        fits: Callable[[Shape], bool] | None = None,
        positive: bool = False,
        constant: bool = False,
    ) -> Tensor:
        """A further input. A subclass may take one of any shape that `fits`."""
        dtype = self.dtype(position)
        affine = self.quantization(dtype, self._shared)

        def draw() -> Array:
            if TYPES[dtype].kind in ("float", "complex"):
                values = self.noise(shape, dtype)
                return np.asarray(np.abs(values) + 0.25 if positive else 2 * values, dtype)
            if not positive or dtype == "bool":
                return self.noise(shape, dtype)
            least, most = (max(affine[1], 0) + 1, STORED_RANGES[dtype][1]) if affine else (1, 9)
            return np.asarray(self.random.integers(least, most + 1, shape), dtype)

        return self.network.constant(draw(), affine) if constant else self.fed(shape, dtype, affine, draw)

    def fed(self, shape: Shape, dtype: str, affine: QuantizationLike, draw: Callable[[], Array]) -> Tensor:
        self._draws.append(draw)
        return self.network.input(shape, dtype, quantization=affine)

    def indices(self, position: int, shape: Shape, limit: int) -> Tensor:
        dtype = self.dtype(position)
        return self.fed(shape, dtype, None, lambda: np.asarray(self.random.integers(0, limit, shape), dtype))

    def integers(self, position: int, values: Any) -> Tensor:
        return self.network.constant(values, dtype=self.dtype(position))

    def weights(self, position: int, shape: Shape, axis: int, per_channel: bool = True) -> Tensor:
        """`axis` has the output channels."""
        dtype, spread = self.dtype(position), (shape[axis] / math.prod(shape)) ** 0.5
        if dtype not in STEPPED_TYPES:
            return self.network.constant(self.noise(shape) * spread, dtype=dtype)
        is_symmetric = TYPES[dtype].kind == "signed"
        scales = self.random.uniform(0.5, 1, shape[axis] if is_symmetric and per_channel and self.flip() else 1)
        least = -max(TYPES[dtype].range[1], 127) * is_symmetric
        values, zero_point = np.maximum(self.noise(shape, dtype), least), self.between(110, 145)
        affine = scales * spread / _DEVIATIONS[dtype], 0 if is_symmetric else zero_point, axis
        return self.network.constant(values, affine, dtype=dtype)

    def bias(self, position: int, source: Tensor, weights: Tensor, count: int) -> Tensor | None:
        if not self.has(position):
            return None
        values = self.noise((count,))
        if not (source.quantization and weights.quantization):
            return self.network.constant(values, dtype=self.dtype(position))
        steps = np.full(1, weights.affine.largest_scale) if weights.block_size else weights.affine.scale_array
        scales = np.float32(source.affine.scale) * steps
        return self.network.constant(np.rint(values / scales), (scales, 0, 0), dtype=self.dtype(position))

    # Operators.

    def add(self, *inputs: Tensor | None, shape: Shape | None = None, outputs: int = 1, **attrs: Any) -> None:
        if FUSED_ACTIVATION in OPERATORS[self.op].fields:
            attrs.setdefault(FUSED_ACTIVATION.name, self.pick("NONE", "NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"))
        affine = None if fixed_output_of(self.op) else self.quantization(self.output_type, self._shared)
        alike, shapes = outputs - len(self._later_types), None if shape is None else [shape]
        dtypes = [self.output_type] * alike + self._later_types
        affines = [affine if position < alike else None for position in range(outputs)]
        self.keep(self.network.multi_op(self.op, *inputs, shapes=shapes, dtypes=dtypes, quantizations=affines, **attrs))

    def keep(self, results: Sequence[Tensor]) -> None:
        """Of the operator that was just added to the network."""
        self.network.output(*results)

    def _type_of(self, pattern: str) -> str:
        return self.pick(*pattern.rstrip("?.").replace("any", "float32|int32").split("|"))
