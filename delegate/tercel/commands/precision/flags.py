"""The flags of `tercel precision`."""

import argparse

from tercel.console.flags import add_all, add_job, add_model

SUMMARY = "show each tensor's statistics, and its error against TFLite's reference kernels"


def add(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_job(parser)
    add_all(parser)
    parser.add_argument("--against", metavar="FLOAT_MODEL", help="compare a quantized model with its float original")
    parser.add_argument("--dump", metavar="DIR", help="write each tensor as .npy into a new folder in DIR")
