"""Writes files whole or not at all."""

import contextlib
import os
from pathlib import Path

from tercel.errors import TercelError


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replaces the file in one step, which also spares an interpreter that has the old one mapped."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f".tercel-{os.urandom(8).hex()}"
    try:
        partial.write_bytes(content)
        partial.replace(target)
    except OSError as error:
        raise TercelError(f"cannot write {os.fspath(path)}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
