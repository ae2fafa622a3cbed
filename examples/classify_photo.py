"""Says what is in a photo, with the published ResNet-18 weights running on tercel.

    pip install ".[examples]"
    python examples/classify_photo.py photo.jpg

The first run downloads the weights (47 MB) and the class names from huggingface.co.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate

import tercel

NEEDS_EXTRA = 'This example needs {}: run `pip install ".[examples]"` in the clone.'
try:
    from PIL import Image, ImageOps
    from safetensors import SafetensorError
    from safetensors.numpy import load_file
except ImportError as error:
    sys.exit(NEEDS_EXTRA.format(error.name))

WEIGHTS = ("timm/resnet18.a1_in1k", "model.safetensors")
# Any ImageNet-1k classifier has the same classes. This one lists their names under id2label.
LABELS = ("microsoft/resnet-50", "config.json")
# How the weights expect a photo to be prepared.
SIZE, CROP = 224, 0.95
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def fetch(repository: str, name: str, folder: Path | None) -> str:
    if folder is not None:
        return str(folder / name)
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        sys.exit(NEEDS_EXTRA.format(error.name))
    try:
        return hf_hub_download(repository, name)
    except Exception as error:  # the hub's client passes on the errors of its HTTP library
        sys.exit(f"Cannot download {name} of {repository}; --folder takes a local copy. {error}")


def build_resnet18(weights: dict[str, np.ndarray]) -> tercel.Network:
    net = tercel.Network()

    def pad(x, amount):
        return net.op("PAD", x, [[0, 0], [amount, amount], [amount, amount], [0, 0]]) if amount else x

    def convolve(x, conv, norm, stride=1, activation="NONE"):
        # Batch norm is a scale and a shift for each channel, so it folds into the filter and the bias.
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - scale * weights[f"{norm}.running_mean"]
        filters = weights[f"{conv}.weight"].transpose(0, 2, 3, 1) * scale[:, None, None, None]
        # PyTorch pads both sides alike. With a stride, TFLite's SAME does not.
        x = pad(x, filters.shape[1] // 2)
        window = {"padding": "VALID", "stride_h": stride, "stride_w": stride}
        return net.op("CONV_2D", x, filters, bias, fused_activation_function=activation, **window)

    x = convolve(net.input((1, SIZE, SIZE, 3), name="photo"), "conv1", "bn1", 2, "RELU")
    x = net.op("MAX_POOL_2D", pad(x, 1), padding="VALID", filter_height=3, filter_width=3, stride_h=2, stride_w=2)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        branch = convolve(x, f"{block}.conv1", f"{block}.bn1", stride, "RELU")
        branch = convolve(branch, f"{block}.conv2", f"{block}.bn2")
        shortcut = x if stride == 1 else convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = net.op("ADD", branch, shortcut, fused_activation_function="RELU")
    logits = net.op("FULLY_CONNECTED", net.op("MEAN", x, [1, 2]), weights["fc.weight"], weights["fc.bias"])
    net.output(net.op("SOFTMAX", logits, name="probabilities"))
    return net


def read_photo(path: Path) -> np.ndarray:
    """The middle of the photo, upright and normalized."""
    photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    side = CROP * min(photo.size)
    left, top = (photo.width - side) / 2, (photo.height - side) / 2
    photo = photo.resize((SIZE, SIZE), Image.Resampling.BICUBIC, box=(left, top, left + side, top + side))
    return ((np.asarray(photo)[None] / 255 - MEAN) / DEVIATION).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", nargs="+", type=Path, metavar="PHOTO")
    parser.add_argument("--folder", type=Path, help=f"read {WEIGHTS[1]} and {LABELS[1]} from here, not from the hub")
    parser.add_argument("--save", metavar="FILE", help="also write the model as a .tflite file")
    arguments = parser.parse_args()

    try:
        photos = [read_photo(path) for path in arguments.photos]
        labels = json.loads(Path(fetch(*LABELS, arguments.folder)).read_bytes())["id2label"]
        net = build_resnet18(load_file(fetch(*WEIGHTS, arguments.folder)))
        if arguments.save:
            net.save(arguments.save)
    except KeyError as error:
        sys.exit(f"error: {error} is missing from {WEIGHTS[1]} or {LABELS[1]}")
    except (OSError, ValueError, SafetensorError, tercel.TercelError) as error:
        sys.exit(f"error: {error}")

    delegate = load_delegate(tercel.library_path())
    interpreter = Interpreter(model_content=net.to_bytes(), experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    classify = interpreter.get_signature_runner()
    for path, photo in zip(arguments.photos, photos, strict=True):
        begin = time.perf_counter()
        probabilities = classify(photo=photo)["probabilities"][0]
        print(f"{path} ({1e3 * (time.perf_counter() - begin):.0f} ms)")
        for index in np.argsort(-probabilities)[:5]:
            print(f"  {probabilities[index]:6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
