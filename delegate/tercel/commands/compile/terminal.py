"""What `tercel compile` prints."""

import argparse

from tercel.base.text import counted, dimensions
from tercel.commands.compile.function import compile as compile_model
from tercel.console.flags import job_keywords
from tercel.console.output import print_json, say
from tercel.console.status import note_activity
from tercel.harness.runtime import runtime_line


def run(arguments: argparse.Namespace) -> int:
    note_activity(f"compiling {arguments.model}")
    result = compile_model(
        arguments.model,
        arguments.output,
        threads=arguments.threads,
        from_file=arguments.old,
        target=arguments.target,
        **job_keywords(arguments),
    )
    if arguments.json:
        print_json(result)
        return 0
    share = f"{result.claimed} of {counted(result.operators, 'operator')} in {counted(result.partitions, 'partition')}"
    say(f"Saved {result.file} ({result.size_bytes:,} bytes): {share}")
    machine = f"{result.target} ({result.instruction_set})" if result.target else result.instruction_set
    say(f"It is for {machine} and {counted(result.threads, 'thread')}.")
    for shapes in result.shapes:
        say(f"Input shapes: {', '.join(map(dimensions, shapes)) or 'none'}")
    for each in result.ranges:
        share = "all" if each.covered == each.count else f"{each.covered:,} of"
        say(f"Input shapes: {', '.join(each.shapes)}, with plans for {share} {each.count:,}")
        for limit in each.limits:
            say(f"  {limit}.")
    say(runtime_line())
    return 0
