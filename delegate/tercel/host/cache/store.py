"""Puts a file into the cache, and makes room for it."""

from __future__ import annotations

import contextlib
import os
import time

from tercel.base.errors import TercelError
from tercel.base.files import PARTIAL_PREFIX, write_atomically
from tercel.host.cache.folder import MOST_BYTES, MOST_PLAN_BYTES, mark_used, plans_in, why_unsafe
from tercel.host.saving.gathering import Snapshot

_ABANDONED_SECONDS = 3600


def _make(folder: str) -> None:
    if os.path.isdir(folder):
        return
    _make(parent := os.path.dirname(folder))
    # Under sudo with the user's own HOME, root's folder would lock the user out.
    if os.stat(parent).st_uid not in (0, os.geteuid()):
        raise TercelError(f"{parent} belongs to another user")
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)


def remove_partial_files(folder: str) -> None:
    """Those that a process was writing when it was killed."""
    for each in list(os.scandir(folder)):
        with contextlib.suppress(OSError):
            if each.name.startswith(PARTIAL_PREFIX) and each.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                os.remove(each.path)


def _make_room(path: str, size_bytes: int) -> None:
    for other, status in plans_in(os.path.dirname(path)):
        size_bytes += status.st_size * (other != path)
        if size_bytes > MOST_BYTES:
            with contextlib.suppress(FileNotFoundError):
                os.remove(other)


def store(path: str, snapshot: Snapshot) -> None:
    """Raises TercelError or OSError."""
    folder = os.path.dirname(path)
    _make(os.path.realpath(folder))
    if fault := why_unsafe(folder) or ("" if os.access(folder, os.W_OK) else "it cannot be written"):
        raise TercelError(f"{folder} is not used: {fault}")
    content, disk = snapshot.content(), os.statvfs(folder)
    if len(content) >= MOST_PLAN_BYTES:
        raise TercelError("it is too large")
    # The last of a disk's space is the program's.
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < 2 * len(content):
        raise TercelError("the disk is nearly full")
    remove_partial_files(folder)
    _make_room(path, len(content))
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)  # an unusable file must pass on neither its mode nor where it links to
    write_atomically(path, content, new_mode=0o600)
    mark_used(path)
