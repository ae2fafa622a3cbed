"""The result of profiling. Times are in milliseconds, and names are text from the model."""

from __future__ import annotations

from dataclasses import dataclass, field

from tercel.graph.ir import Shape

TFLITE = "TFLite"  # the backend of the rows that tercel does not run


@dataclass(frozen=True)
class Row:
    """A step of a plan, an operator or a partition of TFLite's, or the time between them."""

    subgraph: int
    partition: int | None  # with `segment` and `step`, the place in a plan; None for TFLite's rows
    step: int | None
    operators: tuple[int, ...]  # their indices in the subgraph
    op: str  # such as "CONV_2D+ADD"
    name: str  # of the output tensor
    backend: str
    precision: str
    layout: str
    kernel: str
    remark: str
    input_shapes: tuple[Shape, ...]
    filter_shape: Shape | None
    output_shapes: tuple[Shape, ...]
    calls: int  # in all timed runs
    mean_ms: float  # these four are of one call
    min_ms: float
    max_ms: float
    last_ms: float
    ms_per_run: float
    share: float  # of a run, from 0 to 1
    giga_operations: float | None  # of one call, a multiply-add being two. None where it is not known.
    giga_operations_per_second: float | None
    peak_share: float | None
    bytes_moved: int | None  # inputs, weights and outputs, each counted once
    estimates: dict[str, float] = field(default_factory=dict)  # its backend's own, for the last call; not measured
    segment: int | None = None  # counted through the subgraph: loops and sizes from data cut a partition into several
    sizes_vary: bool = False  # its plan serves a range of shapes, of which the row has one, so no work is counted


@dataclass(frozen=True)
class Group:
    """The rows of one operator and kernel."""

    op: str
    backend: str
    kernel: str
    calls_per_run: float
    ms_per_run: float
    share: float
    giga_operations_per_second: float | None


@dataclass(frozen=True)
class Phase:
    """A part of creating the plans."""

    name: str
    calls: int
    total_ms: float


@dataclass(frozen=True)
class Event:
    """One call of a row. Those of a loop's body lie within that of the loop."""

    row: int  # its position in `Profile.rows`
    start_ms: float  # from the start of the invoke
    duration_ms: float


@dataclass(frozen=True)
class Peak:
    """What this machine was measured to reach with the profile's threads."""

    giga_operations_per_second: dict[str, float]  # by precision, such as "float32" and "int8"
    gigabytes_per_second: float


@dataclass(frozen=True)
class Profile:
    model: str
    threads: int
    runs: int
    warm_up_runs: int
    invoke_ms: float  # the mean
    rows: list[Row]  # in the order in which they run
    summary: list[Group]  # the costliest first
    creation: list[Phase]
    arena_bytes: int
    weight_bytes: int
    peak: Peak
    timeline: list[Event]  # of one typical run
    estimates: dict[str, dict[str, float]] = field(default_factory=dict)  # the rows' totals for a run, by backend
    runtime: str = ""  # its name and version, where a command has run the model
    stock_ms: float | None = None  # the mean without tercel, where a command has measured it
