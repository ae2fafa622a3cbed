"""The backends that the `backends` option can name."""

from tercel.backends.base import Backend
from tercel.backends.cpu_acc import CpuAcc
from tercel.backends.cpu_ref import CpuRef

BACKENDS: dict[str, type[Backend]] = {CpuAcc.name: CpuAcc, CpuRef.name: CpuRef}
