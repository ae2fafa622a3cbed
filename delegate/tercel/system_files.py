"""Reads the small text files in which Linux describes the machine."""

from __future__ import annotations

from pathlib import Path


def read_words(path: str | Path) -> list[str]:
    """Nothing if the file is missing or cannot be read."""
    try:
        return Path(path).read_text(errors="replace").split()
    except OSError:
        return []
