"""The operators. Each holds its attributes, shape rule, traits, forms and numpy definition."""

# Whichever module of this package is asked for, the table is full by then.
from tercel.ops.families import (  # noqa: F401
    activations,
    blocks,
    detection,
    elementwise,
    fourier,
    gathers,
    indexed_pooling,
    layout,
    matrices,
    normalizations,
    ranking,
    reductions,
    resize,
    scatters,
    sizes,
    slices,
    transposed,
    updates,
    volumes,
    windows,
)
from tercel.ops.families.recurrent import operators  # noqa: F401
