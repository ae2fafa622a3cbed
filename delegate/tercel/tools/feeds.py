"""Values for a model's inputs: from the user's file, or made up."""

import os
from collections.abc import Sequence

import numpy as np

from tercel.errors import TercelError
from tercel.formats.files import FilePath
from tercel.formats.model import Model
from tercel.formats.samples import Picture, read_sample
from tercel.graph.constant import Array
from tercel.graph.ir import Shape
from tercel.tools.session import Feed, Port, RunError, Session

_SAMPLES = 4
# Integers may be indices, sizes or divisors. The first of these ranges that stock accepts is used; None is the
# whole range of an 8-bit or 16-bit type, and 0 or 1 for wider ones.
_INTEGER_RANGES = (None, (0, 1), (1, 1), (0, 0))


def choose_feeds(model: Model, path: FilePath | None) -> list[Feed]:
    """Inputs that stock TFLite has been seen to run, in this order. There are several, so that state shows."""
    ports = Session(model).inputs
    if path is not None:
        return _proven(model, [read_feed(path, ports)] * 2)
    failures = []
    for integers in _INTEGER_RANGES if any(port.dtype.kind in "iu" for port in ports) else (None,):
        generator = np.random.default_rng(0)
        try:
            return _proven(model, [[_noise(port, generator, integers) for port in ports] for _ in range(_SAMPLES)])
        except RunError as error:
            failures.append(error)
        except (MemoryError, ValueError) as error:
            raise TercelError(f"cannot make inputs for {model.name}: {error}") from error
    needs_data = any(-1 in port.dynamic_shape or port.dtype.kind != "f" for port in ports)
    raise RunError(f"{failures[0]}{' (on made-up inputs: real ones may help, with --input)' if needs_data else ''}")


def _proven(model: Model, feeds: list[Feed]) -> list[Feed]:
    stock = Session(model)
    for feed in feeds:
        stock.run(feed)
    return feeds


def _noise(port: Port, generator: np.random.Generator, integers: tuple[int, int] | None) -> Array:
    if port.dtype.kind in "fc":
        return generator.uniform(-1, 1, port.shape).astype(port.dtype)
    if port.dtype.kind not in "biu":
        return np.full(port.shape, b"tercel")
    if integers is None and port.dtype.kind != "b" and port.dtype.itemsize <= 2:
        integers = (np.iinfo(port.dtype).min, np.iinfo(port.dtype).max)
    low, high = integers or (0, 1)
    return generator.integers(low, high, port.shape, endpoint=True).astype(port.dtype)


def read_feed(path: FilePath, ports: Sequence[Port]) -> Feed:
    sample = read_sample(path)
    try:
        if isinstance(sample, Picture):
            if len(ports) != 1:
                raise TercelError(f"it is one image, but {_describe(ports)}")
            return [_from_picture(sample, ports[0])]
        pairs = zip(_match(sample, ports), ports, strict=True)
        return [np.array(_with_type(_with_shape(array, port), port), order="C") for array, port in pairs]
    except TercelError as error:
        raise TercelError(f"{os.fspath(path)} does not fit the model: {error}") from None


def _describe(ports: Sequence[Port]) -> str:
    return f"the model's inputs are {', '.join(repr(port.alias) for port in ports) or 'none'}"


def _match(arrays: dict[str, Array], ports: Sequence[Port]) -> list[Array]:
    if len(arrays) == len(ports) == 1:
        return list(arrays.values())
    positions = [f"arr_{position}" for position in range(len(ports))]
    for keys in ([port.alias for port in ports], [port.name for port in ports], positions):
        if keys and all(key in arrays for key in keys):
            return [arrays[key] for key in keys]
    raise TercelError(f"it holds {', '.join(map(repr, arrays)) or 'nothing'}, but {_describe(ports)}")


def _fits(shape: Shape, port: Port) -> bool:
    wanted = port.dynamic_shape
    return len(shape) == len(wanted) and all(want in (-1, size) for size, want in zip(shape, wanted, strict=True))


def _with_shape(array: Array, port: Port) -> Array:
    for shape in (array.shape, (1, *array.shape)):
        if _fits(shape, port):
            return array.reshape(shape)
    raise TercelError(f"{port.alias!r} takes the shape {list(port.dynamic_shape)}, not {list(array.shape)}")


def _with_type(array: Array, port: Port) -> Array:
    kind = array.dtype.kind
    if kind in "SU" and port.dtype.kind in "SU":
        return np.char.encode(array, "utf-8") if kind == "U" else array
    if kind not in ("biufc" if port.dtype.kind == "c" else "biuf") or port.dtype.kind not in "biufc":
        raise TercelError(f"{port.alias!r} takes {port.dtype.name}, not {array.dtype.name}")
    with np.errstate(all="ignore"):
        if kind == "f" and port.scale and port.dtype.kind in "iu":
            limits = np.iinfo(port.dtype)
            array = np.clip(np.rint(array.astype(np.float64) / port.scale) + port.zero_point, limits.min, limits.max)
        converted = array.astype(port.dtype)
    if port.dtype.kind in "biu" and not np.array_equal(converted, array):
        raise TercelError(f"{port.alias!r} takes {port.dtype.name}, which cannot hold these {array.dtype.name} values")
    return converted


def _from_picture(picture: Picture, port: Port) -> Array:
    shape = port.shape
    if len(shape) not in (3, 4) or not {shape[-1], shape[-3]} & {1, 3, 4} or 0 in shape or port.dtype.kind not in "iuf":
        raise TercelError(f"it is an image, but {port.alias!r} takes {port.dtype.name} {list(port.dynamic_shape)}")
    channels_last = shape[-1] in (1, 3, 4)
    height, width = port.dynamic_shape[-3:-1] if channels_last else port.dynamic_shape[-2:]
    pixels = picture.pixels(
        picture.height if height == -1 else height,
        picture.width if width == -1 else width,
        shape[-1 if channels_last else -3],
    )
    pixels = pixels if channels_last else pixels.transpose(2, 0, 1)
    values = pixels / 255 if port.dtype.kind == "f" else pixels.astype(np.int16) - (128 if port.dtype == np.int8 else 0)
    return np.broadcast_to(values, (*shape[:-3], *values.shape)).astype(port.dtype, order="C")
