"""The flags of `tercel quantize`."""

import argparse
import re

from tercel.commands.quantize.settings import ACTIVATION_TYPES, DEFAULT_PERCENTILE, IO_TYPES, METHODS, WEIGHT_TYPES
from tercel.console.flags import add_json, add_model, add_shape_and_signature, duration

SUMMARY = "make a quantized model of a float one, and report its size, speed and error"


def _fraction(text: str) -> float:
    """Such as 0.5 or 127.5/255. Raises ValueError."""
    above, slash, below = text.partition("/")
    if slash and not float(below):
        raise ValueError(text)
    return float(above) / float(below if slash else 1)


def _channel_values(text: str) -> list[float]:
    try:
        return [_fraction(word) for word in re.split(r"\s*,\s*|\s+", text.strip("[]() "))]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers such as 0.5 or 0.485,0.456,0.406, not {text!r}") from None


def _share(text: str) -> float:
    try:
        if 0 < (share := _fraction(text.replace("%", "/100"))) <= 1:
            return share
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a share such as 0.99 or 99%, not {text!r}")


def add(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(finish=_finish)
    add_model(parser)
    flag = parser.add_argument
    flag("--calibration", metavar="DATA", help="a folder of images, a .npy file or a .npz file")
    flag("-o", "--output", required=True, metavar="FILE", help="the .tflite file to write")
    flag("--weights", choices=WEIGHT_TYPES, help="quantize only these, which needs no calibration")
    flag("--block-size", type=int, metavar="N", help="with --weights int4: a scale for so many weights, such as 32")
    flag("--activations", choices=ACTIVATION_TYPES, help="with int8 weights (default: int8, unless --weights is given)")
    pixels = "one number, or R,G,B: the model gets (pixel / 255 - mean) / std"
    flag("--mean", type=_channel_values, metavar="M", help=f"{pixels} (default: 0)")
    flag("--std", type=_channel_values, metavar="S", help="on the same scale of 0 to 1 (default: 1)")
    flag("--method", choices=METHODS, help="how each tensor's range is chosen")
    flag(
        "--percentile",
        type=float,
        metavar="P",
        help=f"of the values that a range holds (default: {DEFAULT_PERCENTILE})",
    )
    flag("--io", choices=IO_TYPES, default="float32", help="inputs and outputs (default: float32)")
    flag("--skip", action="append", default=[], metavar="LAYERS", help="names, indices or patterns to keep in float")
    flag("--min-agreement", type=_share, metavar="SHARE", help="keep layers in float until top-1 agrees so often: 99%%")
    flag("--evaluation", metavar="DATA", help="samples for the report (default: a fifth of --calibration, held out)")
    flag("--labels", metavar="FILE", help="the classes of --evaluation, or else of --calibration, for the accuracy")
    flag("--seconds", type=duration, default=1.0, metavar="S", help="to time the models (default: 1)")
    add_shape_and_signature(parser)
    add_json(parser)


def _finish(arguments: argparse.Namespace, extra: list[str]) -> None:
    if arguments.percentile is not None and arguments.method not in (None, "percentile"):
        raise argparse.ArgumentTypeError(f"--percentile does not go with --method {arguments.method}")
