"""Sizes that stay dynamic, as expressions in the sizes of the inputs.

Two are equal only if their expressions are. A question that has no one answer for all sizes raises `Unsupported`, so
nothing is ever concluded from a trial.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

_TYPICAL = 1009


class Unsupported(Exception):
    """The message completes "Conv with"."""


class Atom(NamedTuple):
    """An "input" has a name. "sum" has one operand, which is a factor of a product. TFLite has the other kinds."""

    kind: str
    operands: tuple[Any, ...]


Product = tuple[Atom, ...]


def _atom_range(atom: Atom) -> tuple[float, float]:
    if atom.kind == "input":
        return 1, math.inf
    lows, highs = zip(*map(bounds, atom.operands), strict=True)
    if atom.kind == "FLOOR_MOD":
        return (0, highs[1] - 1) if lows[1] > 0 else (-math.inf, math.inf)
    if atom.kind == "FLOOR_DIV":
        if min(lows[0], lows[1] - 1) < 0:
            return -math.inf, math.inf
        return lows[0] // highs[1], highs[0] / lows[1]
    pick = max if atom.kind == "MAXIMUM" else min
    return pick(lows), pick(highs)


@dataclass(frozen=True)
class Size:
    """A sum of products of atoms, each with its factor. It is never constant."""

    terms: tuple[tuple[Product, int], ...]
    is_length: bool = field(default=False, compare=False)  # of an axis, and so at least 1

    __array_ufunc__ = None

    @functools.cached_property
    def range(self) -> tuple[float, float]:
        low = high = 0.0
        for product, factor in self.terms:
            ranges = list(map(_atom_range, product))
            least, most = (math.prod(each[end] for each in ranges) for end in (0, 1))
            if math.isnan(least + most) or (len(ranges) > 1 and min(ranges)[0] < 0):
                least, most = -math.inf, math.inf
            low, high = low + min(factor * least, factor * most), high + max(factor * least, factor * most)
        return max(low, 1) if self.is_length else low, high

    def __add__(self, other: Any) -> Any:
        return _sum([*self.terms, *_terms(other)])

    def __mul__(self, other: Any) -> Any:
        (first, these), (second, those) = _factored(self), _factored(other)
        return _product(first * second, [*these, *those])

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _quotient(other, self)

    def __mod__(self, other: Any) -> Any:
        return _product(1, [Atom("FLOOR_MOD", (self, other))])

    def __rmod__(self, other: Any) -> Any:
        return _product(1, [Atom("FLOOR_MOD", (other, self))])

    def __lt__(self, other: Any) -> bool:
        return _is_below(self, other)

    def __gt__(self, other: Any) -> bool:
        return _is_below(other, self)

    def __le__(self, other: Any) -> bool:
        return not _is_below(other, self)

    def __ge__(self, other: Any) -> bool:
        return not _is_below(self, other)

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __index__(self) -> NoReturn:
        raise Unsupported("a dynamic size")

    __int__ = __float__ = __index__


def _terms(size: Any) -> tuple[tuple[Product, int], ...]:
    if not isinstance(size, Size) and size != int(size):
        raise Unsupported("a fraction of a dynamic size")
    return size.terms if isinstance(size, Size) else (((), int(size)),)


def _sum(terms: Iterable[tuple[Product, int]]) -> Any:
    totals: Counter[Product] = Counter()
    for product, factor in terms:
        totals[product] += factor
    kept = sorted(((product, factor) for product, factor in totals.items() if factor), key=repr)
    return Size(tuple(kept)) if any(product for product, _ in kept) else totals[()]


def _factored(size: Any) -> tuple[int, Product]:
    terms = _terms(size)
    if len(terms) == 1:
        return terms[0][1], terms[0][0]
    common = math.gcd(*(factor for _, factor in terms))
    return common, (Atom("sum", (_sum((product, factor // common) for product, factor in terms),)),)


def _product(factor: int, atoms: Sequence[Atom]) -> Any:
    if len(atoms) == 1 and atoms[0].kind == "sum":
        return _sum((product, factor * each) for product, each in atoms[0].operands[0].terms)
    return _sum([(tuple(sorted(atoms, key=repr)), factor)])


def _quotient(a: Any, b: Any) -> Any:
    (first, these), (second, those) = _factored(a), _factored(b)
    if not those and second > 0:
        whole = _sum((product, factor // second) for product, factor in _terms(a))
        rest = _sum((product, factor % second) for product, factor in _terms(a))
        return whole + _product(1, [Atom("FLOOR_DIV", (rest, second))]) if isinstance(rest, Size) else whole
    if those and Counter(those) <= Counter(these):
        return _product(first, list((Counter(these) - Counter(those)).elements())) // second
    return _product(1, [Atom("FLOOR_DIV", (a, b))])


def _is_below(a: Any, b: Any) -> bool:
    low, high = bounds(b - a)
    if low > 0 or bounds(a)[1] < bounds(b)[0]:
        return True
    if high <= 0 or bounds(a)[0] >= bounds(b)[1]:
        return False
    raise Unsupported("a choice that depends on a dynamic size")


def bounds(size: Any) -> tuple[float, float]:
    return size.range if isinstance(size, Size) else (size, size)


def named(name: str) -> Size:
    return Size((((Atom("input", (name,)),), 1),))


def _is_at_most(a: Any, b: Any) -> bool:
    """False says nothing."""

    def operands(size: Any, kind: str) -> tuple[Any, ...]:
        factor, atoms = _factored(size)
        return atoms[0].operands if (factor, [each.kind for each in atoms]) == (1, [kind]) else ()

    return (
        bounds(b - a)[0] >= 0
        or bounds(a)[1] <= bounds(b)[0]
        or any(_is_at_most(each, b) for each in operands(a, "MINIMUM"))
        or any(_is_at_most(a, each) for each in operands(b, "MAXIMUM"))
    )


def _extreme(kind: str, a: Any, b: Any) -> Any:
    for low, high in ((a, b), (b, a)):
        if _is_at_most(low, high):
            return high if kind == "MAXIMUM" else low
    return _product(1, [Atom(kind, tuple(sorted((a, b), key=repr)))])


smaller, larger = functools.partial(_extreme, "MINIMUM"), functools.partial(_extreme, "MAXIMUM")


def is_dynamic(sizes: Iterable[Any]) -> bool:
    return any(isinstance(size, Size) for size in sizes)


def typical(size: Any) -> int:
    """For a choice that is right either way."""
    if not isinstance(size, Size):
        return size
    return abs(sum(factor * _TYPICAL ** len(product) for product, factor in size.terms))


def broadcast(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    result = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        fixed = {size for size in sizes if not isinstance(size, Size)} - {1}
        if len(fixed) > 1:
            raise ValueError("the shapes do not broadcast")
        result.append(fixed.pop() if fixed else functools.reduce(larger, [n for n in sizes if n != 1] or [1]))
    return tuple(result[::-1])
