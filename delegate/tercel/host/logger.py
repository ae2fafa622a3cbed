"""The way to the logger "tercel"."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from tercel.base.text import printable

if TYPE_CHECKING:
    from tercel.options.values import Options

# The logging module's numbers. It is slow to import, and most models give nothing to say.
DEBUG, INFO, WARNING = 10, 20, 30
LEVELS = (5, DEBUG, INFO, WARNING, 40, 50)  # for each value of the option logging-severity
_warned_about: set[str] = set()


def emit(threshold: int, level: int, message: str, once: str = "") -> None:
    """A message with a key `once` is given once in a process, however many delegates and interpreters it makes."""
    if level < threshold or once in _warned_about:
        return
    if once:
        _warned_about.add(once)
    import logging

    logger = logging.getLogger("tercel")
    # A script that asks for detail gets it whatever the logger's level, which is WARNING unless it is set.
    if threshold >= WARNING and not logger.isEnabledFor(level):
        return
    text = f"tercel: {printable(message)}"
    if logger.hasHandlers():
        logger.handle(logger.makeRecord(logger.name, level, __file__, 0, text, (), None))
    elif sys.stderr is not None:
        print(text, file=sys.stderr)


def threshold_of(options: Options) -> int:
    return LEVELS[options.severity_rank]


def log(options: Options, level: int, message: str, once: str = "") -> None:
    emit(threshold_of(options), level, message, once)
