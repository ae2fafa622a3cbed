"""What GpuAcc takes, and how each operator becomes kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tercel.backends.gpu_acc.workload import Workload
from tercel.backends.support import LayerSupport, Row
from tercel.options import Options
from tercel.passes.editor import Pass


def _lower_relu(workload: Workload) -> None:
    source, output = workload.node.input(), workload.node.output
    workload.launch("relu", "relu", [output.size], [workload.tensor(source), workload.tensor(output), output.size])


SUPPORT = LayerSupport([Row("RELU", "T -> T")])
LOWERINGS: dict[str, Callable[[Workload], None]] = {"RELU": _lower_relu}


def passes(options: Options) -> Sequence[Pass]:
    return ()
