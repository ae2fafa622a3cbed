"""For each operator, a function that draws its shapes and attributes with a Maker. A row may refuse what it draws.

`check_backend` makes a model of each, and the fuzzer grows graphs of them.
"""

from tercel.testing.recipes import detection, fourier, layers, movement, values
from tercel.testing.recipes.registry import RECIPES

__all__ = ["RECIPES", "detection", "fourier", "layers", "movement", "values"]
