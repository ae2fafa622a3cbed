"""What `tercel convert` prints."""

import argparse

from tercel.base.text import counted, dimensions
from tercel.commands.convert.function import convert
from tercel.console.output import print_json, say
from tercel.console.status import note_activity
from tercel.harness.runtime import runtime_line


def run(arguments: argparse.Namespace) -> int:
    note_activity(f"converting {arguments.model}")
    result = convert(
        arguments.model, arguments.output, nhwc=arguments.nhwc, shapes=arguments.shape, input_file=arguments.input
    )
    if arguments.json:
        print_json(result)
        return 0
    operators, nodes = counted(sum(result.operators.values()), "operator"), counted(result.onnx_nodes, "ONNX node")
    say(f"Saved {result.file} ({result.size_bytes:,} bytes): {operators} from {nodes} of opset {result.opset}")
    for role, ports in (("Input", result.inputs), ("Output", result.outputs)):
        for port in ports:
            say(f"{role} {port.name}: {port.dtype} {dimensions(port.shape).replace('-1', 'N')}")
    batches = " and ".join(dict.fromkeys(str(each.batch) for each in result.checks if each.batch))
    where = f" on {arguments.input}" if arguments.input else batches and f" at batches of {batches}"
    say(
        f"It matches onnxruntime{where}: the largest error is "
        f"{result.max_error:.1e} ({result.relative_error:.1e} of an output's largest value)."
    )
    say(runtime_line())
    return 0
