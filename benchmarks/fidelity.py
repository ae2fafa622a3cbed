"""The signal-to-noise ratio that `tercel quantize` leaves to image models, with each method of calibration.

    python benchmarks/fidelity.py MODEL... --photos PHOTO...

It calibrates on the photos and their mirror images, and evaluates on seeded crops of them. It needs Pillow.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from contest import markdown, names_of
from PIL import Image, ImageOps

import tercel
from tercel.base.text import printable

METHODS = ("minmax", "percentile", "mse")
CROPS, MOST_CUT = 5, 0.2  # of each photo, and of each of its sides


def write_samples(photos: list[str], calibration: Path, evaluation: Path) -> None:
    random = np.random.default_rng(0)
    for number, path in enumerate(photos):
        photo = Image.open(path).convert("RGB")
        photo.save(calibration / f"{number}.png")
        ImageOps.mirror(photo).save(calibration / f"{number}_mirrored.png")
        for crop in range(CROPS):
            cuts = random.uniform(0, MOST_CUT, 4) * [*photo.size, *photo.size]
            ImageOps.crop(photo, tuple(map(int, cuts))).save(evaluation / f"{number}_{crop}.png")


def main(models: list[str], photos: list[str], folder: Path) -> None:
    data = {name: folder / name for name in ("calibration", "evaluation")}
    for each in data.values():
        each.mkdir()
    write_samples(photos, **data)

    def ratio(model: str, method: str) -> str:
        return f"{tercel.quantize(model, folder / 'int8.tflite', **data, method=method, seconds=0.01).snr_db:.1f}"

    rows = [
        [name, *(ratio(model, each) for each in METHODS)] for name, model in zip(names_of(models), models, strict=True)
    ]
    print(markdown(["Model", *(f"`{each}`" for each in METHODS)], rows), end="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a float .tflite file")
    parser.add_argument("--photos", nargs="+", required=True, metavar="PHOTO")
    arguments = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as temporary:
            main(arguments.models, arguments.photos, Path(temporary))
    except (tercel.TercelError, OSError) as error:
        sys.exit(f"{parser.prog}: {printable(str(error))}")
