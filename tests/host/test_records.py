"""The quick dataclasses and named tuples behave as the standard ones do."""

import dataclasses
import typing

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


@pytest.mark.parametrize("base", [records.NamedTuple, typing.NamedTuple], ids=["quick", "standard"])
def test_a_named_tuple_keeps_its_defaults_and_methods(base):
    class Span(base):
        """Some numbers."""

        end: int
        begin: int = 0

        @property
        def length(self):
            return self.end - self.begin

    assert (Span(5), Span(5)._replace(begin=2).length, repr(Span(5))) == ((5, 0), 3, "Span(end=5, begin=0)")
    assert (Span.__doc__, Span.__module__, Span._fields) == ("Some numbers.", __name__, ("end", "begin"))
