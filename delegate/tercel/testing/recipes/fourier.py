"""The recipe for the Fourier transform."""

from tercel.testing.maker import Maker
from tercel.testing.recipes.registry import recipe


@recipe("RFFT2D")
def transform(m: Maker) -> None:
    x = m.source(0, (m.between(1, 9), m.pick(1, 1, 3, 8), m.pick(m.channels(), 400)), (2, 8))
    m.add(x, m.integers(1, [m.pick(1, 1, 2, 8), m.pick(2, 8, 32, 64, 512)]))
