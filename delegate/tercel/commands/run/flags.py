"""The flags of `tercel run`."""

import argparse

from tercel.console.flags import add_options

SUMMARY = "run a Python script or program with the delegate added to each interpreter that it makes"


def add(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--option KEY=VALUE] (SCRIPT | PROGRAM | -m MODULE) [ARGS...]"
    add_options(parser)
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument(
        "script", metavar="SCRIPT", help="a file, or a program on the PATH; what follows it is passed on untouched"
    )


def split_at_script(words: list[str]) -> tuple[list[str], list[str]]:
    """Our words and the script's. argparse must not see the latter: it would drop a `--`, or answer a `--help`."""
    for position, word in enumerate(words[1:] if words[:1] == ["run"] else [], 1):
        previous, ours, theirs = words[position - 1], words[:position], words[position + 1 :]
        if previous == "--" or word == "-" or not word.startswith("-"):
            if not (len(previous) > 2 and "--option".startswith(previous)):
                return [*ours, word], theirs
        elif word.startswith("-m") and word != "-m":
            return [*ours, "-m", word[2:]], theirs
    return words, []
