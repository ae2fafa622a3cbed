"""What the contract for errors, in numerics/contract.py, says of particular operators."""

from tercel.graph.ir import Node
from tercel.graph.types import STEPPED_TYPES
from tercel.numerics.contract import STEPS
from tercel.ops.builtins import CONTROL_FLOW
from tercel.ops.operator import OPERATORS, Trait, has_trait, operands_of

_SUMMING = ("ADD_N", "AVERAGE_POOL_2D", "MEAN", "RFFT2D", "SUM")  # besides the products
PASS_OVER_NAN = ("ARG_MAX", "ARG_MIN", "REDUCE_MAX", "REDUCE_MIN")
MAY_USE_WINOGRAD = ("CONV_2D", "TRANSPOSE_CONV")
KEEPS_SCALE = Trait.MOVES | Trait.PICKS | Trait.POOLING | Trait.RESIZE  # that of its one quantized input
UNPACKING = ("DEQUANTIZE", "DENSIFY")  # what these make of a constant counts as weights
CALL_SUBGRAPHS = (*CONTROL_FLOW, "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "STABLEHLO_WHILE")


def multiplies(op: str) -> bool:
    """Whether it is a convolution or a matrix product."""
    return op in OPERATORS and OPERATORS[op].multiply_adds is not None


def is_layer(node: Node) -> bool:
    """Whether it has weights, or is a product of two computed tensors."""
    return operands_of(node.op) is not None or has_trait(node, Trait.PRODUCT)


def rounds_as_stock(node: Node) -> bool:
    """Whether it is a dynamic-range product, of which stock is the oracle and not the reference kernel."""
    has_integer_weights = any(tensor.dtype in STEPPED_TYPES for tensor in node.reads())
    return multiplies(node.op) and has_integer_weights and node.output.dtype == "float32"


def may_cancel(node: Node) -> bool:
    """Whether it adds up terms, so that its error is relative to those and not to the result."""
    return multiplies(node.op) or node.op in _SUMMING


def converts(node: Node) -> bool:
    """Whether it only stores the values of its input in another way."""
    computes = has_trait(node, Trait.FUNCTION) or node.op == "COMPLEX_ABS"
    return has_trait(node, Trait.POINTWISE) and not computes and len(node.inputs) == 1


def copies(node: Node) -> bool:
    """Whether it computes nothing, and so is exact in any type."""
    chooses = has_trait(node, Trait.POINTWISE | Trait.POOLING | Trait.REDUCTION)
    return has_trait(node, Trait.MOVES | Trait.READS_SHAPE | Trait.JOINS | Trait.PICKS) and not chooses


def steps_of(op: str) -> int:
    """By how much its quantized result may be off. One that works on the stored values is exact."""
    return STEPS if op not in OPERATORS or OPERATORS[op].quantized.definition or multiplies(op) else 0
