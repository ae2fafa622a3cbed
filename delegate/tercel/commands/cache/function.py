"""Lists and clears the plan cache."""

import contextlib
import datetime
import os
from collections.abc import Mapping
from dataclasses import dataclass

from tercel.backends.selection import read_options
from tercel.base.errors import TercelError
from tercel.host.cache.folder import MOST_BYTES, folder_of, plans_in, why_unsafe
from tercel.host.cache.store import remove_partial_files
from tercel.plan.file import MODEL_NAME, read_outdated


@dataclass(frozen=True)
class CachedPlan:
    file: str
    size_bytes: int
    last_used: str  # in ISO 8601
    model: str | None = None  # the name of its file; these three are None if the plan is damaged
    instruction_set: str | None = None
    threads: int | None = None
    is_current: bool = False  # this build of tercel has made it


@dataclass(frozen=True)
class Cache:
    folder: str | None  # None if the cache is off
    unsafe: str | None  # why it is not used
    plans: list[CachedPlan]  # the most recently used first
    size_bytes: int
    most_bytes: int
    cleared: bool  # `plans` are those that were removed


def _describe(path: str, status: os.stat_result) -> CachedPlan:
    used = datetime.datetime.fromtimestamp(max(status.st_atime, status.st_mtime)).astimezone()
    common = os.path.basename(path), status.st_size, used.isoformat(timespec="seconds")
    try:
        index, is_outdated = read_outdated(path)
    except TercelError:
        return CachedPlan(*common)
    finally:
        with contextlib.suppress(OSError):  # a look is no use
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    names = (spelling.text for option in index.options if option.name == MODEL_NAME for spelling in option.spellings)
    threads = (plan.threads for subgraph in index.subgraphs for each in subgraph.partitions for plan in each.plans)
    return CachedPlan(*common, next(names, ""), index.instruction_set, next(threads, 1), not is_outdated)


def cache(options: Mapping[str, object], clear: bool) -> Cache:
    option = read_options(options).cache_dir
    folder = "" if option == "off" else folder_of(option)
    if not folder:
        return Cache(None, None, [], 0, MOST_BYTES, clear)
    try:
        found = plans_in(folder)
        plans = [_describe(*each) for each in found]
        if clear and os.path.isdir(folder):
            remove_partial_files(folder)
            for path, _ in found:
                with contextlib.suppress(FileNotFoundError):
                    os.remove(path)
    except OSError as error:
        raise TercelError(f"cannot {'clear' if clear else 'read'} {folder}: {error.strerror}") from error
    size_bytes = sum(plan.size_bytes for plan in plans)
    return Cache(os.path.abspath(folder), why_unsafe(folder) or None, plans, size_bytes, MOST_BYTES, clear)
