"""Matrix products."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tercel.commands.convert.converter.builder import Builder, Value, limit_rank, plain_order
from tercel.commands.convert.converter.reductions import reduced
from tercel.commands.convert.converter.registry import Call, converts
from tercel.commands.convert.converter.sizes import Unsupported, broadcast


def product(builder: Builder, a: Value, b: Value) -> Value:
    """Of matrices, or of stacks of them. A vector is taken as a matrix, whose axis of 1 is not in the result."""
    kept = *a.shape[-2:-1], *b.shape[1:][-1:]
    a = builder.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    b = builder.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if b.is_constant and b.rank == 2:
        inputs = [builder.stored(a), b.array.T, np.zeros(shape[-1], np.float32)]
        y = builder.add("FULLY_CONNECTED", inputs, shape, keep_num_dims=a.rank > 2)
    else:
        limit_rank(len(shape))
        y = builder.add("BATCH_MATMUL", [builder.stored(a), builder.stored(b)], shape)
    return builder.reshape(Value(y, plain_order(len(shape))), (*shape[:-2], *kept))


@converts("MatMul")
def _matmul(builder: Builder, call: Call) -> Value:
    return product(builder, call.x, call.input(1))


@converts("Gemm")
def _gemm(builder: Builder, call: Call) -> Value:
    a = call.x.transposed((1, 0)) if call.attrs.get("transA") else call.x
    b = call.input(1).transposed((1, 0)) if call.attrs.get("transB") else call.input(1)
    y, c = product(builder, a, b), call.optional(2)
    alpha, beta = call.attrs.get("alpha", 1.0), call.attrs.get("beta", 1.0)
    if alpha != 1:
        y = builder.combine("MUL", y, alpha)
    if c is None or beta == 0:
        return y
    if c.is_constant:
        return builder.combine("ADD", y, c.array * beta)
    return builder.combine("ADD", y, c if beta == 1 else builder.combine("MUL", c, beta))


class _Term(NamedTuple):
    """An operand of Einsum, with a label for each axis."""

    value: Value
    labels: list[str]

    def sizes(self, labels: list[str]) -> list[int]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: list[str]) -> Value:
        return self.value.transposed([self.labels.index(label) for label in labels])


def _labels(text: str, rank: int) -> list[str]:
    """Those of an ellipsis are numbers, which count from its end, as broadcasting does."""
    before, dots, after = text.partition("...")
    count = rank - len(before) - len(after) if dots else 0
    return [*before, *map(str, range(count, 0, -1)), *after]


def _summed(builder: Builder, term: _Term, needed: Collection[str]) -> _Term:
    kept = [label for label in term.labels if label in needed]
    total = reduced(builder, "SUM", term.value, [axis for axis, label in enumerate(term.labels) if label not in needed])
    return _Term(builder.reshape(total, tuple(term.sizes(kept))), kept)


def _contracted(builder: Builder, a: _Term, b: _Term, needed: set[str]) -> _Term:
    a, b = _summed(builder, a, needed | {*b.labels}), _summed(builder, b, needed | {*a.labels})
    shared = [label for label in a.labels if label in b.labels]
    stack, depth = ([label for label in shared if (label in needed) == is_kept] for is_kept in (True, False))
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))

    def matrices(term: _Term, first: list[str], second: list[str]) -> Value:
        shape = (*term.sizes(stack), math.prod(term.sizes(first)), math.prod(term.sizes(second)))
        return builder.reshape(term.arranged(stack + first + second), shape)

    y = product(builder, matrices(a, rows, depth), matrices(b, depth, columns))
    return _Term(builder.reshape(y, (*y.shape[:-2], *a.sizes(rows), *b.sizes(columns))), stack + rows + columns)


@converts("Einsum")
def _einsum(builder: Builder, call: Call) -> Value:
    left, arrow, right = call.attrs["equation"].replace(" ", "").partition("->")
    terms = [_Term(call.input(n), _labels(text, call.input(n).rank)) for n, text in enumerate(left.split(","))]
    if any(len(set(term.labels)) < len(term.labels) for term in terms):
        raise Unsupported("a diagonal")
    every = [label for term in terms for label in term.labels]
    if not arrow:
        right = "..." + "".join(sorted(label for label in every if label.isalpha() and every.count(label) == 1))
    wanted = _labels(right, len(right.replace("...", "")) + len(set(filter(str.isdigit, every))))
    result = terms.pop(0)
    while terms:
        other = terms.pop(0)
        result = _contracted(builder, result, other, {*wanted, *(label for term in terms for label in term.labels)})
    return _summed(builder, result, wanted).arranged(wanted)
