"""The flags of `tercel convert`."""

import argparse

from tercel.console.flags import AddShape, add_json

SUMMARY = "turn an ONNX model into a .tflite file, and check it against onnxruntime"


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the .tflite file to write")
    add_json(parser)
    parser.add_argument(
        "--input", metavar="FILE", help="to check on: a .npy file, a .npz file or an image (default: noise)"
    )
    parser.add_argument("--nhwc", action="store_true", help="put the channels last in 4-D inputs and outputs")
    parser.add_argument(
        "--shape",
        action=AddShape,
        metavar="[NAME=]SIZES",
        help="fixes an input's sizes, in ONNX's order: 3,640,640, or 1,3,640,640 for the batch too; repeatable",
    )
