"""One interpreter on one model, with failures turned into messages that say who failed."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tercel.base.errors import TercelError
from tercel.base.library import library_path
from tercel.graph.constant import Array
from tercel.graph.ir import Shape, Tensor
from tercel.harness.runtime import FinalDelegates, load_runtime
from tercel.options.table import name_of_option
from tercel.plan.program import operators_among
from tercel.reports.observing import SubgraphReport, observe
from tercel.tflite.model import Model

Feed = Sequence[Array]  # a value for each input of the model

STOCK = "AUTO"  # what a script gets by default: XNNPACK, and the builtin kernels for the rest
BUILTIN = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
REFERENCE = "BUILTIN_REF"


class RunError(TercelError):
    """An interpreter could not load or run a model."""


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    index: int
    name: str
    alias: str  # its name in a signature, or else `name`
    dtype: np.dtype[Any]
    shape: Shape
    dynamic_shape: Shape  # -1 where any size goes
    scale: float  # 0 unless it is quantized
    zero_point: int


def make_delegate(options: Mapping[str, object] | None) -> Any:
    """The commands watch the compiler at work, so they leave the plan cache alone."""
    given = {key: value for key, value in (options or {}).items() if name_of_option(key) != "cache-dir"}
    try:
        return load_runtime().load_delegate(library_path(), {**given, "cache-dir": "off"})
    except (ValueError, OSError) as error:
        # The runtime puts a line of its own before the delegate's message.
        raise TercelError(str(error).split("\n", 1)[-1].removeprefix("tercel: ")) from error


class Session:
    """Runs the subgraph of `signature`, or else the first. `reports` covers all subgraphs."""

    def __init__(
        self, model: Model, threads: int = 1, kernels: str = STOCK, delegate: Any = None, signature: str | None = None
    ) -> None:
        runtime = load_runtime()
        self._who = "stock TFLite" if delegate is None else "tercel"
        self.model_name = model.name
        self._shapes: list[Shape] | None = None
        with self._trying_to("load"), observe(model.name) as reports:
            self._interpreter = runtime.Interpreter(
                model_content=model.content,
                num_threads=threads,
                experimental_op_resolver_type=runtime.OpResolverType[kernels],
                experimental_delegates=FinalDelegates([] if delegate is None else [delegate]),
            )
            self.subgraph, names = model.subgraph_of(signature), self._names_in(signature)
            inputs, outputs = model.inputs_and_outputs(self.subgraph)
            self.inputs = [self._port(index, names["inputs"]) for index in inputs]
            self.outputs = [self._port(index, names["outputs"]) for index in outputs]
        self._sized = [port.shape for port in self.inputs]  # also where allocating has failed
        self.reports: list[SubgraphReport] = reports

    def allocate(self, shapes: list[Shape]) -> None:
        if shapes == self._shapes:
            return
        self._shapes = None
        with self._trying_to("prepare"):
            for position, port in enumerate(self.inputs):
                if shapes[position] != self._sized[position]:
                    self._native.ResizeInputTensor(
                        port.index, np.array(shapes[position], np.int32), False, self.subgraph
                    )
                    self._sized[position] = shapes[position]
            # Old runtimes apply XNNPACK only in allocate_tensors, which prepares the first subgraph.
            if self.subgraph == 0:
                self._interpreter.allocate_tensors()
            else:
                with contextlib.suppress(RuntimeError):
                    self._interpreter.allocate_tensors()
                self._native.AllocateTensors(self.subgraph)
        self._shapes = shapes

    def invoke(self, feed: Feed) -> float:
        """Runs the model and returns the seconds that `invoke` alone took."""
        self.allocate([value.shape for value in feed])
        with self._trying_to("run"):
            for port, value in zip(self.inputs, feed, strict=True):
                if value.size:
                    self._native.SetTensor(port.index, value, self.subgraph)
            begin = time.perf_counter()
            self._native.Invoke(self.subgraph)
            return time.perf_counter() - begin

    def resize_and_invoke(self, feed: Feed) -> float:
        """As `invoke`, but the seconds include resizing the inputs and allocating."""
        shapes, begin = [value.shape for value in feed], time.perf_counter()
        self.allocate(shapes)
        return time.perf_counter() - begin + self.invoke(feed)

    def run(self, feed: Feed) -> list[Array]:
        self.invoke(feed)
        return self.read_outputs()

    def read_outputs(self) -> list[Array]:
        with self._trying_to("read the outputs of"):
            return [self.tensor(port.index) for port in self.outputs]

    def run_each(self, feeds: Sequence[Feed]) -> list[list[Array]]:
        return [self.run(feed) for feed in feeds]

    def timer(self, feeds: Sequence[Feed]) -> Callable[[], float]:
        """A function that invokes the model on each of the feeds in turn, without end, and returns the seconds."""
        endless = itertools.cycle(feeds)
        return lambda: self.invoke(next(endless))

    def count_claimed(self) -> tuple[int, int]:
        """How many operators were claimed, and of how many."""
        nodes = operators_among(node for report in self.reports for node in report.nodes)
        return sum(bool(node.backend) for node in nodes), len(nodes)

    def count_plans(self) -> int:
        """How many have been compiled so far."""
        return sum(report.plans_compiled for report in self.reports)

    def tensor(self, index: int) -> Array:
        """The value of a tensor of the subgraph. Raises the runtime's ValueError if it has none."""
        detail = self._interpreter._get_tensor_details(index, self.subgraph)
        if not all(detail["shape"]):  # some runtimes refuse to hand out an empty tensor
            return np.zeros(detail["shape"], detail["dtype"])
        return np.asarray(self._interpreter.get_tensor(index, self.subgraph))

    def shape_of(self, tensor: Tensor, subgraph: int) -> Shape:
        """The present one, or the stored one where the runtime numbers its subgraphs in another way."""
        with contextlib.suppress(ValueError):
            detail = self._interpreter._get_tensor_details(tensor.index, subgraph)
            if detail["name"] == tensor.name:
                return tuple(detail["shape"].tolist())
        return tensor.shape

    @property
    def _native(self) -> Any:
        """What a SignatureRunner is built on. The interpreter refuses to allocate while anything else holds it."""
        return self._interpreter._interpreter

    def _port(self, index: int, names: Mapping[str, int]) -> Port:
        detail = self._interpreter._get_tensor_details(index, self.subgraph)
        return Port(
            index,
            detail["name"],
            {tensor: alias for alias, tensor in names.items()}.get(index, detail["name"]),
            np.dtype(detail["dtype"]),
            tuple(detail["shape"].tolist()),
            tuple(detail["shape_signature"].tolist()),
            *detail["quantization"],
        )

    def _names_in(self, key: str | None) -> dict[str, dict[str, int]]:
        """What the signature calls the inputs and outputs."""
        signatures = self._interpreter._get_full_signature_list()
        if key is None:
            if [self._native.GetSubgraphIndexFromSignature(name) for name in signatures] != [0]:
                return {"inputs": {}, "outputs": {}}
            (key,) = signatures
        return signatures[key]

    @contextlib.contextmanager
    def _trying_to(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, RuntimeError, MemoryError) as error:
            cause = " ".join(str(error).split()) or "it gives no reason"
            raise RunError(f"{self._who} cannot {verb} {self.model_name}: {cause}") from error
