"""Works out the shape, type and quantization of an operator's outputs where the author of a network leaves them out."""

import dataclasses

from tercel.base.errors import ShapeError, TercelError
from tercel.graph.ir import Node, Quantization, Shape, Tensor
from tercel.graph.types import STORED_RANGES
from tercel.ops.families.detection import DETECTION
from tercel.ops.families.elementwise import COMPARISONS
from tercel.ops.families.fourier import COMPLEX_PARTS
from tercel.ops.operator import FIXED_INT16_SCALE, OPERATORS, Trait, fixed_output_of, ops_with

# The input whose type the output has, where it is not the first.
_DATA_INPUT = {
    "EMBEDDING_LOOKUP": 1,
    "TRANSPOSE_CONV": 2,
    "CONV_3D_TRANSPOSE": 2,
    "SPLIT": 1,
    "SELECT": 1,
    "SELECT_V2": 1,
    "FILL": 1,
    "SCATTER_ND": 1,
    "ONE_HOT": 2,
}
_FIXED_TYPES = {
    **dict.fromkeys(COMPARISONS, "bool"),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", *ops_with(Trait.READS_SHAPE)), "int32"),
    **dict.fromkeys(("DEQUANTIZE", DETECTION, *COMPLEX_PARTS), "float32"),
    "QUANTIZE": "int8",
    "RFFT2D": "complex64",
    "WHERE": "int64",
}
# The attribute that must agree with the output's type.
TYPE_ATTRIBUTES = {"ARG_MAX": "output_type", "ARG_MIN": "output_type", "SHAPE": "out_type", "CAST": "out_data_type"}
# Two sizes to try for dynamic dimensions: an output dimension that differs between them is dynamic too.
_PROBE_SIZES = (240, 480)


def output_shapes(node: Node) -> list[Shape]:
    if node.op not in OPERATORS:
        raise TercelError(f"tercel has no shape rule for {node.op}, so give the output's shape")
    try:
        small, large = (_infer(node, size) for size in _PROBE_SIZES)
    except ShapeError:
        # A dynamic dimension meets a fixed one, or the shapes are wrong at any size.
        return _infer(node, 1)
    return [dynamic_shape(*pair) for pair in zip(small, large, strict=True)]


def dynamic_shape(small: Shape, large: Shape) -> Shape:
    """With -1 where the two differ."""
    return tuple(a if a == b else -1 for a, b in zip(small, large, strict=True))


def _infer(node: Node, dynamic_size: int) -> list[Shape]:
    operator = OPERATORS[node.op]
    inputs = [
        tensor and dataclasses.replace(tensor, shape=tuple(dynamic_size if n == -1 else n for n in tensor.shape))
        for tensor in node.inputs
    ]
    for position in operator.shape_inputs:
        tensor = node.optional(position)
        if tensor is not None and tensor.constant is None:
            raise TercelError(f"input {position} of {node.op} is not constant, so give the output's shape")
    described = f"{node.op} cannot take inputs of shapes {[tensor and tensor.shape for tensor in node.inputs]}"
    try:
        shapes = operator.infer(dataclasses.replace(node, inputs=inputs, attrs=operator.defaults() | node.attrs))
    except (ShapeError, AssertionError, ArithmeticError, LookupError, ValueError) as error:
        # The shape rules count on the checks of arity and rank that precede a claim.
        raise ShapeError(f"{described}: {error}") from error
    return [tuple(int(size) for size in shape) for shape in shapes]


def _data_input(node: Node) -> Tensor | None:
    return None if _has_indices_next(node) else node.optional(_DATA_INPUT.get(node.op, 0))


def _has_indices_next(node: Node) -> bool:
    return node.op == "TOPK_V2" and len(node.outputs) == 1


def output_dtype(node: Node) -> str:
    """Of the output that follows those which the node has."""
    if _has_indices_next(node):
        return "int32"
    if TYPE_ATTRIBUTES.get(node.op) in node.attrs:
        return str(node.attrs[TYPE_ATTRIBUTES[node.op]]).lower()
    if node.op in _FIXED_TYPES:
        return _FIXED_TYPES[node.op]
    data = _data_input(node)
    if data is None or node.op == "CAST":
        raise TercelError(f"give the dtype of the output of {node.op}")
    return data.dtype


def output_quantization(node: Node, dtype: str) -> Quantization | None:
    if node.op == "QUANTIZE":
        raise TercelError("give the quantization of the output of QUANTIZE")
    data = _data_input(node)
    if data is None or data.quantization is None or data.dtype != dtype:
        return None
    if (fixed := fixed_output_of(node.op)) and dtype in STORED_RANGES:
        scale, zero_point = (FIXED_INT16_SCALE, 0) if dtype == "int16" else fixed
        return Quantization((scale,), (zero_point + (128 if dtype == "uint8" else 0),))
    return data.quantization
