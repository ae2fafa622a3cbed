"""GpuAcc: OpenCL kernels. Nothing here is imported unless the backend is named."""

from tercel.backends.gpu_acc.backend import GpuAcc

__all__ = ["GpuAcc"]
