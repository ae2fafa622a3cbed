"""The attributes and the shape rule of each operator, in a file for each family."""

from tercel.graph.operator import Operator
from tercel.graph.ops import (
    activations,
    blocks,
    elementwise,
    layout,
    matrices,
    recurrent,
    reductions,
    resize,
    sizes,
    slices,
    transposed,
    volumes,
    windows,
)

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for family in (
        activations,
        blocks,
        elementwise,
        layout,
        matrices,
        recurrent,
        reductions,
        resize,
        sizes,
        slices,
        transposed,
        volumes,
        windows,
    )
    for operator in family.OPERATORS
}
