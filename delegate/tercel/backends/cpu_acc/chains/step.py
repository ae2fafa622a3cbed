"""Lowers a chain of layers to native/runtime/chain.cc."""

from __future__ import annotations

from tercel.backends.cpu_acc.chains.formation import Chain, row_bytes, row_cycles, row_reads, seam_cycles
from tercel.backends.cpu_acc.geometry import Geometry
from tercel.backends.cpu_acc.layers.convolution import is_one_banded_step, lower_convolution, lower_depthwise
from tercel.backends.cpu_acc.layers.pooling import lower_pooling
from tercel.backends.cpu_acc.work import CpuWork, Step, even_size, sizes_near
from tercel.base.rounding import divide_up, round_up
from tercel.base.symbols import hint, smaller
from tercel.graph.ir import Node
from tercel.ops.arithmetic import arithmetic_of
from tercel.ops.operator import Trait, has_trait
from tercel.plan.builder import Word
from tercel.plan.memory import ALIGNMENT

_MOST_REPEATED_WORK = 0.03  # for the sake of more tasks than threads


_LINKS = {
    "AVERAGE_POOL_2D": lower_pooling,
    "CONV_2D": lower_convolution,
    "DEPTHWISE_CONV_2D": lower_depthwise,
    "MAX_POOL_2D": lower_pooling,
}


def can_link(work: CpuWork) -> bool:
    node = work.node
    if any(length < 2 for length in node.output.shape[1:3]) or not node.input().size:
        return False
    return has_trait(node, Trait.POOLING) or (arithmetic_of(node) != "dynamic" and is_one_banded_step(work))


def lower_link(work: CpuWork, link: Node) -> Step:
    """For one thread, since the chain's own tasks are what the threads share."""
    steps: list[Step] = []
    _LINKS[link.op](CpuWork(link, work.target._replace(threads=1), work.options, work.plan, steps))
    (step,) = steps
    return step


def _link_row(work: CpuWork, link: Node, step: Step) -> dict[str, Word]:
    kernel = work.isa.kernels[step.kernel]
    words, names = kernel.words(step.args), list(kernel.blank)
    assert len(words) <= work.isa.kernels["chain"].tile_columns
    return {
        "args": work.plan.table(words),
        "isa": kernel.id.isa,
        "kernel": kernel.id.number,
        "arg_words": len(words),
        "first_row_word": names.index("first_row"),
        "band_rows_word": names.index("band_rows"),
        "most_rows": step.args["band_rows"],
        "bands": step.args["bands"],
        "height": link.output.shape[1],
        "row_bytes": row_bytes(link.output),
    }


def _read_rows(links: list[Node]) -> list[dict[str, Word]]:
    numbers = {link.output: number for number, link in enumerate(links)}
    return [
        {"reader": reader, "source": numbers[tensor], "stride": y.stride, "padding": y.before, "span": y.span}
        for reader in reversed(range(len(links)))
        for tensor, y in row_reads(links[reader], Geometry.of(links[reader]).y)
        if tensor in numbers
    ]


def _task_rows(work: CpuWork, chain: Chain) -> int:
    """A task for each thread, and more where the seams between them cost little."""
    batch, height = work.node.output.shape[:2]
    threads = work.target.threads
    cycles = hint(batch) * sum(row_cycles(link, work.target) * hint(link.output.shape[1]) for link in chain.links)
    affordable = int(cycles * _MOST_REPEATED_WORK / max(seam_cycles(chain.links, chain.reaches, work.target), 1))
    tasks = max(min(work.tasks_for(cycles), affordable) // threads, 1) * threads
    return divide_up(height, divide_up(tasks, batch))


def lower_chain(work: CpuWork) -> None:
    chain: Chain = work.node.plan
    links = chain.links
    task_rows = _task_rows(work, chain)
    band_rows = even_size(task_rows, chain.band_rows)
    band_rows = work.choose("band-rows", band_rows, lambda: sizes_near(band_rows, task_rows))
    for number, link in enumerate(links[:-1]):
        work.plan.keep_in_band(link.output, number)
    steps = [lower_link(work, link) for link in links]
    rows = [_link_row(work, link, step) for link, step in zip(links, steps, strict=True)]
    scratch_bytes = max(step.scratch_bytes for step in steps)
    for row, link, reach in zip(rows[:-1], links, chain.reaches, strict=False):
        capacity, scratch_bytes = (
            smaller(reach.rows(band_rows), link.output.shape[1]),
            round_up(scratch_bytes, ALIGNMENT),
        )
        row |= {"capacity": capacity, "scratch_offset": scratch_bytes}
        scratch_bytes += capacity * row_bytes(link.output)

    batch, height = work.node.output.shape[:2]
    reads, image_tasks = _read_rows(links), divide_up(height, task_rows)
    args: dict[str, Word] = {
        "links": work.table("chain_link", rows),
        "reads": work.table("chain_read", reads),
        "link_count": len(links),
        "read_count": len(reads),
        "task_rows": task_rows,
        "image_tasks": image_tasks,
        "band_rows": band_rows,
    }
    layers = ", ".join(f"{step.kernel.split('_')[0]} {step.remark}" for step in steps)
    multiply_adds = sum(step.multiply_adds for step in steps)
    work.step("chain", batch * image_tasks, args, f"{hint(band_rows)} rows of {layers}", scratch_bytes, multiply_adds)
