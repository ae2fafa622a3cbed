"""Collects steps and writes them as the words that native/runtime/plan.h describes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from tercel.base.symbols import double_bits, hint, hints, larger, single_bits, surely_equal
from tercel.base.tuples import NamedTuple
from tercel.graph.constant import Array, Constant, array_at
from tercel.graph.ir import Graph, Node, Tensor
from tercel.ops.operator import multiply_adds_of
from tercel.plan.memory import (
    ARENA_SLOT,
    BAND_SLOTS,
    FIRST_BAND_SLOT,
    FIRST_INPUT_SLOT,
    NULL,
    TABLE_SLOT,
    Buffer,
    Ref,
    place_in_arena,
)
from tercel.plan.plan import Plan, StepRecord
from tercel.plan.slabs import Slabs
from tercel.plan.weights import PackedWeights, WeightStore

PLAN_VERSION = 1
HEADER_WORDS, WEIGHT_COUNT_WORD = 10, 5
Word = int | Ref
_Result = TypeVar("_Result")
# For a rough estimate of a plan's time.
_RUN_CYCLES, _MULTIPLY_ADDS_PER_CYCLE = 100, 24
_MOST_TABLE_BYTES = 32 << 10  # each word of a table is a Python object on the way


class KernelId(NamedTuple):
    isa: int
    number: int
    name: str


_CALLBACK = KernelId(-1, 0, "numpy")
_COPY = KernelId(-1, 1, "copy")
OPENCL = KernelId(-1, 2, "opencl")


def _contents(slots_address: int, ref: Ref, tensor: Tensor, writable: bool = False) -> Array:
    base = ctypes.cast(slots_address, ctypes.POINTER(ctypes.c_size_t))[ref.buffer.slot]
    return array_at(base + ref.buffer.offset + ref.offset, tensor.shape, tensor.array_dtype, writable=writable)


class PlanBuilder:
    """A buffer lives from the first step that refers to it until the last."""

    def __init__(self, graph: Graph, slabs: Slabs | None = None) -> None:
        self.graph = graph
        self.subgraph = slabs or Slabs()  # the same object for the plans of a subgraph, which never run at once
        self.warnings: list[str] = []  # for the user
        # These three may hold symbols. `finish` sets the last two.
        self.run_cycles = _RUN_CYCLES
        self.words: list[int] = []
        self.arena_bytes = 0
        self._kept: list[object] = []
        self._refs = {
            tensor: Ref(Buffer(0, FIRST_INPUT_SLOT + position))  # SHAPE may read a type that has no size
            for position, tensor in enumerate(graph.inputs)
        }
        self._first_weight_slot = FIRST_INPUT_SLOT + len(graph.inputs) + len(graph.outputs)
        self._store = WeightStore(self.subgraph)
        self._weights: dict[str, tuple[PackedWeights, Ref]] = {}
        self._own_keys: set[str] = set()
        self._buffers: list[Buffer] = []
        self._step_words: list[Word] = []
        self._table_words: list[Word] = []
        self._tables = Buffer(0, TABLE_SLOT)
        self._records: list[StepRecord] = []
        self._step_nodes: list[Node] = []
        self._callbacks: list[Callable[[int], None]] = []
        self._removed: dict[int, str] = {}
        self._scratch_bytes = 0
        self._relocated: dict[Buffer, Ref] = {}
        self._overwriting_steps: dict[Buffer, int] = {}  # for those that move only if no later step needs them
        self._shared: dict[Hashable, Any] = {}

    def ref(self, tensor: Tensor | None) -> Ref:
        """Where the tensor starts."""
        if tensor is None:
            return NULL
        if tensor not in self._refs:
            if (source := self.graph.tables.get(tensor, tensor)).has_symbols:
                self._refs[tensor] = self.numbers(source.numbers, tensor.dtype)
            elif tensor.constant is not None:
                self._refs[tensor] = self.weights(tensor.constant)
            elif tensor.within is not None:
                whole, first_channel = tensor.within
                self._refs[tensor] = self.ref(whole).shifted(first_channel * tensor.item_bytes)
            else:
                self._refs[tensor] = self.temporary(tensor.size_bytes)
        return self._refs[tensor]

    def keep_in_band(self, tensor: Tensor, number: int) -> None:
        """Gives the tensor no memory: the step that computes and reads it points this band's slot at its rows."""
        assert number < BAND_SLOTS
        self._refs[tensor] = Ref(Buffer(0, FIRST_BAND_SLOT + number))

    def temporary(self, size_bytes: int) -> Ref:
        self._buffers.append(Buffer(size_bytes))
        return Ref(self._buffers[-1])

    def weights(self, constant: Constant) -> Ref:
        if constant.key not in self._weights:
            self._add_weights(constant.key, self._store.pack(constant), is_own=constant.per_shape)
        return self._weights[constant.key][1]

    def uncopied(self, tensor: Tensor) -> Ref:
        """Like `ref`, but a constant is read where the model has it, at whatever alignment."""
        constant = tensor.constant
        if constant is None or not constant.in_model:
            return self.ref(tensor)
        (origin,) = constant.origins
        key = f"uncopied {origin.address} {origin.size_bytes}"
        if key not in self._weights:
            memory = array_at(origin.address, (origin.size_bytes,), "uint8")
            self._add_weights(key, PackedWeights(memory, origin.address), is_own=True)
        return self._weights[key][1]

    def table(self, words: Sequence[Word]) -> Ref:
        """Words for the next step to point at."""
        self._keep_alive(words)
        start = Ref(self._tables, 8 * len(self._table_words))
        self._table_words += words
        return start

    def array(self, values: Array) -> Ref:
        """An array that belongs to this plan alone."""
        assert not values.dtype.hasobject, "symbols go into `numbers`"
        if values.nbytes > _MOST_TABLE_BYTES:
            return self.weights(Constant.of(values, per_shape=True))
        content = values.tobytes()
        return self.table(np.frombuffer(content + bytes(-len(content) % 8), np.int64).tolist())

    def numbers(self, values: Sequence[Any], dtype: str) -> Ref:
        """Like `array`, for values of 4 or 8 bytes that may be symbols."""
        if dtype in ("float64", "int64"):
            return self.table(list(map(double_bits, values)) if dtype == "float64" else values)
        halves = [*(map(single_bits, values) if dtype == "float32" else values), 0]
        return self.table([low % 2**32 + high * 2**32 for low, high in zip(halves[::2], halves[1::2], strict=False)])

    def add_view(self, node: Node, source: Tensor, offset_bytes: int = 0, output: Tensor | None = None) -> None:
        """Makes an output of the node another name for some of the source's bytes."""
        self._refs[output or node.output] = self.ref(source).shifted(offset_bytes)
        self.skip(node, "a view, with no copy")

    def relocate(self, tensor: Tensor, target: Ref) -> bool:
        """Has all steps, earlier ones too, keep the tensor in part of a newer buffer. False if it cannot move."""
        can_move = self._has_own_buffer(tensor) and target.buffer.slot == ARENA_SLOT
        if can_move:
            self._relocated[self.ref(tensor).buffer] = target
        return can_move

    def overwrite_if_spent(self, source: Tensor, output: Tensor, also_read: Sequence[Tensor]) -> None:
        """Has the next step find its source in its output, unless that or a later step needs it otherwise."""
        homes = [self._home(self.ref(tensor).buffer) for tensor in also_read]
        if (buffer := self.ref(source).buffer) not in homes and self.relocate(source, self.ref(output)):
            self._overwriting_steps[buffer] = len(self._records)

    def once(self, key: Hashable, add_steps: Callable[[], _Result]) -> _Result:
        """For steps whose result several nodes need. The first that asks has them as its own."""
        if key not in self._shared:
            self._shared[key] = add_steps()
        result: _Result = self._shared[key]
        return result

    def keep(self, *objects: object) -> None:
        """Has them live as long as the plan, whose steps point at them."""
        self._kept += objects

    def skip(self, node: Node, why: str) -> None:
        self._removed.update(dict.fromkeys(node.sources, why))

    def add_step(
        self,
        node: Node,
        kernel: KernelId,
        tasks: int,
        args: Sequence[Word],
        scratch_bytes: int = 0,
        remark: str = "",
        multiply_adds: int = 0,
        estimates: dict[str, float] | None = None,
    ) -> None:
        self._keep_alive(args)
        self._step_words += (kernel.isa, kernel.number, tasks, len(args), *args)
        self._scratch_bytes = larger(self._scratch_bytes, scratch_bytes)
        sources = tuple(sorted(node.sources))
        self._records.append(StepRecord(node.backend, kernel.name, remark, sources, hint(multiply_adds), estimates))
        self._step_nodes.append(node)
        values = node.output.size if node.outputs else 0
        self.run_cycles += (multiply_adds + 4 * values) // _MULTIPLY_ADDS_PER_CYCLE + _RUN_CYCLES

    def add_callback(
        self,
        node: Node,
        function: Callable[[list[Array | None]], list[Array]],
        kernel: str = _CALLBACK.name,
        remark: str = "",
        estimates: dict[str, float] | None = None,
    ) -> None:
        """Adds a step that computes the node's outputs from its inputs in Python. It may write into variable ones."""
        inputs = [(self.ref(tensor), tensor) for tensor in node.inputs]
        outputs = [(self.ref(tensor), tensor) for tensor in node.outputs]

        def callback(slots: int) -> None:
            results = function([_contents(slots, ref, t, t.is_variable) if t else None for ref, t in inputs])
            for (ref, tensor), result in zip(outputs, results, strict=True):
                _contents(slots, ref, tensor, writable=True)[...] = result

        self._keep_alive([ref for ref, _ in inputs + outputs])
        named = _CALLBACK._replace(name=kernel)
        self.add_step(node, named, 1, [len(self._callbacks)], 0, remark, multiply_adds_of(node), estimates)
        self._callbacks.append(callback)

    def finish(self, removed: dict[int, str], threads: int, cores: Sequence[int]) -> Plan:
        graph = self.graph
        for position, tensor in enumerate(graph.outputs):
            self._bind_output(tensor, FIRST_INPUT_SLOT + len(graph.inputs) + position)
        arena_bytes = self.arena_bytes = self._place_buffers()
        weights = [packed for packed, _ in self._weights.values()]
        words: list[Word] = [PLAN_VERSION, arena_bytes, self._scratch_bytes, len(graph.inputs), len(graph.outputs)]
        words += [len(weights), len(self._records), len(self._table_words), threads, len(cores)]
        words += [*(packed.address for packed in weights), *self._step_words, *cores, *self._table_words]
        in_steps = {source for record in self._records for source in record.sources}
        self.words = [word.word() if isinstance(word, Ref) else word for word in words]
        return Plan(
            words=np.array(hints(self.words), np.int64),
            output_shapes=[hints(tensor.shape) for tensor in graph.outputs],
            steps=self._records,
            removed={source: why for source, why in (removed | self._removed).items() if source not in in_steps},
            weights=[packed for key, (packed, _) in self._weights.items() if key not in self._own_keys],
            own_constants=[self._weights[key][0] for key in self._own_keys],
            callbacks=self._callbacks,
            arena_bytes=hint(arena_bytes),
            threads=threads,
            table_refs=[position for position, word in enumerate(self._table_words) if type(word) is Ref],
            creation={"packing": (self._store.packed_count, self._store.packing_seconds)},
            kept=self._kept,
            warnings=self.warnings,
            graph=graph,
            step_nodes=self._step_nodes,
        )

    def _has_own_buffer(self, tensor: Tensor) -> bool:
        buffer = self.ref(tensor).buffer
        is_movable = buffer.slot == ARENA_SLOT and buffer not in self._relocated
        return is_movable and surely_equal(buffer.size_bytes, tensor.size_bytes)

    def _home(self, buffer: Buffer) -> Buffer:
        return self._home(self._relocated[buffer].buffer) if buffer in self._relocated else buffer

    def _place_buffers(self) -> int:
        for part, (whole, _) in list(self._relocated.items()):
            if part.last_step > self._overwriting_steps.get(part, part.last_step):
                del self._relocated[part]
            elif part.first_step >= 0:
                whole.first_step = part.first_step if whole.first_step < 0 else min(whole.first_step, part.first_step)
                whole.last_step = max(whole.last_step, part.last_step)
        used = (b for b in self._buffers if b.slot == ARENA_SLOT and b.first_step >= 0 and b not in self._relocated)
        arena_bytes = place_in_arena(used)
        for part, (whole, offset) in reversed(self._relocated.items()):
            part.slot, part.offset = whole.slot, whole.offset + offset
        return arena_bytes

    def _add_weights(self, key: str, packed: PackedWeights, is_own: bool) -> None:
        self._weights[key] = packed, Ref(Buffer(packed.memory.size, self._first_weight_slot + len(self._weights)))
        if is_own:
            self._own_keys.add(key)

    def _keep_alive(self, words: Sequence[Word]) -> None:
        step = len(self._records)
        for word in words:
            if type(word) is Ref and word.buffer.slot == ARENA_SLOT:
                word.buffer.last_step = step
                if word.buffer.first_step < 0:
                    word.buffer.first_step = step

    def _bind_output(self, tensor: Tensor, slot: int) -> None:
        """Has the producer write straight into TFLite's buffer where it can, and copies otherwise."""
        if surely_equal(tensor.size, 0):
            return
        ref = self.ref(tensor)
        if self._has_own_buffer(tensor):
            ref.buffer.slot = slot
        else:
            target = Ref(Buffer(tensor.size_bytes, slot))
            node = Node("COPY", [tensor], [tensor])
            self.add_step(node, _COPY, 1, [ref, target, tensor.size_bytes], remark="to an output")
