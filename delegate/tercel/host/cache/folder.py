"""The cache's folder: whether it can be trusted, and which of its files are plans."""

from __future__ import annotations

import contextlib
import os
import stat
import time

from tercel.base.user_cache import user_cache_folder

MOST_PLAN_BYTES, MOST_BYTES = 32 << 20, 256 << 20
SUFFIX, NAME_DIGITS = ".plan", 32


def folder_of(option: str) -> str:
    """`option` is the value of cache-dir, unless that is off. Empty if there is no place for the cache."""
    return option or user_cache_folder("plans")


def why_unsafe(folder: str) -> str:
    """Empty if no other user can put a plan there. The plugin checks each file too, once it has opened it."""
    path = real = os.path.realpath(folder)
    while True:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            mode = status.st_mode
            if path == real and status.st_uid not in (0, os.geteuid()):
                return "it belongs to another user"
            if path == real and mode & (stat.S_IWGRP | stat.S_IWOTH):
                return "other users can write to it (`chmod go-w` ends that)"
            if mode & stat.S_IWOTH and not mode & stat.S_ISVTX:
                return f"other users can write to {path}"
        if path == os.path.dirname(path):
            return ""
        path = os.path.dirname(path)


def mark_used(path: str) -> None:
    """Sets the access time itself, since a system on an SD card seldom keeps it."""
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), os.stat(path).st_mtime_ns), follow_symlinks=False)


def is_plan_name(name: str) -> bool:
    """The folder may be one that the user keeps other files in."""
    stem = name.removesuffix(SUFFIX)
    return stem != name and len(stem) == NAME_DIGITS and not stem.strip("0123456789abcdef")


def plans_in(folder: str) -> list[tuple[str, os.stat_result]]:
    """The most recently used comes first. Raises OSError, unless the folder is only missing."""
    plans = []
    for name in filter(is_plan_name, os.listdir(folder) if os.path.exists(folder) else ()):
        with contextlib.suppress(FileNotFoundError):  # another process has dropped it
            path = os.path.join(folder, name)
            if stat.S_ISREG((status := os.lstat(path)).st_mode):
                plans.append((path, status))
    return sorted(plans, key=lambda plan: -max(plan[1].st_atime_ns, plan[1].st_mtime_ns))
