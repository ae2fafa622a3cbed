"""Runs cases through `load_delegate`, on a backend and on CpuRef."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tercel.backends.cpu_ref import CpuRef
from tercel.backends.plugins import interface
from tercel.backends.plugins.discovery import check_class, offering
from tercel.backends.plugins.private_copies import private_copy
from tercel.backends.registry import make_backend
from tercel.backends.selection import read_options
from tercel.backends.support import LayerSupport
from tercel.base.errors import ShapeError, TercelError, explain
from tercel.base.library import library_path
from tercel.graph.constant import Array
from tercel.graph.ir import Node
from tercel.graph.types import STORED_RANGES
from tercel.harness.runtime import load_runtime
from tercel.numerics.contract import (
    FEEDBACK_TOLERANCE,
    TOLERANCE,
    WINOGRAD_TOLERANCE,
    float_bound,
    largest_float,
)
from tercel.ops.accuracy import MAY_USE_WINOGRAD, steps_of
from tercel.ops.forms import Row
from tercel.ops.operator import OPERATORS, Trait, has_trait
from tercel.plan.machine import this_machine
from tercel.reports.observing import observe
from tercel.testing.comparison import assert_close, assert_near, assert_within_steps, run
from tercel.testing.maker import Case, Maker
from tercel.testing.recipes import RECIPES
from tercel.tflite.network import graph_of

_DRAWS_FOR_A_CASE = 100


@dataclass
class Report:
    """A form is a row of the table with one of its types."""

    backend: str
    passed: int = 0  # cases
    failures: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # the forms that no case has reached

    @property
    def ok(self) -> bool:
        return bool(self.passed) and not (self.failures or self.unchecked)

    def __str__(self) -> str:
        counts = f"{self.passed} cases passed, {len(self.failures)} failed, {len(self.unchecked)} forms unchecked"
        lines = [*(f"failed: {each}" for each in self.failures), *(f"no case for {each}" for each in self.unchecked)]
        return "\n".join([f"{self.backend}: {counts}", *lines])


def _nodes(case: Case) -> list[Node]:
    """With the attributes that the delegate would read."""
    return [
        node.changed(attrs=OPERATORS[node.op].defaults() | node.attrs) if node.op in OPERATORS else node
        for node in graph_of(case.network).nodes
    ]


def _describe(case: Case) -> str:
    def one(node: Node) -> str:
        inputs = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" if tensor else "none" for tensor in node.inputs)
        return f"{node.op}({inputs}) {node.attrs or ''}".rstrip()

    return "; ".join(map(one, graph_of(case.network).nodes))


def _draw(form: Row, seed: int, count: int) -> Iterator[list[Case]]:
    """Each model comes with two sets of inputs, which shows a backend that keeps something from the run before."""
    random = np.random.default_rng([seed, zlib.crc32(f"{form.op} {form.signature} {form.types}".encode())])
    tables = CpuRef.support, LayerSupport([form])
    for _ in range(count * _DRAWS_FOR_A_CASE if form.op in RECIPES else 0):
        maker = Maker(random)
        maker.start(form, form.types[0])
        try:
            RECIPES[form.op](maker)
        except ShapeError:
            continue
        (node,) = _nodes(case := maker.case())
        if node.output.size and all(table.refusal(private_copy(node)) is None for table in tables):
            yield [case, maker.case()]
            if (count := count - 1) == 0:
                return


def _outputs(runs: Sequence[Case], name: str, options: Mapping[str, object]) -> list[list[Array]]:
    runtime = load_runtime()
    delegate = runtime.load_delegate(library_path(), {**options, "backends": name, "claim-all": True})
    with observe() as reports:
        interpreter = runtime.Interpreter(
            model_content=runs[0].network.to_bytes(),
            experimental_delegates=[delegate],
            experimental_op_resolver_type=runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
    if not reports:
        raise TercelError("the delegate could not examine the model")
    for node in reports[0].nodes:
        if node.backend != name:
            raise TercelError(f"{name} declined {node.op}: {node.reason}")
    outputs = [run(interpreter, case.inputs) for case in runs]
    steps = [step for partition in reports[0].partitions if partition.plan for step in partition.plan.steps]
    if others := {step.backend for step in steps} - {name, ""}:
        raise TercelError(f"{name} failed to compile it, and {others.pop()} took over")
    return outputs


def _float_bound(node: Node, case: Case, expected: Array) -> float:
    """The backend's algorithms are unknown, so any plain convolution counts as Winograd's."""
    tolerance = TOLERANCE
    if has_trait(node, Trait.RECURRENT):
        tolerance = FEEDBACK_TOLERANCE
    elif has_trait(node, Trait.CONVOLUTION) and node.op in MAY_USE_WINOGRAD:
        tolerance = WINOGRAD_TOLERANCE
    return float_bound(node, expected, tolerance, largest_float(case.inputs))


def _check(runs: Sequence[Case], name: str, options: Mapping[str, object], tolerance: float | None) -> None:
    first = runs[0]
    nodes, tensors = _nodes(first), graph_of(first.network).outputs
    results = _outputs(runs, name, options)
    references = _outputs(runs, CpuRef.name, {}) if first.expected is None else [list(first.expected)]
    steps = max((steps_of(node.op) for node in nodes), default=0)
    for case, result, reference in zip(runs, results, references, strict=True):
        for tensor, actual, expected in zip(tensors, result, map(np.asarray, reference), strict=True):
            if steps and tensor.quantization and tensor.dtype in STORED_RANGES:
                assert_within_steps(actual, expected, steps)
            elif tolerance is None and expected.dtype.kind in "fc":
                assert_near(actual, expected, max(_float_bound(node, case, expected) for node in nodes))
            else:
                assert_close(actual, expected, tolerance or 0)


def _table(name: str, options: Mapping[str, object]) -> tuple[str, LayerSupport]:
    read = read_options({**options, "backends": name})
    if read.backends[0].lower() != name.lower():
        raise TercelError(f"cannot check {name}: {'; '.join(read.notes)}")
    return read.backends[0], make_backend(read.backends[0], read, this_machine(read)).support


def check_backend(
    backend: str | type[interface.Backend],
    options: Mapping[str, Any] | None = None,
    *,
    cases: Iterable[Case] = (),
    cases_per_form: int = 6,
    seed: int = 0,
    tolerance: float | None = None,
) -> Report:
    """Takes a name as in the option backends, or a class, which need not be installed.

    `cases` are run too, and count for the forms that accept their operators. `tolerance`, a fraction of the largest
    output, replaces the bounds of docs/numerics.md for floats. Raises TercelError if the backend is unavailable.
    """
    given, settings = list(cases), options or {}
    if cases_per_form < 1:
        raise TercelError(f"cases_per_form must be at least 1, not {cases_per_form}")
    with ExitStack() as stack:
        if not isinstance(backend, str):
            stack.enter_context(offering(check_class(backend, may_be_internal=True)))
        name, support = _table(backend if isinstance(backend, str) else backend.name, settings)
        report = Report(name)

        def attempt(runs: Sequence[Case]) -> None:
            try:
                _check(runs, name, settings, tolerance)
                report.passed += 1
            except Exception as error:
                report.failures.append(f"{_describe(runs[0])}: {' '.join(explain(error).split())[:300]}")

        for case in given:
            attempt([case])
        given_nodes = [node for case in given for node in _nodes(case)]
        for row in (row for rows in support.rows.values() for row in rows):
            for form in (replace(row, types=(dtype,)) for dtype in row.types):
                title = f"{form.op} {form.signature.replace('T', form.types[0])}"
                try:
                    drawn = list(_draw(form, seed, cases_per_form))
                    if not drawn and all(map(LayerSupport([form]).refusal, map(private_copy, given_nodes))):
                        report.unchecked.append(title)
                except Exception as error:
                    drawn = []
                    report.failures.append(f"{title}: making a case failed ({explain(error)})")
                for runs in drawn:
                    attempt(runs)
    return report
