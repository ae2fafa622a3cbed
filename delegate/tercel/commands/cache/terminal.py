"""What `tercel cache` prints."""

import argparse

from tercel.base.text import counted
from tercel.commands.cache.function import Cache, cache
from tercel.console.output import plain, print_json, say, show, table


def _list(result: Cache) -> None:
    rows = table("model", ">MiB", "kernels", ">threads", "last used")
    for plan in result.plans:
        model = "(damaged)" if plan.model is None else plan.model + ("" if plan.is_current else " (another build)")
        used = plan.last_used[:16].replace("T", " ")
        rows.add_row(
            *map(plain, (model, f"{plan.size_bytes / 2**20:.1f}", plan.instruction_set or "", plan.threads or "", used))
        )
    show(rows)


def run(arguments: argparse.Namespace) -> int:
    result = cache(dict(arguments.option), arguments.clear or arguments.action == "clear")
    plans, size = counted(len(result.plans), "plan"), f"{result.size_bytes / 2**20:.1f}"
    if arguments.json:
        print_json(result)
    elif result.folder is None:
        say("The plan cache is off.")
    elif result.cleared:
        say(f"Removed {plans} ({size} MiB) from {result.folder}")
    else:
        if result.plans:
            _list(result)
        say(f"{plans} ({size} of {result.most_bytes >> 20} MiB) in {result.folder}")
        if result.unsafe:
            say(f"The cache is not used, because {result.unsafe}.")
    return 0
