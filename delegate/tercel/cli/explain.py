"""`tercel explain`."""

import argparse
import itertools
import os

from tercel.cli.output import counted, plain, print_json, say, show, table
from tercel.cli.process import note_activity
from tercel.tools.explain import OperatorExplanation, SubgraphExplanation, explain


def run(arguments: argparse.Namespace) -> int:
    os.environ.setdefault("TERCEL_LOGGING_SEVERITY", "error")  # the table says all that the fallback warning would
    note_activity(f"running {arguments.model}")
    result = explain(
        arguments.model,
        input_file=arguments.input,
        shapes=arguments.shape,
        signature=arguments.signature,
        options=dict(arguments.option),
    )
    if arguments.json:
        print_json(result)
        return 0
    for number, subgraph in enumerate(result.subgraphs):
        if len(result.subgraphs) > 1:
            say(f"Subgraph {number}", "bold")
        _show_subgraph(subgraph)
    partitions = counted(sum(len(subgraph.partitions) for subgraph in result.subgraphs), "partition")
    say(f"{result.model}: {result.claimed} of {counted(result.operators, 'operator')} claimed, in {partitions}", "bold")
    return 0


def _show_subgraph(subgraph: SubgraphExplanation) -> None:
    operators = table(">#", "operator", "output", "backend", "kernel, fusion or reason")
    for column in operators.columns[:-1]:
        column.no_wrap, column.max_width = True, 28
    for operator in subgraph.operators:
        shape = "x".join(map(str, operator.output_shapes[0])) if operator.output_shapes else ""
        cells = (operator.index, operator.op, shape, operator.backend or "TFLite", _how(operator))
        operators.add_row(*map(plain, cells), style="" if operator.backend else "yellow")
    show(operators)
    say()
    if subgraph.partitions:
        partitions = table(">partition", "operators", ">steps", ">arena KiB")
        for number, partition in enumerate(subgraph.partitions):
            sizes = (
                ("-", "-") if partition.arena_bytes is None else (partition.steps, -(-partition.arena_bytes // 1024))
            )
            partitions.add_row(*map(plain, (number, _ranges(partition.operators), *sizes)))
        show(partitions)
        say()


def _how(operator: OperatorExplanation) -> str:
    if not operator.steps:
        return operator.reason
    kernels = dict.fromkeys(f"{step.kernel} {step.remark}".strip() for step in operator.steps)
    return "; ".join([*kernels, *([f"fused with {_ranges(operator.fused_with)}"] if operator.fused_with else [])])


def _ranges(indices: list[int]) -> str:
    """Such as "0-4, 7"."""
    groups = itertools.groupby(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0])
    runs = ([index for _, index in group] for _, group in groups)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
