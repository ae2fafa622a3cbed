"""Opens and writes files, with errors that name the file and the cause."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tercel.base.errors import TercelError

PARTIAL_PREFIX = ".tercel-"  # of a file that is being written
FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def open_to_read(path: FilePath) -> Iterator[BinaryIO]:
    """The file, which is not empty."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if not file.peek(1):
                raise TercelError(f"{os.fspath(path)} is empty")
            yield file
    except OSError as error:
        raise TercelError(f"cannot read {os.fspath(path) or repr('')}: {error.strerror or error}") from error


def _is_stream(path: FilePath) -> bool:
    """Such as /dev/stdout or a named pipe, which must not be replaced."""
    return Path(path).is_char_device() or Path(path).is_fifo()


def check_output(path: FilePath, *inputs: FilePath | None, is_model: bool = False) -> None:
    """Raises TercelError unless the file can be written without replacing an input. Only a model replaces a model."""
    try:
        if _is_stream(path):
            return
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if target.is_dir() or os.fspath(path).endswith(os.sep):
            raise OSError(0, "it is a folder" if os.fspath(path) else "the name is empty")
        sources = [os.path.expanduser(each) for each in inputs if each]
        if any(os.path.exists(each) and target.exists() and target.samefile(each) for each in sources):
            raise OSError(0, "it is an input")
        if target.is_file():
            with target.open("r+b") as file:
                if file.read(8)[4:] == b"TFL3" and not is_model:
                    raise OSError(0, "it is a model")
        probe = _partial_name(target)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise TercelError(f"cannot write {os.fspath(path) or repr('')}: {error.strerror}") from error


def _partial_name(target: Path) -> Path:
    return target.parent / f"{PARTIAL_PREFIX}{os.urandom(8).hex()}"


def write_atomically(path: FilePath, content: bytes | bytearray, new_mode: int = 0o666) -> None:
    """Replaces the file in one step, which also spares an interpreter that has the old one mapped. The mode stays."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    partial = _partial_name(target)
    try:
        if _is_stream(path):
            Path(path).write_bytes(content)
        else:
            old = target.stat() if target.exists() else None
            partial.touch(0o600 if old else new_mode)  # a private file's contents are never open to others
            partial.write_bytes(content)
            if old:
                with contextlib.suppress(OSError):  # only root may give a file away
                    os.chown(partial, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
                with contextlib.suppress(OSError):  # FAT has no modes
                    partial.chmod(stat.S_IMODE(old.st_mode))
            partial.replace(target)
    except OSError as error:
        raise TercelError(f"cannot write {os.fspath(path)}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
