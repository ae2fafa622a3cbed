"""Reads a user's input data: a .npy file, a .npz file or an image, told apart by their contents."""

import io
import os
import warnings
from typing import Any

import numpy as np

from tercel.base.errors import TercelError
from tercel.base.files import FilePath, open_to_read
from tercel.graph.constant import Array

NUMPY_STARTS = (b"\x93NUMPY", b"PK")
_FLOAT_WHITES, _INTEGER_WHITES = (1, 255), (2**8 - 1, 2**12 - 1, 2**16 - 1)
_LIGHT = 192


class Picture:
    """An image, upright, that can be had at any size."""

    def __init__(self, image: Any) -> None:
        self._image = image
        self.width, self.height = image.size

    def pixels(self, height: int, width: int, channels: int) -> Array:
        """uint8, in rows of pixels of 1, 3 or 4 channels."""
        image = self._image if channels == 4 else _on_ground(self._image)
        image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]).resize((width, height))
        return np.asarray(image).reshape(height, width, channels)


def _on_ground(image: Any) -> Any:
    """As a viewer shows it: on white, or on black if all its ink is light."""
    from PIL import Image

    if image.getextrema()[3][0] == 255:
        return image
    ink = np.asarray(image.convert("L"))[np.asarray(image.getchannel("A")) > 0]
    ground = "black" if ink.size and ink.min() >= _LIGHT else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, ground), image)


def _as_bytes(values: Array) -> Array:
    """Pillow would clip deeper grey values to 255. A file seldom says how many of its bits it uses."""
    whites = _FLOAT_WHITES if values.dtype.kind == "f" else _INTEGER_WHITES
    low, high = values.min(), values.max()
    white = next((each for each in whites if low >= 0 and high <= each), None)
    if white is None:
        raise ValueError(f"its values run from {low:g} to {high:g}, not within 0 to {whites[-1]}: give it as an array")
    return np.rint(values * (255 / white)).astype(np.uint8)


def read_sample(path: FilePath) -> dict[str, Array] | Picture:
    """The arrays by name, or the picture. The one array of a .npy file is called arr_0, as in numpy.savez."""
    with open_to_read(path) as file:
        content = file.read()
    read = _read_arrays if content.startswith(NUMPY_STARTS) else _read_picture
    return read(os.fspath(path), io.BytesIO(content))


def _read_arrays(name: str, file: io.BytesIO) -> dict[str, Array]:
    try:
        loaded = np.load(file, allow_pickle=False)
        arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # numpy passes on whatever zipfile, zlib and its header parser raise
        raise TercelError(f"cannot read arrays from {name}: {error}") from error
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise TercelError(f"{name} is a zip archive of other things than arrays")
    return arrays


def _read_picture(name: str, file: io.BytesIO) -> Picture:
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise TercelError(f"{name} is not a .npy or .npz file, and images need `pip install pillow`") from error
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            stored = Image.open(file)
            is_deep = ";16" in str(stored.tile) and stored.format != "BMP"
            image = ImageOps.exif_transpose(stored)
            if image.mode[0] in "IF":
                image = Image.fromarray(_as_bytes(np.asarray(image)))
            elif is_deep and np.asarray(image.convert("RGB")).max() < 16:  # pillow keeps only the high bytes
                raise ValueError("it has colours of at most 12 bits in 16: give it as an array, or with 8 bits")
            return Picture(image.convert("RGBA"))
    except Image.UnidentifiedImageError as error:
        raise TercelError(f"{name} is not a .npy file, a .npz file or an image") from error
    except Exception as error:  # each of pillow's decoders has errors of its own
        raise TercelError(f"cannot read the image {name}: {error}") from error
