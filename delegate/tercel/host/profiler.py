"""The option enable-internal-profiling: records each interpreter, and prints its tables when the process ends."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Sequence

from tercel.graph.ir import Tensor
from tercel.graph.subgraph import Subgraph
from tercel.host.delegation import Delegation
from tercel.plan.program import operators_among
from tercel.reports.observing import is_observed
from tercel.reports.profile.assemble import assemble
from tercel.reports.profile.recording import Recording
from tercel.reports.profile.rows import TFLITE
from tercel.reports.profile.steps import Work, boundary, joined, layout_of
from tercel.reports.profile.tables import lines

_KERNEL_NAMES = {"": "builtin", "TfLiteXNNPackDelegate": "XNNPACK"}


def _print_tables(name: str, recordings: list[Recording], process: int) -> None:
    # A forked child has only copies of its parent's timers.
    if os.getpid() == process and sys.stderr is not None and any(recording.runs() for recording in recordings):
        print("\n".join(["", *(line.text for line in lines(assemble(name, recordings)))]), file=sys.stderr)


def start_recording(delegation: Delegation) -> None:
    recording = Recording(delegation.options, {index: node.op for index, node in delegation.subgraph.nodes.items()})
    recording.add_phase("claiming", len(operators_among(delegation.report.nodes)), delegation.claiming_seconds)
    recording.is_nested = delegation.is_taken
    delegation.report.recording = recording
    recordings = delegation.model.shared(Recording, list[Recording])
    if not recordings and not is_observed():  # a tool reads the timers itself
        atexit.register(_print_tables, delegation.model.name, recordings, os.getpid())
    recordings.append(recording)


def _shapes(tensors: Sequence[Tensor]) -> tuple[tuple[int, ...], ...]:
    return tuple(tensor.shape for tensor in dict.fromkeys(tensors))


def describe_fallback(subgraph: Subgraph, indices: Sequence[int], delegate: str) -> Work:
    """`delegate` is the name of the one that runs these operators, or empty for a kernel of TFLite's own."""
    # A delegate that was applied before tercel has hidden its operators.
    nodes = [subgraph.nodes[index] for index in indices if index in subgraph.nodes]
    inputs, outputs = boundary(nodes)
    return Work(
        operators=tuple(sorted(indices)),
        op=joined(node.op for node in nodes) or "DELEGATE",
        name=outputs[0].name if outputs else "",
        backend=TFLITE,
        precision=inputs[0].dtype if inputs else "",
        layout=layout_of(outputs[0].shape) if outputs else "",
        kernel=_KERNEL_NAMES.get(delegate, delegate),
        remark="",
        input_shapes=_shapes(inputs),
        output_shapes=_shapes(outputs),
    )
