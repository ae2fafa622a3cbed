"""Compiles a model ahead of time, into a file for the option cached-network-filepath."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tercel.backends.selection import read_options
from tercel.base.errors import TercelError
from tercel.base.files import FilePath
from tercel.commands.compile.board import compiling_for
from tercel.commands.compile.coverage import Coverage, cover
from tercel.commands.compile.targets import name_of_target
from tercel.graph.ir import Shape
from tercel.harness.data.sizes import Shapes, has_range, is_shape
from tercel.harness.job import Job
from tercel.harness.runtime import OnRuntime
from tercel.harness.session import Session
from tercel.host.saving.saver import Saver, check_destination, hold_back
from tercel.options.table import MAX_THREADS, name_of_option
from tercel.plan.file import FORMAT_VERSION, MAX_PLANS, REQUIRED, Index, read_outdated
from tercel.tflite.model import Model

_OWN_OPTIONS = ("cached-network-filepath", "save-cached-network")


@dataclass(frozen=True)
class Compilation(OnRuntime):
    model: str
    file: str
    size_bytes: int
    format_version: int
    instruction_set: str
    threads: int
    shapes: list[list[Shape]]  # for each set of inputs that was compiled for: the shape of each
    operators: int  # of all subgraphs
    claimed: int
    partitions: int
    plans: int
    needs_python: str | None = None  # always None, since a C or C++ program can use any file
    ranges: Sequence[Coverage] = ()  # for each set of shapes that was given with a range
    target: str | None = None  # None for this machine


def _sets_of(shapes: Shapes | None, inputs: int) -> Sequence[Shapes | None]:
    """A shape for each input in order may be followed by another for each, and so on."""
    if shapes is None or isinstance(shapes, Mapping) or not inputs or len(shapes) % inputs:
        return [shapes]
    lists = [shape for shape in shapes if is_shape(shape)]
    if len(lists) < max(len(shapes), 1):
        return [shapes]
    return [lists[first : first + inputs] for first in range(0, len(lists), inputs)]  # type: ignore[misc]


def _options_of(old: Index, given: Mapping[str, object]) -> dict[str, object]:
    """The program that uses the file will go on giving these."""
    names = set(map(name_of_option, given))
    kept = [option for option in old.options if option.kind == REQUIRED and option.name not in names]
    if any(option.name == "tuning-file" for option in kept):
        raise TercelError("the old plan was saved with a tuning file: give the option tuning-file, or an empty one")
    return {option.name: spelling.text for option in kept for spelling in option.spellings[:1]}


def _threads_of(old: Index | None) -> int:
    plans = [plan for subgraph in (old.subgraphs if old else ()) for each in subgraph.partitions for plan in each.plans]
    return min(max(plans[-1].threads, 1), MAX_THREADS) if plans else 1


def _saved_shapes(saver: Saver, session: Session) -> list[tuple[Shape, ...]]:
    """Of the inputs, where the plans know them."""
    subgraph = saver.subgraphs.get(session.subgraph)
    plans = [plan for each in (subgraph.partitions if subgraph else ()) for plan in each.plans if plan.subgraph_shapes]
    known = [dict(zip(subgraph.inputs, plan.subgraph_shapes, strict=True)) for plan in plans if subgraph]
    return [tuple(tuple(shapes.get(port.index, port.shape)) for port in session.inputs) for shapes in known]


def compile(
    model: Model | FilePath,
    output_file: FilePath,
    *,
    threads: int | None = None,
    input_file: FilePath | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    options: Mapping[str, object] | None = None,
    from_file: FilePath | None = None,
    target: str | None = None,
) -> Compilation:
    """Writes `output_file`. The model runs on a few inputs of each set of shapes, since data may decide some sizes.

    A size may be a range, such as "8..256". The result's `ranges` says how much of each the file covers.
    The new file also gets the shapes, thread counts and options of `from_file`, a saved plan of any release so far.
    `target` names another machine to compile for, such as "cortex-a76".
    """
    target = None if target is None else name_of_target(target)
    old = None if from_file is None else read_outdated(os.fspath(from_file))[0]
    adds_shapes = old is None or not (threads is None and shapes is None and input_file is None)
    job = Job(model, input_file, shapes, signature, options, _threads_of(old) if threads is None else threads)
    name, path = job.model.name, os.path.expanduser(output_file)
    check_destination(path, name, None if input_file is None else os.fspath(input_file))
    if path != path.strip():
        raise TercelError(f"cannot write {path!r}: the value of an option cannot begin or end with a space")
    if not path.isprintable():
        raise TercelError(f"cannot write {path!r}: the value of an option must be text")
    for key in job.options:
        if name_of_option(key) in _OWN_OPTIONS:
            raise TercelError(f"compile sets the option {name_of_option(key)} itself")
    sets = _sets_of(shapes, len(job.stock().inputs))
    if len(sets) > MAX_PLANS:
        raise TercelError(f"a saved plan holds at most {MAX_PLANS} sets of shapes")
    plain = [each for each in sets if adds_shapes and not has_range(each)]
    feeds = [feed for each in plain for feed in replace(job, shapes=each).feeds()]
    ranged = [replace(job, shapes=each) for each in sets if has_range(each)]

    inherited = _options_of(old, job.options) if old else {}
    if target and read_options({**inherited, **job.options}).isa != "auto":
        raise TercelError("a target decides the instruction set, so the option isa must be auto")
    with hold_back() as savers, compiling_for(target):
        session = job.delegated({**inherited, "cached-network-filepath": path, "save-cached-network": True})
    if len(savers) != 1:
        raise TercelError(f"the delegate could not examine {name}, so there is nothing to save")
    saver = savers[0]
    saver.outdated = old or saver.outdated
    if not saver.carry_over() and old:
        raise TercelError(f"{os.fspath(from_file or '')} was saved for another model than {name}")
    if saver.lost and not adds_shapes:
        raise TercelError(f"{saver.describe_lost()}: give the shapes with --shape")
    session.run_each(feeds)
    ran = [*_saved_shapes(saver, session), *(tuple(value.shape for value in feed) for feed in feeds)]
    ranges = [cover(each, session, saver) for each in ranged]
    saver.write()

    claimed, operators = session.count_claimed()
    subgraphs = [subgraph for subgraph in saver.subgraphs.values() if not subgraph.is_taken]
    partitions = [partition for subgraph in subgraphs for partition in subgraph.partitions]
    return Compilation(
        model=name,
        file=path,
        size_bytes=os.path.getsize(path),
        format_version=FORMAT_VERSION,
        instruction_set=saver.isa.name,
        threads=saver.options.number_of_threads or job.threads,
        shapes=[list(each) for each in dict.fromkeys(ran)],
        operators=operators,
        claimed=claimed,
        partitions=len(partitions),
        plans=sum(len(partition.plans) for partition in partitions),
        ranges=ranges,
        target=target,
    )
