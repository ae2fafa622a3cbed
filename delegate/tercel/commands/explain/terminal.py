"""What `tercel explain` prints."""

import argparse
import math
from collections import Counter, defaultdict

from tercel.base.text import counted, ranges
from tercel.commands.explain.draw import draw
from tercel.commands.explain.fallbacks import Fallback
from tercel.commands.explain.function import Explanation, OperatorExplanation, SubgraphExplanation, explain
from tercel.console.destinations import STANDARD_OUTPUT, check_destinations, deliver
from tercel.console.flags import job_keywords
from tercel.console.output import (
    BRIEF_ROWS,
    hide_fallback_warning,
    is_brief,
    plain,
    print_json,
    say,
    say_more,
    show,
    table,
)
from tercel.console.status import note_activity
from tercel.harness.runtime import runtime_line


def run(arguments: argparse.Namespace) -> int:
    hide_fallback_warning()
    note_activity(f"running {arguments.model}")
    check_destinations(arguments, "dot")
    if arguments.dot is not None:
        deliver(arguments.dot, draw(arguments.model, **job_keywords(arguments)))
    if arguments.dot == STANDARD_OUTPUT:
        return 0
    result = explain(arguments.model, **job_keywords(arguments))
    if arguments.json:
        print_json(result)
        return 0
    (_show_brief if is_brief(arguments) else _show_all)(result)
    return 0


def _show_verdict(result: Explanation) -> None:
    partitions = counted(sum(len(subgraph.partitions) for subgraph in result.subgraphs), "partition")
    say(f"{result.model}: {result.claimed} of {counted(result.operators, 'operator')} claimed, in {partitions}", "bold")


def _show_brief(result: Explanation) -> None:
    """What is left to TFLite, by cost, and then the most common ways in which the rest runs."""
    _show_verdict(result)
    say()
    if result.fallbacks:
        _show_fallbacks(result.fallbacks, BRIEF_ROWS)
    claimed = [each for subgraph in result.subgraphs for each in subgraph.operators if each.backend and each.is_counted]
    ways = Counter((each.op, each.backend, each.steps[0].kernel if each.steps else each.reason) for each in claimed)
    if common := ways.most_common(max(BRIEF_ROWS - len(result.fallbacks), 0)):
        rows = table(">count", "operator", "backend", "kernel or reason")
        for way, count in common:
            rows.add_row(*map(plain, (count, *way)))
        show(rows)
        say()
    say(runtime_line())
    say_more()


def _show_all(result: Explanation) -> None:
    for number, subgraph in enumerate(result.subgraphs):
        if subgraph.is_nested and not subgraph.operators:  # a decomposition that never runs
            continue
        if len(result.subgraphs) > 1:
            say(f"Subgraph {number}{', within the partition that calls it' if subgraph.is_nested else ''}", "bold")
        _show_subgraph(subgraph)
    if result.fallbacks:
        _show_fallbacks(result.fallbacks)
    say(runtime_line())
    _show_verdict(result)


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
            partitions.add_row(*map(plain, (number, ranges(partition.operators), *sizes)))
        show(partitions)
        say()


def _show_fallbacks(fallbacks: list[Fallback], most: float = math.inf) -> None:
    costs = table(">ms", ">share", "left to TFLite", "to get it claimed")
    costs.columns[2].max_width = 28
    for fallback in fallbacks:
        alike = defaultdict(list)
        for operator in fallback.operators:
            alike[operator.op, operator.remedy].append(operator.index)
        cost = (f"{fallback.ms_per_run:.4f}", f"{fallback.share:.1%}") if fallback.kernel else ("not run", "")
        place = f" in subgraph {fallback.subgraph}" if fallback.subgraph else ""
        for (op, remedy), indices in alike.items():
            if costs.row_count < most:
                costs.add_row(*map(plain, (*cost, f"{op} {ranges(indices)}{place}", remedy)))
            cost = ("", "with")  # XNNPACK runs them as one node
    show(costs)
    say()


def _how(operator: OperatorExplanation) -> str:
    if not operator.steps:
        return operator.reason
    kernels = dict.fromkeys(f"{step.kernel} {step.remark}".strip() for step in operator.steps)
    return "; ".join([*kernels, *([f"fused with {ranges(operator.fused_with)}"] if operator.fused_with else [])])
