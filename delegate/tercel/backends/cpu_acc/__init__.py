"""CpuAcc: the native SIMD kernels."""

from tercel.backends.cpu_acc.backend import CpuAcc

__all__ = ["CpuAcc"]
