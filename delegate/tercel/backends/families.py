"""Finds an operator's function among modules that are imported only when a model needs them."""

from __future__ import annotations

import functools
import importlib
from typing import Any


@functools.cache
def find_in_families(op: str, table: str, package: str, families: tuple[str, ...]) -> Any:
    """Each family is a module of the package, with a dictionary named `table`. The commonest should come first."""
    tables = (getattr(importlib.import_module(f"{package}.{family}"), table) for family in families)
    for entries in tables:
        if op in entries:
            return entries[op]
    raise KeyError(op)
