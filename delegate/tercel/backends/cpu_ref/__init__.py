"""CpuRef: each operator defined in numpy. It is slow, and is there to check other backends and to fold constants."""

from tercel.backends.cpu_ref.backend import CpuRef, evaluate

__all__ = ["CpuRef", "evaluate"]
