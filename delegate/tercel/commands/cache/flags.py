"""The flags of `tercel cache`."""

import argparse

from tercel.console.flags import add_json, add_options

SUMMARY = "list or clear the plans that make a model start quickly from its second run on"


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list", help="(default: list)")
    parser.add_argument("--clear", action="store_true", help="the same as the action clear")
    add_json(parser)
    add_options(parser)
