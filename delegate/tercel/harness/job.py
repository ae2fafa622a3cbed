"""A model and the way to run it: the arguments that the commands share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tercel.backends.selection import read_options
from tercel.base.errors import TercelError
from tercel.base.files import FilePath
from tercel.harness.data.feeds import bounds, given_sizes, noise, read_feed, resized
from tercel.harness.data.sizes import Shapes, Sizes, has_range, refuse_ranges
from tercel.harness.session import STOCK, Feed, Port, RunError, Session, make_delegate
from tercel.tflite.model import Model, read_model

# A rewritten model is not the user's, so it is neither drawn nor profiled, and does not repeat the warnings.
QUIET = {"serialize-to-dot": "", "enable-internal-profiling": False, "logging-severity": "error"}
_SAMPLES = 4
# Integers may be indices, sizes or divisors. The first of these ranges that stock accepts is used.
_INTEGER_RANGES = (None, (0, 1), (1, 1), (0, 0))


@dataclass(init=False)
class Job:
    """`dataclasses.replace` makes a variant, and does not read the model again."""

    model: Model
    input_file: FilePath | None
    shapes: Shapes | None
    signature: str | None
    options: Mapping[str, object]
    threads: int

    def __init__(
        self,
        model: Model | FilePath,
        input_file: FilePath | None = None,
        shapes: Shapes | None = None,
        signature: str | None = None,
        options: Mapping[str, object] | None = None,
        threads: int = 1,
    ) -> None:
        if threads < 1:
            raise TercelError(f"threads must be positive, not {threads}")
        self.model, self.input_file, self.shapes = read_model(model), input_file, shapes
        self.signature, self.options, self.threads = signature, options or {}, threads

    def stock(self, kernels: str = STOCK) -> Session:
        """A new interpreter without tercel."""
        return Session(self.model, self.threads, kernels, signature=self.signature)

    def delegated(self, overrides: Mapping[str, object] | None = None) -> Session:
        """A new interpreter with tercel. `overrides` win over the user's options."""
        delegate = make_delegate({**self.options, **(overrides or {})})
        return Session(self.model, self.threads, delegate=delegate, signature=self.signature)

    def inputs(self) -> list[Port]:
        """With the shapes that were given, which must hold no range."""
        refuse_ranges(self.shapes)
        ports, given = self._given()
        return [resized(port, bounds(given[i])[0]) if i in given else port for i, port in enumerate(ports)]

    def sizes(self) -> list[Sizes]:
        """For each input, its shape as it was given, with any ranges, or else as the model stores it."""
        ports, given = self._given()
        return [given.get(position, port.shape) for position, port in enumerate(ports)]

    def ends(self) -> list["Job"]:
        """The job with every range at its smallest size, and then at its largest. Without a range, only itself."""
        if not has_range(self.shapes):
            return [self]
        ports, given = self._given()
        ends = [{ports[position].alias: bounds(sizes)[end] for position, sizes in given.items()} for end in (0, 1)]
        return [replace(self, shapes=shapes) for shapes in ends]

    def _given(self) -> tuple[list[Port], dict[int, Sizes]]:
        ports = Session(self.model, signature=self.signature).inputs
        return ports, {} if self.shapes is None else given_sizes(ports, self.shapes)

    def feeds(self) -> list[Feed]:
        """Inputs that stock TFLite has been seen to run, in this order. There are several, so that state shows."""
        ports = self.inputs()
        if self.input_file is not None:
            target = "the model" if self.shapes is None else "the model with the given shapes"
            return self._proven([read_feed(self.input_file, ports, target)] * 2)
        failures = []
        for integers in _INTEGER_RANGES if any(port.dtype.kind in "iu" for port in ports) else (None,):
            generator = np.random.default_rng(0)
            try:
                return self._proven([[noise(port, generator, integers) for port in ports] for _ in range(_SAMPLES)])
            except RunError as error:
                failures.append(error)
            except (MemoryError, ValueError) as error:
                raise TercelError(f"cannot make inputs for {self.model.name}: {error}") from error
        if self.shapes is not None:
            raise RunError(f"{failures[0]} (with the given shapes)")
        hint = ""
        if open_port := next((port for port in ports if -1 in port.dynamic_shape), None):
            stored = f"{list(open_port.shape)} may be only a placeholder for {open_port.alias!r}"
            hint = f" ({stored}: give real sizes with --shape, or real inputs with --input)"
        elif any(port.dtype.kind != "f" for port in ports):
            hint = " (on made-up inputs: real ones may help, with --input)"
        raise RunError(f"{failures[0]}{hint}")

    def _proven(self, feeds: list[Feed]) -> list[Feed]:
        """A plug-in that the options name may run a custom operator that stock lacks."""
        try:
            Session(self.model, signature=self.signature).run_each(feeds)
        except RunError as error:
            if "unresolved custom op" not in str(error) or not read_options(self.options).loaded:
                raise
            self.delegated().run_each(feeds)
        return feeds
