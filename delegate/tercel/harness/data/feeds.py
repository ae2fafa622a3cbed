"""Values for a model's inputs: from the user's file, or made up."""

import dataclasses
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tercel.base.errors import TercelError
from tercel.base.files import FilePath
from tercel.base.text import counted
from tercel.graph.constant import Array
from tercel.graph.ir import Shape
from tercel.harness.data.samples import Picture, read_sample
from tercel.harness.data.sizes import MAX_SIZE, Shapes, Size, Sizes, has_range, is_shape, read_range, spell_shape
from tercel.harness.session import Feed, Port
from tercel.numerics.quantization import quantize

Value = TypeVar("Value")


def given_sizes(ports: list[Port], shapes: Shapes) -> dict[int, Sizes]:
    """By the input's position. Inputs that the model declares alike, as a text's ids and mask, may share a range."""
    given: dict[int, Any] = {}
    if isinstance(shapes, Mapping):
        positions = {port.name: i for i, port in enumerate(ports)} | {port.alias: i for i, port in enumerate(ports)}
        for name, shape in shapes.items():
            if name not in positions:
                raise TercelError(f"there is a shape for {name!r}, but {describe_inputs(ports)}")
            if positions[name] in given:
                raise TercelError(f"there are two shapes for {ports[positions[name]].alias!r}")
            given[positions[name]] = shape
        ranged = {ports[position].dynamic_shape: shape for position, shape in given.items() if has_range(shape)}
        for position, port in enumerate(ports):
            if -1 in port.dynamic_shape and port.dynamic_shape in ranged:
                given.setdefault(position, ranged[port.dynamic_shape])
    else:
        given = dict(enumerate(shapes if all(map(is_shape, shapes)) else [shapes]))
        if len(given) == len({port.dynamic_shape for port in ports}) == 1 and has_range(shapes):
            given = dict.fromkeys(range(len(ports)), given[0])
        if given and len(given) != len(ports):
            raise TercelError(f"give a shape for each input, or name them as in NAME=1,128: {describe_inputs(ports)}")
    return {position: _checked(ports[position], sizes) for position, sizes in sorted(given.items())}


def _checked(port: Port, sizes: Sequence[Size]) -> Sizes:
    try:
        shape = tuple(map(_read_size, sizes))
    except TypeError:
        raise TercelError(f"the shape of {port.alias!r} must be whole numbers, not {sizes!r}") from None
    if not all(0 < end <= MAX_SIZE for size in shape for end in _ends(size)):
        raise TercelError(f"the sizes of {port.alias!r} must be from 1 to {MAX_SIZE}, not {spell_shape(shape)}")
    if port.shape and len(shape) != len(port.shape):  # an input of unknown rank is stored as a scalar
        raise TercelError(f"{port.alias!r} takes a shape like {list(port.dynamic_shape)}, not {spell_shape(shape)}")
    return shape


def _read_size(size: Size) -> int | range:
    if isinstance(size, str):
        return read_range(size)
    if isinstance(size, range) and (not size or size.step < 0):
        raise TercelError(f"a range of sizes must go upwards and hold at least one, unlike {size}")
    return size if isinstance(size, range) else operator.index(size)


def _ends(size: int | range) -> tuple[int, int]:
    return (size[0], size[-1]) if isinstance(size, range) else (size, size)


def bounds(sizes: Sizes) -> tuple[Shape, Shape]:
    """The smallest shape and the largest."""
    return tuple(_ends(size)[0] for size in sizes), tuple(_ends(size)[1] for size in sizes)


def resized(port: Port, shape: Shape) -> Port:
    """As with `resize_tensor_input`, any size may change, and not only those that the model calls dynamic."""
    return dataclasses.replace(port, shape=shape, dynamic_shape=shape)


def noise(port: Port, generator: np.random.Generator, integers: tuple[int, int] | None) -> Array:
    """Without a range, integers fill an 8-bit or 16-bit type, and are 0 or 1 in a wider one."""
    if port.dtype.kind in "fc":
        return generator.uniform(-1, 1, port.shape).astype(port.dtype)
    if port.dtype.kind not in "biu":
        return np.full(port.shape, b"tercel")
    if integers is None and port.dtype.kind != "b" and port.dtype.itemsize <= 2:
        integers = (np.iinfo(port.dtype).min, np.iinfo(port.dtype).max)
    low, high = integers or (0, 1)
    return generator.integers(low, high, port.shape, endpoint=True).astype(port.dtype)


def read_feed(path: FilePath, ports: Sequence[Port], target: str = "the model") -> Feed:
    sample = read_sample(path)
    try:
        if isinstance(sample, Picture):
            if len(ports) != 1:
                raise TercelError(f"it is one image, but {describe_inputs(ports)}")
            return [from_picture(sample, ports[0])]
        pairs = zip(match_inputs(sample, ports), ports, strict=True)
        return [np.array(with_type(_with_shape(array, port), port), order="C") for array, port in pairs]
    except TercelError as error:
        raise TercelError(f"{os.fspath(path)} does not fit {target}: {error}") from None


def describe_inputs(ports: Sequence[Port]) -> str:
    return f"the model's inputs are {', '.join(repr(port.alias) for port in ports) or 'none'}"


def match_inputs(arrays: Mapping[str, Value], ports: Sequence[Port]) -> list[Value]:
    if len(arrays) == len(ports) == 1:
        return list(arrays.values())
    positions = [f"arr_{position}" for position in range(len(ports))]
    for keys in ([port.alias for port in ports], [port.name for port in ports], positions):
        if keys and all(key in arrays for key in keys):
            return [arrays[key] for key in keys]
    raise TercelError(f"it holds {', '.join(map(repr, arrays)) or 'nothing'}, but {describe_inputs(ports)}")


def fits(shape: Shape, port: Port) -> bool:
    wanted = port.dynamic_shape
    return len(shape) == len(wanted) and all(want in (-1, size) for size, want in zip(shape, wanted, strict=True))


def _with_shape(array: Array, port: Port) -> Array:
    for shape in (array.shape, (1, *array.shape)):
        if fits(shape, port):
            return array.reshape(shape)
    raise TercelError(f"{port.alias!r} takes the shape {list(port.dynamic_shape)}, not {list(array.shape)}")


def with_type(array: Array, port: Port) -> Array:
    kind = array.dtype.kind
    if kind in "SU" and port.dtype.kind in "SU":
        return np.char.encode(array, "utf-8") if kind == "U" else array
    if kind not in ("biufc" if port.dtype.kind == "c" else "biuf") or port.dtype.kind not in "biufc":
        raise TercelError(f"{port.alias!r} takes {port.dtype.name}, not {array.dtype.name}")
    with np.errstate(all="ignore"):
        if kind == "f" and port.scale and port.dtype.kind in "iu":
            if np.isnan(array).any():
                raise TercelError(f"{port.alias!r} takes {port.dtype.name}, which cannot hold NaN")
            return quantize(array, port.scale, port.zero_point, port.dtype.name)
        converted = array.astype(port.dtype)
    if port.dtype.kind in "biu" and not np.array_equal(converted, array):
        raise TercelError(f"{port.alias!r} takes {port.dtype.name}, which cannot hold these {array.dtype.name} values")
    return converted


def from_picture(picture: Picture, port: Port, mean: Sequence[float] = (0,), std: Sequence[float] = (1,)) -> Array:
    """A float input gets (pixel / 255 - mean) / std."""
    shape = port.shape
    if len(shape) not in (3, 4) or not {shape[-1], shape[-3]} & {1, 3, 4} or 0 in shape or port.dtype.kind not in "iuf":
        raise TercelError(f"it is an image, but {port.alias!r} takes {port.dtype.name} {list(port.dynamic_shape)}")
    channels_last = port.dynamic_shape[-1] in (1, 3, 4) or (port.dynamic_shape[-3] not in (1, 3, 4) and shape[-1] < 5)
    height, width = port.dynamic_shape[-3:-1] if channels_last else port.dynamic_shape[-2:]
    pixels = picture.pixels(
        picture.height if height == -1 else height,
        picture.width if width == -1 else width,
        shape[-1 if channels_last else -3],
    )
    if not {len(mean), len(std)} <= {1, pixels.shape[-1]}:
        raise TercelError(f"{port.alias!r} has {counted(pixels.shape[-1], 'channel')}, unlike --mean and --std")
    if port.dtype.kind == "f":
        values = (pixels / 255 - np.array(mean)) / np.array(std)
    else:
        values = pixels.astype(np.int16) - (128 if port.dtype == np.int8 else 0)
    values = values if channels_last else values.transpose(2, 0, 1)
    return np.broadcast_to(values, (*shape[:-3], *values.shape)).astype(port.dtype, order="C")
