"""The quick dataclasses behave as the standard ones do."""

import dataclasses

import pytest

from tercel import records


def point_class(decorator):
    @decorator
    class Point:
        x: int
        y: tuple = ()
        note: str = dataclasses.field(default="", compare=False)

    return Point


def behaviour(point):
    first, same, other = point(1, (2,), "a"), point(1, (2,), "b"), point(1)
    distinct = point.__hash__ and len({first, same, other})
    return repr(dataclasses.replace(first, x=3)), first == same, first != other, first == (1, (2,)), distinct


@pytest.mark.parametrize("arguments", [{}, {"frozen": True}, {"eq": False}, {"frozen": True, "slots": True}], ids=str)
def test_text_equality_and_hashes(arguments):
    quick, standard = (point_class(module.dataclass(**arguments)) for module in (records, dataclasses))
    assert behaviour(quick) == behaviour(standard)
