"""Reads the small text files in which Linux describes the machine."""

from __future__ import annotations


def read_words(path: str) -> list[str]:
    """Nothing if the file is missing or cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace").split()
    except OSError:
        return []
