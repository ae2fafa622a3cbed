"""Checks a backend against CpuRef over all that its table claims. docs/backends.md says how."""

from tercel.testing.checker import Report, check_backend
from tercel.testing.maker import Case

__all__ = ["Case", "Report", "check_backend"]
