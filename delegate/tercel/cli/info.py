"""`tercel info`."""

import argparse

from tercel.cli.output import counted, print_json, say
from tercel.tools.info import info


def run(arguments: argparse.Namespace) -> int:
    result = info()
    if arguments.json:
        print_json(result)
        return 0
    rows = {
        "tercel": [result.version],
        "CPU": [f"{result.cpu} ({result.architecture}, {counted(result.cores, 'core')})"],
        "instruction sets": [", ".join(result.instruction_sets)],
        "backends": [f"{name}: {summary}" for name, summary in result.backends.items()],
        "OpenCL device": [result.opencl_device],
        "runtime": [result.runtime],
        "Python": [result.python],
        "library": [result.library],
    }
    for label, values in rows.items():
        for position, value in enumerate(values):
            say(f"{'' if position else label:18}{value}")
    return 0
