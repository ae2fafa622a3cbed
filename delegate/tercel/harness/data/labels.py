"""The true class of each sample of a data set."""

import collections
import itertools
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from tercel.base.errors import TercelError
from tercel.base.files import FilePath, open_to_read
from tercel.base.text import counted
from tercel.graph.constant import Array
from tercel.harness.data.datasets import Arrays, Samples
from tercel.harness.data.label_tables import Entry, read_entries
from tercel.harness.data.samples import NUMPY_STARTS, read_sample


def read_labels(path: FilePath, usable: Samples, classes: int, warn: Callable[[str], None]) -> dict[int, Array]:
    """For the position of each usable sample, the class of each of its rows."""
    name, data = os.fspath(path), usable.data
    with open_to_read(path) as file:
        content = file.read()
    entries = None if content.startswith(NUMPY_STARTS) else read_entries(name, content)
    if entries and entries[0].file:
        values = _by_file(name, entries, usable)
    else:
        values = _from_arrays(name, classes) if entries is None else np.array([entry.label for entry in entries])
        if pair := _out_of_natural_order([os.path.relpath(file, data.path) for file in data.files]):
            warn(f"the labels of {name} go to the images as sorted by text, with {' before '.join(pair)}")
    wrong = values[~np.isin(values, np.arange(classes))]
    if wrong.size:
        raise TercelError(f"{name} has the label {wrong[0]:g}, but the model's classes are 0 to {classes - 1}")
    rows, batch = (data.rows, data.batch) if isinstance(data, Arrays) else (data.count, 1)
    if len(values) == rows:
        return {position: values[position * batch :][:batch] for position in usable.positions}
    if batch == 1 and len(values) == len(usable):  # there are none for the images that were skipped
        return dict(zip(usable.positions, values[:, None], strict=True))
    raise TercelError(f"{name} has {counted(len(values), 'label')}, but {data.path} has {counted(rows, 'sample')}")


def _out_of_natural_order(files: Sequence[str]) -> tuple[str, str] | None:
    def padded(file: str) -> str:
        return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), file)

    return next(((a, b) for a, b in itertools.pairwise(files) if padded(a) > padded(b)), None)


def _from_arrays(name: str, classes: int) -> Array:
    arrays = read_sample(name)
    if not isinstance(arrays, dict) or len(arrays) != 1:
        raise TercelError(f"{name} must hold one array of labels")
    (array,) = arrays.values()
    if array.dtype.kind in "biuf":
        if array.ndim == 2 and array.shape[1] == classes:  # one-hot
            return array.argmax(-1)
        if all(size == 1 for size in array.shape[1:]):
            return array.ravel()
    raise TercelError(f"{name} must hold a class number for each sample, not {array.dtype} {list(array.shape)}")


def _key(file: str) -> str:
    """The same for Windows's separators and for macOS's accents."""
    return posixpath.normpath(unicodedata.normalize("NFC", file).replace("\\", "/"))


def _by_file(name: str, entries: Sequence[Entry], usable: Samples) -> Array:
    data = usable.data
    if not data.files:
        raise TercelError(f"{name} names files, but {data.path} holds arrays: give one number on each line")
    files = [data.files[position] for position in usable.positions]
    inside = [_key(os.path.relpath(file, data.path) if os.path.isdir(data.path) else file) for file in files]
    namesakes = collections.Counter(map(posixpath.basename, inside))
    places = {posixpath.basename(key): n for n, key in enumerate(inside) if namesakes[posixpath.basename(key)] == 1}
    places |= {key: number for number, key in enumerate(inside)}
    paths = {_key(form): number for number, file in enumerate(files) for form in (file, os.path.abspath(file))}
    folder = _key(os.path.basename(os.path.abspath(data.path)))
    found: dict[int, Entry] = {}
    for entry in entries:
        key = _key(entry.file)
        place = places.get(key, paths.get(key, places.get(f"/{key}".partition(f"/{folder}/")[2])))
        if place is not None and (first := found.setdefault(place, entry)).label != entry.label:
            labels = f"{first.label:g} on line {first.line}, and {entry.label:g} on line {entry.line}"
            raise TercelError(f"{name} gives {inside[place]} two labels: {labels}")
    if missing := [key for number, key in enumerate(inside) if number not in found]:
        base = posixpath.basename(missing[0])
        is_unclear = namesakes[base] > 1 and any(_key(entry.file) == base for entry in entries)
        cause = (
            f"{namesakes[base]} images are called {base}" if is_unclear else f"it names files like {entries[0].file}"
        )
        raise TercelError(f"{name} has no label for {missing[0]}: {cause}")
    return np.array([found[number].label for number in range(len(files))])
