"""Comparisons, truth values, and choosing by them."""

from tercel.commands.convert.converter.builder import Builder, Value
from tercel.commands.convert.converter.registry import NUMBERS, Call, converts

_ORDERINGS = {"Greater": "GREATER", "GreaterOrEqual": "GREATER_EQUAL", "Less": "LESS", "LessOrEqual": "LESS_EQUAL"}
_OTHERS = {"And": "LOGICAL_AND", "Equal": "EQUAL", "Or": "LOGICAL_OR", "Xor": "NOT_EQUAL"}


@converts(*_ORDERINGS, *_OTHERS, types=(*NUMBERS, "bool"))
def _compare(builder: Builder, call: Call) -> Value:
    return builder.combine((_ORDERINGS | _OTHERS)[call.op], call.x, call.input(1), "bool")


@converts("Not", types=["bool"])
def _negate(builder: Builder, call: Call) -> Value:
    return builder.map("LOGICAL_NOT", call.x)


@converts("IsNaN")
def _is_nan(builder: Builder, call: Call) -> Value:
    return builder.combine("NOT_EQUAL", call.x, call.x, "bool")


@converts("Where", types=(*NUMBERS, "bool"))
def _where(builder: Builder, call: Call) -> Value:
    return builder.select(call.x, call.input(1), call.input(2))
