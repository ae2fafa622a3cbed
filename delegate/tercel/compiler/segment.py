"""Nodes whose shapes follow from those of their inputs, and from sizes that are known before they run."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tercel.backends.cpu_acc import CpuAcc
from tercel.base.errors import ModelChangedError, OperandError, ShapeError, TooLargeError, explain, is_out_of_memory
from tercel.base.symbols import Recorder, Symbol, hint, hints
from tercel.base.tuples import NamedTuple
from tercel.compiler.assignment import Assignment
from tercel.compiler.last_resorts import LastResorts
from tercel.compiler.planning import compile_graph
from tercel.compiler.recompiling import Recompiling
from tercel.graph.constant import Constant
from tercel.graph.ir import Graph, Node, Tensor
from tercel.ops.forms import SIZES
from tercel.options.values import Options
from tercel.plan.plan import Plan
from tercel.plan.program import Note, Part
from tercel.plan.records import Lists, PlanRecord, Tape, flat, results_of, unflat
from tercel.plan.tape import write_tape
from tercel.plan.target import Target

# Shapes differ in the packings that they use, such as Winograd's and the direct one, but there are only a few.
_PACKINGS_KEPT = 4
# A profile, a drawing and a tuning file speak of exact shapes, and so get a plan for each of the first few.
_EXACT_PLANS = 8
_COMPILE_CYCLES = 10**6  # for each node
_STEP_BYTES = 400  # of what Python keeps beside a plan's words


class Compiled(NamedTuple):
    record: PlanRecord
    plan: Plan | None  # None if the shapes are refused


def _value_of(numbers: Sequence[int], tensor: Tensor) -> Constant:
    """The key has the bits of each element."""
    if tensor.dtype in SIZES:
        return Constant.of_symbols(np.array(numbers, object).reshape(tensor.shape), tensor.dtype)
    bits = np.array(numbers, f"i{tensor.item_bytes}")
    return Constant.of(bits.view(tensor.dtype).reshape(tensor.shape), per_shape=True)


def _numbers_of(tensor: Tensor) -> list[int]:
    return tensor.numbers if tensor.dtype in SIZES else tensor.value.view(f"i{tensor.item_bytes}").ravel().tolist()


def _has_free_size(node: Node) -> bool:
    return any(isinstance(size, Symbol) for tensor in (*node.reads(), *node.outputs) for size in tensor.shape)


class Segment:
    def __init__(
        self,
        owner: Assignment,
        nodes: Sequence[Node],
        inputs: Sequence[Tensor],
        sizes: Sequence[Tensor],
        outputs: Sequence[Tensor],
        needed: Collection[Tensor],
        stepless: Mapping[int, str],
        checks_shapes_late: bool,
    ) -> None:
        """`sizes` are the inputs whose values its plans are made for. `needed` is the shape arithmetic to fold."""
        self.owner = owner
        self._nodes = nodes
        self._inputs, self._sizes, self._outputs = inputs, sizes, outputs
        self._needed = needed
        self._checks_shapes_late = checks_shapes_late
        self._weights: dict[int, object] = {}  # the most recently used come last
        self._most_weights = 0
        self._recompiling = Recompiling(nodes)
        self.number = len(owner.program.partitions)
        self.part = Part(stepless, [node.index for node in nodes], inputs, sizes, outputs)
        owner.program.partitions.append(self.part)

    def compile(self, key: Lists, free: Collection[int], target: Target) -> Compiled:
        """`key` is as native/program/records.h says, and `free` are the positions in it that may have other values."""
        obstacle = self._why_exact()
        compiled, notes = None, self.owner.program.notes
        fault, told = "", len(notes)
        try:
            compiled = self._compile_range(key, free, target) if free and not obstacle else None
        except (ShapeError, ArithmeticError):
            pass  # the exact plan will say so, or do as TFLite does
        except Exception as error:
            if isinstance(error, ModelChangedError) or is_out_of_memory(error):
                raise
            fault = f"compiling for a range of shapes failed ({explain(error)}), so each shape is compiled"
        compiled = compiled or self._compile_exact(key, target)
        if fault and len(notes) == told:  # else it was not the range's
            notes.append(Note(fault, "ranges"))
        if warning := self._recompiling.count(obstacle):
            notes.append(Note(warning))
        return compiled

    def _why_exact(self) -> str:
        options = self.owner.options
        if other := next((node.backend for node in self._nodes if node.backend != CpuAcc.name), None):
            return f"the backend {other} makes a plan for one shape"
        if not options.allows("shape-ranges"):
            return "the optimization shape-ranges is disabled"
        # In a loop whose sizes grow, the first few shapes would only be those of its first rounds.
        is_shown = (options.enable_internal_profiling or options.serialize_to_dot) and not self.owner.is_called
        is_watched = is_shown or options.chooser
        return "it is watched" if is_watched and self._recompiling.plans < _EXACT_PLANS else ""

    def _waits_for_invoke(self, error: ShapeError) -> bool:
        """TFLite looks at values only then, and a branch or a loop's body may never run."""
        if isinstance(error, OperandError) or self.owner.subgraph.number >= 0:
            return True
        return self._checks_shapes_late and not isinstance(error, TooLargeError)

    def _compile_exact(self, key: Lists, target: Target) -> Compiled:
        resorts = LastResorts(self.owner, self._nodes)
        while True:
            try:
                compiled = self._compile(key, self.owner.options, target, resorts.moved)
            except ShapeError as error:
                if not self._waits_for_invoke(error):
                    raise
                return Compiled(PlanRecord(target.threads, key, str(error), size_bytes=_STEP_BYTES), None)
            except Exception as error:
                if not resorts.recover(error):
                    raise
            else:
                resorts.finish()
                return compiled

    def _compile_range(self, key: Lists, free: Collection[int], target: Target) -> Compiled:
        numbers, position = flat(key), len(flat(key[: len(self._inputs)]))
        may_vary = set(free)
        for tensor, shape, values in zip(self._sizes, *[iter(key[len(self._inputs) :])] * 2, strict=True):
            start, position = position, position + 2 + len(shape) + len(values)
            may_vary -= set(range(start, position if tensor.dtype not in SIZES else position - len(values)))
        recorder = Recorder(len(numbers))
        symbols = [Symbol(recorder, at, each) if at in may_vary else each for at, each in enumerate(numbers)]
        options = dataclasses.replace(self.owner.options, chooser=None)
        try:
            return self._compile(unflat(symbols), options, target, {}, recorder)
        finally:
            self._recompiling.note_pins(recorder.pins)
            recorder.close()

    def _copy_graph(self, key: Sequence[Sequence[int]], moved: Mapping[Node, str]) -> Graph:
        """One that the compiler may change."""
        originals = (*self._outputs, *(each for node in self._nodes for each in (*node.reads(), *node.outputs)))
        copies = {tensor: copy.copy(tensor) for tensor in dict.fromkeys(originals)}
        for original, tensor in copies.items():
            tensor.follows_from_shapes = original in self._needed
        parts = iter(key)
        for tensor in map(copies.__getitem__, self._inputs):
            tensor.shape = tuple(next(parts))
        for tensor in map(copies.__getitem__, self._sizes):
            tensor.shape = tuple(next(parts))
            tensor.constant = _value_of(next(parts), tensor)
        nodes = [
            Node(
                node.op,
                [tensor and copies[tensor] for tensor in node.inputs],
                [copies[tensor] for tensor in node.outputs],
                dict(node.attrs),
                node.version,
                list(node.sources),
                moved.get(node, node.backend),
            )
            for node in self._nodes
        ]
        return Graph(nodes, [copies[tensor] for tensor in self._inputs], [copies[tensor] for tensor in self._outputs])

    def _compile(
        self, key: Lists, options: Options, target: Target, moved: Mapping[Node, str], recorder: Recorder | None = None
    ) -> Compiled:
        graph = self._copy_graph(key, moved)
        outputs = list(graph.outputs)
        plan, words, run_cycles = compile_graph(graph, options, target, self.owner.slabs)
        shapes = [tensor.shape for tensor in outputs]
        if any(length >= 2**31 for shape in shapes for length in shape):
            raise TooLargeError(f"an output is too large for TFLite: the shapes are {plan.output_shapes}")
        values = [_numbers_of(tensor) if tensor.follows_from_shapes else [] for tensor in outputs]
        tape = write_tape(recorder, flat(key), words, results_of(shapes, values, run_cycles)) if recorder else Tape()
        plan.varying_nodes = set(filter(_has_free_size, plan.step_nodes))
        for node in [*plan.graph.nodes, *plan.step_nodes] if recorder and plan.graph else ():
            for tensor in (*node.reads(), *node.outputs):
                tensor.shape = hints(tensor.shape)
        self._hold_weights(plan)
        self.part.plan = plan
        self.owner.program.notes.extend(map(Note, plan.warnings))
        # What cannot be written is the model's own memory.
        own_bytes = sum(each.memory.size for each in plan.own_constants if each.memory.flags.writeable)
        record = PlanRecord(
            target.threads,
            list(map(hints, key)),
            words=plan.words.tolist(),
            table_refs=plan.table_refs,
            output_shapes=plan.output_shapes,
            output_values=list(map(hints, values)),
            run_cycles=hint(run_cycles),
            compile_cycles=_COMPILE_CYCLES * (1 + len(self._nodes)),
            size_bytes=16 * len(words) + 8 * sum(map(len, tape)) + _STEP_BYTES * (1 + len(plan.steps)) + own_bytes,
            tape=tape,
        )
        return Compiled(record, plan)

    def _hold_weights(self, plan: Plan) -> None:
        """The plugin drops old plans, but a later shape may need their packed weights again."""
        for weight in plan.weights:
            self._weights.pop(id(weight), None)
            self._weights[id(weight)] = weight
        self._most_weights = max(self._most_weights, _PACKINGS_KEPT * len(plan.weights))
        while len(self._weights) > self._most_weights:
            del self._weights[next(iter(self._weights))]
