"""The ways in which a layer multiplies."""

from __future__ import annotations

from typing import Literal

from tercel.base.tuples import NamedTuple

# Each is also the suffix of its kernels' names.
Arithmetic = Literal["float32", "int8", "uint8", "dynamic", "int16", "int16_by_int16"]


class Scheme(NamedTuple):
    name: Arithmetic
    input: str
    weights: str
    bias: str
    sums: str
    output: str

    @property
    def rounds_input(self) -> bool:
        """Whether the layer quantizes its input as it runs."""
        return self.input != self.sums and self.input == self.output == self.bias


SCHEMES = (
    Scheme("float32", "float32", "float32", "float32", "float32", "float32"),
    Scheme("int8", "int8", "int8", "int32", "int32", "int8"),
    Scheme("uint8", "uint8", "uint8", "int32", "int32", "uint8"),
    Scheme("dynamic", "float32", "int8", "float32", "int32", "float32"),
    Scheme("int16", "int16", "int8", "int64", "int64", "int16"),
    Scheme("int16_by_int16", "int16", "int16", "int64", "int64", "int16"),
)
_BY_OPERANDS = {(scheme.input, scheme.weights): scheme for scheme in SCHEMES}


def find_scheme(source: str, weights: str) -> Scheme | None:
    """From the types of a layer's input and weights. int4 weights are int8 ones of a smaller range."""
    return _BY_OPERANDS.get((source, "int8" if weights == "int4" else weights))


def scheme_for(source: str, weights: str) -> Scheme:
    if not (scheme := find_scheme(source, weights)):
        raise ValueError(f"no arithmetic multiplies {source} values by {weights} weights")
    return scheme
