"""Finds the runs of layers that are faster taken a band of rows at a time, such as expand, depthwise and project.

The tensors between them are then never whole: a few rows of each stay in L2, and threads need not meet between them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from tercel.backends.cpu_acc.geometry import Axis, Geometry
from tercel.backends.cpu_acc.work import even_size, is_shared_by_rows
from tercel.base.rounding import divide_up
from tercel.base.symbols import hint, hints, larger, smaller, surely_same
from tercel.base.tuples import NamedTuple
from tercel.graph.editor import Editor
from tercel.graph.ir import Node, Tensor
from tercel.ops.operator import Trait, has_trait
from tercel.plan.target import Target

_MOST_LINKS = 8
# A chain's windows and weights take the first share, or up to the second for the sake of enough rows in a band.
_SHARES_OF_L2 = 0.35, 0.6
_ENOUGH_ROWS = 4
# In cycles for each byte, from MobileNets on a Skylake server core: to write a tensor beyond L2 and read it back,
# and to slide a row up its window and load it again.
_SPILL_CYCLES, _SLIDE_CYCLES = 0.35, 0.2
_MEETING_CYCLES = 3000  # for threads to wait for each other between two steps
_CALL_CYCLES = 400  # to begin a band of one layer


class Reach(NamedTuple):
    """Rows y to y + n of a chain's output need the rows from scale * y + low to scale * (y + n) + high of a link."""

    scale: int
    low: int
    high: int

    def through(self, window: Axis) -> Reach:
        """The same for the link's input."""
        stride = window.stride
        high = (self.high - 1) * stride - window.before + window.span
        return Reach(self.scale * stride, self.low * stride - window.before, high)

    def rows(self, band_rows: int) -> int:
        return self.scale * band_rows + self.high - self.low

    @property
    def overlap(self) -> int:
        """The rows that two neighbouring bands share."""
        return max(hint(self.high) - hint(self.low), 0)


class Chain(NamedTuple):
    links: list[Node]
    reaches: list[Reach]
    band_rows: int


def row_bytes(tensor: Tensor) -> int:
    return tensor.shape[2] * tensor.channels * tensor.item_bytes


def row_reads(node: Node, window: Axis) -> Iterator[tuple[Tensor, Axis]]:
    """Each tensor that the layer reads, with the window in which it reads that one's rows."""
    yield node.input(), window
    yield from ((stage.operand, Axis(0, 0)) for stage in node.epilogue if stage.operand is not None)


def _weight_bytes(node: Node) -> int:
    weights = node.optional(1)
    return max(weights.size_bytes, 2 * weights.size) if weights else 0


def row_cycles(node: Node, target: Target) -> float:
    """Roughly, for one row of its output."""
    weights = node.optional(1)
    return (
        hint(node.output.shape[2])
        * ((weights.size if weights else 0) + 8 * hint(node.output.channels))
        / target.multiply_adds_per_cycle
    )


def _spill_cycles(tensor: Tensor, target: Target) -> float:
    """It shares L2 with a step's other tensor and its weights, so it begins to spill well before it fills that."""
    size_bytes = hint(tensor.size_bytes)
    share = size_bytes / target.threads / target.l2_bytes
    return size_bytes * _SPILL_CYCLES * min(max(2 * (share - _SHARES_OF_L2[0]), 0), 1)


def _band_rows(fixed_bytes: int, bytes_per_row: int, l2_bytes: int) -> int:
    """Under 1 if no band fits."""
    easily, at_most = (int(l2_bytes * share - fixed_bytes) // bytes_per_row for share in _SHARES_OF_L2)
    return max(easily, min(at_most, _ENOUGH_ROWS))


def _priced(links: list[Node], reaches: list[Reach], target: Target) -> tuple[float, Chain] | None:
    """The cycles that the chain saves, or None if it does not fit the cache or would leave threads idle."""
    batch, height = hints(links[-1].output.shape[:2])
    inner = [(hint(row_bytes(link.output)), reach) for link, reach in zip(links[:-1], reaches, strict=False)]
    overlap_bytes = sum(size * reach.overlap for size, reach in inner)
    fixed_bytes, threads = overlap_bytes + sum(map(_weight_bytes, links)), target.threads
    fitting = _band_rows(fixed_bytes, sum(size * reach.scale for size, reach in inner), target.l2_bytes)
    if fitting < 1 or batch * height < 2 * threads:
        return None
    band_rows = even_size(divide_up(height, divide_up(threads, batch)), fitting)
    bands = batch * divide_up(height, band_rows)
    cost = bands * (_CALL_CYCLES * len(links) + _SLIDE_CYCLES * overlap_bytes)
    cost += max(threads - batch, 0) * seam_cycles(links, reaches, target)
    saved = sum(_spill_cycles(link.output, target) + _MEETING_CYCLES * (threads > 1) for link in links[:-1])
    return saved - cost, Chain(links, reaches, band_rows)


def seam_cycles(links: Sequence[Node], reaches: Sequence[Reach], target: Target) -> float:
    """What two neighbouring tasks both compute."""
    return sum(row_cycles(link, target) * reach.overlap for link, reach in zip(links, reaches, strict=True))


def _ending_with(
    editor: Editor, run: Sequence[Node], windows: dict[Node, Axis]
) -> Iterator[tuple[list[Node], list[Reach]]]:
    """The ever longer ends of the run whose inner tensors nothing else needs."""
    links: list[Node] = []
    reaches: list[Reach] = []
    needs = {run[-1].output: Reach(1, 0, 0)}
    clashes: set[Tensor] = set()  # read in two ways that do not move together, or in another shape
    for node in reversed(run):
        output = node.output
        if output not in needs or output in clashes:
            return
        if links and (output.within or editor.is_output(output) or not set(editor.users(output)) <= set(links)):
            return
        links, reaches = [node, *links], [needs[output], *reaches]
        if len(links) > 1:
            yield links, reaches
        for tensor, window in row_reads(node, windows[node]):
            new = needs[output].through(window)
            old = needs.get(tensor, new)
            needs[tensor] = Reach(new.scale, smaller(old.low, new.low), larger(old.high, new.high))
            if old.scale != new.scale or (not window.length and not surely_same(tensor.shape[:-1], output.shape[:-1])):
                clashes.add(tensor)


def _best_chains(editor: Editor, run: list[Node], target: Target) -> list[Chain]:
    """Cuts a run of neighbouring layers so as to save the most."""
    true_windows = {node: Geometry.of(node).y for node in run}
    windows = {node: Axis(*hints(window)) for node, window in true_windows.items()}
    savings, last_chains = [0.0], list[Chain | None]([None])  # for each number of layers from the start
    for end in range(1, len(run) + 1):
        savings.append(savings[-1])
        last_chains.append(None)
        for links, reaches in _ending_with(editor, run[max(end - _MOST_LINKS, 0) : end], windows):
            priced = _priced(links, reaches, target)
            if priced and (total := savings[end - len(links)] + priced[0]) > savings[end]:
                savings[end], last_chains[end] = total, priced[1]
    chains, end = [], len(run)
    while end:
        chain = last_chains[end]
        if chain:  # its reaches must hold for every padding that other sizes may bring
            *_, (_, reaches) = _ending_with(editor, chain.links, true_windows)
            chains.append(chain._replace(reaches=reaches))
        end -= len(chain.links) if chain else 1
    return chains


def _may_gain(node: Node, target: Target) -> bool:
    if not has_trait(node, Trait.CONVOLUTION | Trait.POOLING):
        return False
    if target.threads > 1:
        return is_shared_by_rows(node, _weight_bytes(node))
    return any(_spill_cycles(side, target) for side in (node.input(), node.output))


def form_chains(editor: Editor, can_link: Callable[[Node], bool], target: Target) -> None:
    """`can_link` says whether a layer is one step that can compute any band of rows by itself."""
    groups = itertools.groupby(editor.nodes(), lambda node: _may_gain(node, target) and can_link(node))
    for run in [list(nodes) for is_run, nodes in groups if is_run]:
        for chain in _best_chains(editor, run, target):
            inner = {link.output for link in chain.links}
            reads = {tensor: None for link in chain.links for tensor in link.reads() if tensor not in inner}
            editor.replace(chain.links, [Node("CHAIN", list(reads), chain.links[-1].outputs, plan=chain)])
