"""What a lowering works with: its node, the plan, and the kernels of the chosen instruction set."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tercel.base.rounding import divide_up
from tercel.base.symbols import hint, larger, smaller
from tercel.base.tuples import NamedTuple
from tercel.graph.ir import Node
from tercel.options.tuning.choices import CHOICES, Question, Value
from tercel.options.values import Options
from tercel.plan.builder import PlanBuilder, Word
from tercel.plan.kernels import InstructionSet
from tercel.plan.memory import Ref
from tercel.plan.target import Target

# Even a short step is shared, since its input is already spread over the cores' caches.
_MIN_TASK_CYCLES = 2000
# A long one has several tasks for each thread, so that one which is held up costs little. A task that another
# thread takes over finds its data in the wrong cache, so these are longer.
_TASKS_PER_THREAD = 4
_SPARE_TASK_CYCLES = 30000
# What it costs to fetch a byte from another core, beside streaming a byte of weights.
_EXCHANGE_COST = 3


def even_size(total: int, most: int) -> int:
    """The size of the fewest equal pieces, none above `most`, that cover `total`."""
    return divide_up(total, divide_up(total, larger(most, 1)))


def sizes_near(size: int, total: int) -> list[int]:
    """Other sizes for the equal pieces of `total`, from a quarter of this one to four times it."""
    return [even_size(total, wanted) for wanted in (size // 4, size // 2, size * 3 // 2, size * 2, size * 4)]


def is_shared_by_rows(node: Node, weight_bytes: int) -> bool:
    """Whether threads had better share a layer's pixels and each read all its weights, or share its filters.

    With the first, a thread finds its input where it wrote it in the step before.
    """
    return (hint(node.input().size_bytes) + hint(node.output.size_bytes)) * _EXCHANGE_COST >= hint(weight_bytes)


class Step(NamedTuple):
    kernel: str
    args: dict[str, Word]
    remark: str
    scratch_bytes: int
    multiply_adds: int


@dataclass(eq=False, repr=False)
class CpuWork:
    """One node, and all that lowering it needs."""

    node: Node
    target: Target
    options: Options
    builder: PlanBuilder | None = None  # none for a pass that only asks what would be chosen
    # For a link of a chain, which runs the step itself, on bands of the output's own rows.
    link_steps: list[Step] | None = None

    @property
    def isa(self) -> InstructionSet:
        return self.target.isa

    @property
    def plan(self) -> PlanBuilder:
        assert self.builder is not None
        return self.builder

    @property
    def is_link(self) -> bool:
        return self.link_steps is not None

    def tasks_for(self, cycles: float) -> int:
        """Into how many tasks to cut a step that takes about this long, for the sake of the threads."""
        threads = self.target.threads
        if threads == 1:
            return 1
        whole = math.floor(cycles)
        rounds = smaller(_TASKS_PER_THREAD, whole // (threads * _SPARE_TASK_CYCLES))
        return larger(larger(1, smaller(threads, whole // _MIN_TASK_CYCLES)), threads * rounds)

    def choose(self, name: str, default: Value, alternatives: Callable[[], Iterable[Value]]) -> Value:
        """The default, unless tuning finds one of the alternatives faster. Each of them must give right results."""
        changes_bits = CHOICES[name].changes_bits
        # A chain sets the blocking of its links, but must not change their results.
        if self.options.chooser is None or (self.is_link and not changes_bits):
            return default
        threads = None if changes_bits else self.target.threads
        kernels = self.isa.name + ("+fp16" if self.options.reduce_fp32_to_fp16 else "")
        return self.options.chooser.choose(Question(self.node, kernels, threads, name), default, alternatives)

    def table(self, layout: str, rows: Iterable[dict[str, Word]]) -> Ref:
        """An array of one of the structs that the kernel table lists, for the next step."""
        struct = self.isa.kernels[layout]
        return self.plan.table([word for row in rows for word in struct.words(row)])

    def step(
        self,
        kernel: str,
        tasks: int,
        args: dict[str, Word],
        remark: str = "",
        scratch_bytes: int = 0,
        multiply_adds: int = 0,
    ) -> None:
        if self.link_steps is not None:
            return self.link_steps.append(Step(kernel, args, remark, scratch_bytes, multiply_adds))
        entry = self.isa.kernels[kernel]
        self.plan.add_step(self.node, entry.id, tasks, entry.words(args), scratch_bytes, remark, multiply_adds)
