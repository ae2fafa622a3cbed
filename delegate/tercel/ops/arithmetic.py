"""Which scheme a product computes in."""

from __future__ import annotations

from tercel.graph.ir import Node
from tercel.numerics.schemes import Arithmetic, Scheme, find_scheme, scheme_for
from tercel.ops.operator import Trait, has_trait

READS_ONE_SCALE = "reads_one_scale"


def scheme_of(node: Node) -> Scheme:
    return scheme_for(node.input(0).dtype, node.input(1).dtype)


def arithmetic_of(node: Node) -> Arithmetic:
    return scheme_of(node).name


def loses_its_scales(node: Node) -> bool:
    """The node is an int16 BATCH_MATMUL with a scale for each channel, all of which its runtime reads as one zero."""
    right = node.input(1) if node.attrs.get(READS_ONE_SCALE) and node.input().dtype == "int16" else None
    return bool(right and right.quantization and not right.affine.per_tensor)


def is_dynamic_range(node: Node) -> bool:
    """The node has integer weights and a float input, which it quantizes as it runs."""
    scheme = has_trait(node, Trait.PRODUCT) and find_scheme(node.input(0).dtype, node.input(1).dtype)
    return bool(scheme and scheme.rounds_input)
