"""The attributes and the shape rule of each operator, in a file for each family."""

from tercel.graph.operator import Operator
from tercel.graph.ops import (
    activations,
    elementwise,
    layout,
    matrices,
    reductions,
    resize,
    transposed,
    volumes,
    windows,
)

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for family in (activations, elementwise, layout, matrices, reductions, resize, transposed, volumes, windows)
    for operator in family.OPERATORS
}
