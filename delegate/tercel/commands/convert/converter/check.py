"""Runs the converted model on stock TFLite and the original on onnxruntime, and compares them."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnxruntime

from tercel.base.errors import TercelError
from tercel.base.files import FilePath
from tercel.base.text import dimensions
from tercel.commands.convert.converter.builder import permuted
from tercel.commands.convert.converter.onnx_model import Input, Source, dynamic_names, shape_flags
from tercel.commands.convert.converter.translation import port_order
from tercel.graph.constant import Array
from tercel.graph.ir import Shape
from tercel.harness.data.feeds import read_feed
from tercel.harness.session import Feed, Session
from tercel.tflite.model import Model

TOLERANCE = 1e-3
# An output that stays below this, such as the scores of a detector that finds nothing, is no measure of its error.
_SMALLEST_PEAK = 1e-2
# For dynamic axes other than the batch, until the model takes one: tokens, sides of images, and samples of sound.
_LENGTHS = (32, 48, 64, 224, 256, 512, 4096, 16000)
_MOST_VALUES = 1 << 24

Trial = tuple[Feed, Sequence[Array], Sequence[Array]]  # the inputs, then onnxruntime's outputs, and TFLite's


@dataclass(frozen=True)
class Check:
    batch: int | None  # None unless the batch is dynamic
    output: str
    max_error: float
    relative_error: float  # to the largest magnitude in onnxruntime's output, or to 0.01 if that is less
    input_shapes: list[Shape] = field(default_factory=list)  # in ONNX's order


def _noise(port: Input, sizes: Mapping[str, int], integers: int, random: np.random.Generator) -> Array:
    shape = port.shape_at(sizes)
    if port.dtype == "float32":
        return np.asarray(random.random(shape, np.float32))
    is_binary = port.dtype == "bool" or "mask" in port.name.lower()
    return np.asarray(random.integers(0, 2 if is_binary else integers, shape), port.dtype)


def _errors(subject: str, actual: Array, expected: Array) -> tuple[float, float]:
    if actual.shape != expected.shape:
        raise TercelError(f"{subject} is {dimensions(actual.shape)}, and onnxruntime's {dimensions(expected.shape)}")
    finite = np.isfinite(expected)
    reference = expected[finite].astype(np.float64)
    errors = np.abs(actual[finite] - reference)
    if expected.dtype.kind != "f" and np.count_nonzero(errors) <= TOLERANCE * errors.size:
        return 0.0, 0.0  # a last bit decides an index or a truth value where two candidates tie
    error = float(errors.max(initial=0))
    relative = error / max(float(np.abs(reference).max(initial=0)), _SMALLEST_PEAK)
    if math.isnan(relative) or relative > TOLERANCE:
        raise TercelError(
            f"{subject} differs from onnxruntime's by {error:.2g}, which is {relative:.2g} of its largest value "
            f"(the limit is {TOLERANCE:g})"
        )
    return error, relative


class _BothModels:
    def __init__(self, source: Source, ports: list[Input], converted: Model, nhwc: bool) -> None:
        self._source, self._ports, self._converted, self._nhwc = source, ports, converted, nhwc
        self.names = [each.name for each in source.model.graph.output]
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        with self._running():
            content = source.model.SerializeToString()
            self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # its errors share no other base
            path = self._source.path
            raise TercelError(f"onnxruntime cannot run {path}, so nothing can be checked: {error}") from error

    def run(self, feed: Feed) -> Trial:
        with self._running():
            outputs = self._session.run(self.names, {p.name: x for p, x in zip(self._ports, feed, strict=True)})
        for name, output in zip(self.names, outputs, strict=True):
            if not np.isfinite(output).any():
                raise TercelError(f"the output {name!r} cannot be checked: onnxruntime gives no finite value for it")
        inputs, expected = ([x.transpose(port_order(x.ndim, self._nhwc)).copy() for x in xs] for xs in (feed, outputs))
        return feed, expected, Session(self._converted).run(inputs)

    def _on_noise(self, batch: int, is_uneven: bool) -> tuple[Trial, dict[str, int]]:
        """At the first sizes that both take. Uneven ones show where two axes are mistaken for each other."""
        batches, others = dynamic_names(self._ports)
        failures, random = list[TercelError](), np.random.default_rng(batch)
        limits = (100, 2) if any("int" in port.dtype for port in self._ports) else (2,)
        steps = (1, 0) if is_uneven and others else (0,)
        for step, length, integers in itertools.product(steps, _LENGTHS if others else [0], limits):
            lengths = {name: length * (1 + step * (1 - number % 2)) for number, name in enumerate(others[::-1])}
            sizes = dict.fromkeys(batches, batch) | lengths
            if failures and sum(math.prod(port.shape_at(sizes)) for port in self._ports) > _MOST_VALUES:
                continue
            try:
                return self.run([_noise(port, sizes, integers, random) for port in self._ports]), sizes
            except TercelError as error:
                failures.append(error)
        raise TercelError(f"{failures[0]} (on made-up inputs: real ones may help, with --input)")

    def trials(self) -> list[Trial]:
        first, sizes = self._on_noise(1, is_uneven=False)
        if not sizes:
            return [first]
        try:
            return [first, self._on_noise(3, is_uneven=True)[0]]
        except TercelError as error:
            advice = f"fix the batch with {shape_flags(self._ports, sizes)}"
            raise TercelError(f"{self._source.path} runs only at a batch of 1: {advice}") from error


def _given_feed(path: FilePath, session: Session, nhwc: bool) -> Feed:
    """In ONNX's layout. With `nhwc`, arrays may have either."""
    orders = [tuple(np.argsort(port_order(len(port.shape), nhwc)).tolist()) for port in session.inputs]
    ports = [
        replace(port, shape=permuted(port.shape, order), dynamic_shape=permuted(port.dynamic_shape, order))
        for port, order in zip(session.inputs, orders, strict=True)
    ]
    try:
        return read_feed(path, ports)
    except TercelError:
        return [x.transpose(order).copy() for x, order in zip(read_feed(path, session.inputs), orders, strict=True)]


def check(source: Source, ports: list[Input], converted: Model, nhwc: bool, input_file: FilePath | None) -> list[Check]:
    both, checks = _BothModels(source, ports, converted, nhwc), []
    given = None if input_file is None else _given_feed(input_file, Session(converted), nhwc)
    batched = next((n for n, port in enumerate(ports) if port.sizes and isinstance(port.sizes[0], str)), None)
    for feed, expected, actual in both.trials() if given is None else [both.run(given)]:
        batch, shapes = None if batched is None else len(feed[batched]), [x.shape for x in feed]
        for name, ours, theirs in zip(both.names, actual, expected, strict=True):
            subject = f"the converted model's output {name!r} for {' and '.join(map(dimensions, shapes))}"
            checks.append(Check(batch, name, *_errors(subject, ours, theirs), shapes))
    return checks
