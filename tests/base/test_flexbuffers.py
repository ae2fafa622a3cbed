"""The reader of custom options, against the flatbuffers package."""

import itertools

import pytest
from flatbuffers import flexbuffers

from tercel.base.flexbuffers import read_map


def every_type():
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.UInt("unsigned", 200)
        builder.IndirectInt("far", -70000)
        builder.IndirectUInt("far unsigned", 2**40)
        builder.IndirectFloat("far float", 0.1)
        for key, items in {"ints": [1, -2, 300], "floats": [0.5, 2.0], "flags": [True, False]}.items():
            builder.TypedVectorFromElements(key, items)
        builder.FixedTypedVectorFromElements("three ints", [1, 2, 3])
        builder.FixedTypedVectorFromElements("four floats", [1.0, 2.0, 3.0, 4.5])
    return bytes(builder.Finish())


PLAIN = {"a": -3, "b": 0.25, "c": True, "d": None, "text": "é" * 200, "blob": b"\0\1", "in": {"x": [1, "y", [2.5]]}}


@pytest.mark.parametrize("content", [every_type(), *(bytes(flexbuffers.Dumps(each)) for each in (PLAIN, {}))])
def test_it_reads_what_the_package_reads(content):
    assert read_map(content) == flexbuffers.Loads(content)


@pytest.mark.parametrize("content", [b"", b"\1", bytes(flexbuffers.Dumps([1, 2])), bytes(flexbuffers.Dumps(4))])
def test_anything_but_a_map_gives_none(content):
    assert read_map(content) is None


def test_damaged_bytes_never_raise():
    content = every_type()
    changes = itertools.product(range(len(content)), (0, 1, 40, 255))
    results = [read_map(content[:at] + bytes([value]) + content[at + 1 :]) for at, value in changes]
    assert {type(result) for result in results} == {dict, type(None)}
