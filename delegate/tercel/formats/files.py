"""Opens and writes files, with errors that name the file and the cause."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tercel.errors import TercelError

FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def open_to_read(path: FilePath) -> Iterator[BinaryIO]:
    """The file, which is not empty."""
    try:
        with open(path, "rb") as file:
            if not file.peek(1):
                raise TercelError(f"{os.fspath(path)} is empty")
            yield file
    except OSError as error:
        raise TercelError(f"cannot read {os.fspath(path) or repr('')}: {error.strerror or error}") from error


def write_atomically(path: FilePath, content: bytes) -> None:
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
