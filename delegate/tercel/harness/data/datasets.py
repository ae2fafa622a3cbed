"""Many samples for a model's inputs: a folder of images or a file of arrays, read one sample at a time."""

import abc
import importlib.util
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tercel.base.errors import TercelError
from tercel.base.files import FilePath, open_to_read
from tercel.base.text import counted
from tercel.graph.ir import Shape
from tercel.harness.data.array_files import StoredArray, stored_arrays
from tercel.harness.data.feeds import describe_inputs, fits, from_picture, match_inputs, with_type
from tercel.harness.data.samples import NUMPY_STARTS, Picture, read_sample
from tercel.harness.session import Feed, Port

# With some that pillow may be unable to read, so that they are named when they are skipped.
_IMAGE_SUFFIXES = (
    ".avif .bmp .gif .heic .heif .jfif .jp2 .jpeg .jpg .jxl .pbm .pgm .png .pnm .ppm .tga .tif .tiff .webp"
)

ChannelValues = float | Sequence[float] | None


@dataclass(frozen=True)
class SkippedFile:
    file: str
    reason: str


@dataclass(frozen=True)
class Normalization:
    """A float input gets (pixel / 255 - mean) / std."""

    mean: Sequence[float]
    std: Sequence[float]


def read_normalization(mean: ChannelValues, std: ChannelValues) -> Normalization | None:
    if mean is None and std is None:
        return None
    means, stds = _numbers("--mean", 0 if mean is None else mean), _numbers("--std", 1 if std is None else std)
    if min(stds) <= 0:
        raise TercelError(f"--std must be positive, not {min(stds):g}")
    if max(map(abs, means)) > 1 or max(stds) > 1:
        # A mean that is on the right scale already stays, but a std of 1 beside a mean of 128 means whole levels.
        means = [value / 255 for value in means] if max(map(abs, means)) > 1 else means
        stds = [value / 255 for value in stds] if max(stds) >= 1 else stds
        flags = " ".join(
            f"--{flag} {','.join(f'{v:.6g}' for v in each)}" for flag, each in (("mean", means), ("std", stds))
        )
        raise TercelError(f"--mean and --std are for pixels from 0 to 1, and these look like 0 to 255: use {flags}")
    return Normalization(means, stds)


def _numbers(flag: str, given: float | Sequence[float]) -> list[float]:
    try:
        values: list[float] = np.array(given, np.float64).ravel().tolist()
    except (TypeError, ValueError):
        values = []
    if not values or not all(map(math.isfinite, values)):
        raise TercelError(f"{flag} takes one finite number, or one for each channel, not {given!r}")
    return values


class Dataset(abc.ABC):
    """Samples are known by position. `check` finds those that can be used."""

    def __init__(self, path: str, ports: Sequence[Port], count: int, files: Sequence[str] = ()) -> None:
        self.path = path
        self.count = count
        self.files = files  # of each sample, if they are images
        self.skipped: list[SkippedFile] = []
        self._ports = ports

    @abc.abstractmethod
    def feeds(self, positions: Sequence[int]) -> Iterator[Feed]:
        """The positions rise."""

    @abc.abstractmethod
    def check(self, advance: Callable[[float], None]) -> list[int]:
        """Reads every sample once, so that a bad one is found before any work is done. Returns the good ones."""


@dataclass(frozen=True)
class Samples:
    """Some of a data set."""

    data: Dataset
    positions: list[int]

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Feed]:
        return self.data.feeds(self.positions)

    def split(self, count: int) -> tuple["Samples", "Samples"]:
        """So many, drawn with a fixed seed since data is often sorted by class, and the rest."""
        shuffled = np.random.RandomState(0).permutation(self.positions).tolist()  # the same in every numpy
        return Samples(self.data, sorted(shuffled[:count])), Samples(self.data, sorted(shuffled[count:]))


class MadeUp(Dataset):
    def __init__(self, ports: Sequence[Port], feeds: Sequence[Feed]) -> None:
        super().__init__("noise", ports, len(feeds))
        self._feeds = feeds

    def feeds(self, positions: Sequence[int]) -> Iterator[Feed]:
        return (self._feeds[position] for position in positions)

    def check(self, advance: Callable[[float], None]) -> list[int]:
        return list(range(self.count))


def open_dataset(path: FilePath, ports: Sequence[Port], normalization: Normalization | None) -> Dataset:
    name = os.fspath(path)
    if os.path.isdir(name):
        return Images(name, _find_images(name), ports, normalization)
    if os.path.exists(name) and not os.path.isfile(name):
        raise TercelError(f"{name} is read several times, so it must be a file or a folder")
    with open_to_read(name) as file:
        has_arrays = file.read(8).startswith(NUMPY_STARTS)
    if has_arrays:
        return Arrays(name, ports)
    read_sample(name)  # says what is wrong with it
    return Images(name, [name], ports, normalization)


def _find_images(folder: str) -> list[str]:
    """Sorted by path. Hidden files and folders are left out."""

    def fail(error: OSError) -> None:
        raise TercelError(f"cannot read {error.filename}: {error.strerror}")

    found, seen, suffixes = [], {os.path.realpath(folder)}, _IMAGE_SUFFIXES.split()
    for parent, children, names in os.walk(folder, onerror=fail, followlinks=True):
        for child in sorted(children):
            place = os.path.realpath(os.path.join(parent, child))
            if child.startswith(".") or place in seen:
                children.remove(child)
            else:
                seen.add(place)
        found += [os.path.join(parent, name) for name in names if not name.startswith(".")]
    images = sorted(path for path in found if Path(path).suffix.lower() in suffixes)
    if not images:
        has_arrays = any(path.endswith((".npy", ".npz")) for path in found)
        hint = ": for arrays, name one .npy or .npz file that holds all the samples" if has_arrays else ""
        raise TercelError(f"the folder {folder} {'holds no images' if found else 'is empty'}{hint}")
    return images


class Images(Dataset):
    def __init__(self, path: str, files: list[str], ports: Sequence[Port], normalization: Normalization | None) -> None:
        super().__init__(path, ports, len(files), files)
        self.normalization = normalization or Normalization([0.0], [1.0])
        if len(ports) != 1:
            raise TercelError(f"images feed one input, but {describe_inputs(ports)}: use a .npz file")
        if normalization and ports[0].dtype.kind != "f":
            raise TercelError(f"--mean and --std are for a float input, and {ports[0].alias!r} is {ports[0].dtype}")
        if importlib.util.find_spec("PIL") is None:
            raise TercelError(f"reading the images in {path} needs pillow: run `pip install pillow`")

    def feeds(self, positions: Sequence[int]) -> Iterator[Feed]:
        return (self._feed(self._picture(position), position) for position in positions)

    def check(self, advance: Callable[[float], None]) -> list[int]:
        good: list[int] = []
        for position, file in enumerate(self.files):
            advance(position / self.count)
            try:
                picture = self._picture(position)
            except TercelError as error:
                reason = str(error).removeprefix(f"{file} ").rpartition(f"{file}: ")[2]
                self.skipped.append(SkippedFile(file, "not an image" if ".npy file" in reason else reason))
                continue
            if not good:
                self._feed(picture, position)
            good.append(position)
        if not good:
            first = self.skipped[0]
            raise TercelError(f"no image in {self.path} can be read, of {self.count}; {first.file}: {first.reason}")
        return good

    def _picture(self, position: int) -> Picture:
        file = self.files[position]
        sample = None if os.path.exists(file) and not os.path.isfile(file) else read_sample(file)
        if not isinstance(sample, Picture):
            raise TercelError(f"{file} is not an image")
        return sample

    def _feed(self, picture: Picture, position: int) -> Feed:
        try:
            return [from_picture(picture, self._ports[0], self.normalization.mean, self.normalization.std)]
        except TercelError as error:
            raise TercelError(f"{self.files[position]} does not fit the model: {error}") from None


@dataclass(frozen=True)
class _Layout:
    """How an array divides into samples."""

    count: int
    rows: int | None  # in a sample; None if the whole array is one
    shape: Shape  # of a sample, as the model takes it


def _layout(shape: Shape, port: Port) -> _Layout:
    if 0 in shape:
        raise TercelError(f"it has no samples for {port.alias!r}: the shape is {list(shape)}")
    batch = max(port.dynamic_shape[0], 1) if port.dynamic_shape else 1
    layouts = []
    if shape:
        layouts += [_Layout(shape[0], 1, shape[1:]), _Layout(shape[0] // batch, batch, (batch, *shape[1:]))]
    layouts += [_Layout(1, None, shape), _Layout(1, None, (1, *shape))]
    if shape and port.dynamic_shape[-1:] == (1,):  # grey images are often stored without their one channel
        layouts.append(_Layout(shape[0] // batch, batch, (batch, *shape[1:], 1)))
    for layout in layouts:
        if layout.count and fits(layout.shape, port):
            return layout
    wanted = ["N", *("any" if size < 0 else str(size) for size in port.dynamic_shape[1:])]
    hint = ""
    for order in ((0, 2, 3, 1), (0, 3, 1, 2)) if len(shape) == 4 else ():
        if fits((batch, *(shape[axis] for axis in order[1:])), port):
            hint = f"; its channels are at the other end, which transpose{order} puts right"
    if batch > 1:
        hint += f"; the model takes {batch} rows at a time"
    raise TercelError(f"N samples for {port.alias!r} have the shape [{', '.join(wanted)}], not {list(shape)}{hint}")


class Arrays(Dataset):
    def __init__(self, path: str, ports: Sequence[Port]) -> None:
        stored = stored_arrays(path)
        try:
            self._arrays: list[StoredArray] = match_inputs(stored, ports)
            self._layouts = [_layout(array.shape, port) for array, port in zip(self._arrays, ports, strict=True)]
            counts = {port.alias: layout.count for port, layout in zip(ports, self._layouts, strict=True)}
            if len(set(counts.values())) > 1:
                each = (f"{counted(count, 'sample')} for {name!r}" for name, count in counts.items())
                raise TercelError(f"it has {', and '.join(each)}")
        except TercelError as error:
            raise TercelError(f"{path} does not fit the model: {error}") from None
        super().__init__(path, ports, self._layouts[0].count)
        # A model with a fixed batch takes several rows as one sample, and leaves the remainder.
        self.batch = self._layouts[0].rows or 1
        self.rows = self._arrays[0].shape[0] if self._layouts[0].rows else 1

    def feeds(self, positions: Sequence[int]) -> Iterator[Feed]:
        streams = [array.pieces(each.rows, positions) for array, each in zip(self._arrays, self._layouts, strict=True)]
        for position, *pieces in zip(positions, *streams, strict=True):
            feed = []
            for piece, layout, port in zip(pieces, self._layouts, self._ports, strict=True):
                try:
                    value = np.array(with_type(piece.reshape(layout.shape), port), order="C")
                except TercelError as error:
                    raise TercelError(f"{self.path} does not fit the model: {error}") from None
                if value.dtype.kind == "f" and not np.isfinite(value).all():
                    what = "NaN" if np.isnan(value).any() else f"a value that is infinite as {value.dtype}"
                    raise TercelError(f"{self.path} has {what} in sample {position} (from 0) for {port.alias!r}")
                feed.append(value)
            yield feed

    def check(self, advance: Callable[[float], None]) -> list[int]:
        for position, _ in enumerate(self.feeds(range(self.count))):
            advance(position / self.count)
        return list(range(self.count))
