"""What `tercel quantize` prints."""

import argparse
import collections
import math

from tercel.base.text import counted, dimensions, ranges
from tercel.commands.quantize.function import QuantizedModel, quantize
from tercel.console.output import PARAGRAPH_WIDTH, paragraph, plain, print_json, say, show, table
from tercel.console.progress import progress_bar
from tercel.console.status import complain
from tercel.harness.runtime import runtime_line

_FEW_SAMPLES = 100
_MAX_NAMED = 12


def run(arguments: argparse.Namespace) -> int:
    with progress_bar(arguments.model) as progress:
        result = quantize(
            arguments.model,
            arguments.output,
            calibration=arguments.calibration,
            mean=arguments.mean,
            std=arguments.std,
            method=arguments.method,
            percentile=arguments.percentile,
            io=arguments.io,
            skip=arguments.skip,
            min_agreement=arguments.min_agreement,
            evaluation=arguments.evaluation,
            labels=arguments.labels,
            shapes=arguments.shape,
            signature=arguments.signature,
            seconds=arguments.seconds,
            progress=progress,
        )
    for skipped in result.skipped_files:
        complain(f"skipped {skipped.file}: {skipped.reason}")
    if arguments.json:
        print_json(result)
    else:
        for section in (_show_heading, _show_figures, _show_float_layers):
            section(result)
        say(runtime_line())
    return 0


def _show_heading(result: QuantizedModel) -> None:
    say(f"Wrote {result.file}", "bold")
    shapes = " and ".join(map(dimensions, result.input_shapes))
    samples = counted(result.calibration_samples, "sample")
    paragraph(f"Calibrated on {samples} of {shapes}, with the method {result.method}.")
    if result.image_range:
        low, high = result.image_range
        paragraph(f"Pixels were fed as {low:.3g} to {high:.3g}; --mean and --std must match your script.")
    for kind, ports in (("Input", result.integer_inputs), ("Output", result.integer_outputs)):
        for port in ports:
            paragraph(f"{kind} {port.name}: {result.io}, scale {port.scale:.8g}, zero point {port.zero_point}")


def _show_figures(result: QuantizedModel) -> None:
    say()
    if result.evaluated_on == "calibration":
        paragraph("On the only sample, which calibration saw, so expect worse on others:", "yellow")
    else:
        source = "held out from calibration" if result.evaluated_on == "held-out" else "of --evaluation"
        caveat = " (few, so the figures are rough)" if result.evaluation_samples < _FEW_SAMPLES else ""
        paragraph(f"On {counted(result.evaluation_samples, 'sample')} {source}{caveat}:")
    rows = table("", ">float", ">int8", "")
    share = f"{result.size_bytes / result.float_bytes:.1%} of the size"
    rows.add_row("bytes", f"{result.float_bytes:,}", f"{result.size_bytes:,}", share)
    for who, before, after in (
        ("stock", f"{result.float_stock_ms:.3f}", result.int8_stock_ms),
        ("tercel", "", result.int8_tercel_ms),
    ):
        speed = f"{result.float_stock_ms / after:.2f}x the speed of float under stock"
        rows.add_row(f"ms under {who}", before, f"{after:.3f}", speed)
    if result.accuracy is not None and result.float_accuracy is not None:
        change = f"{100 * (result.accuracy - result.float_accuracy):+.2f} points"
        rows.add_row("top-1 accuracy", f"{result.float_accuracy:.2%}", f"{result.accuracy:.2%}", change)
    show(rows)
    say()

    outputs = table("output", ">top-1 agreement", ">signal to noise")
    outputs.columns[0].max_width = PARAGRAPH_WIDTH - 34
    for output in result.outputs:
        agreement = "-" if output.agreement is None else f"{output.agreement:.2%}"
        outputs.add_row(
            plain(output.name), agreement, "equal" if output.snr_db == math.inf else f"{output.snr_db:.1f} dB"
        )
    show(outputs)
    say()


def _show_float_layers(result: QuantizedModel) -> None:
    if search := result.search:
        reached = f"{search.agreement:.2%} on {counted(search.samples, 'calibration sample')}"
        paragraph(f"--min-agreement reached {reached}, with {counted(len(search.layers), 'layer')} kept in float.")
        if result.agreement is not None and result.agreement < search.target:
            goal = f"{100 * search.target:g}%"
            paragraph(f"On the unseen samples it is below {goal}: give more data, or ask for more.", "yellow")
    if result.float_subgraphs:
        others = counted(result.float_subgraphs, "other subgraph")
        paragraph(f"Not quantized: {others}, of other signatures, loops, branches or composites.")
    if not result.float_layers:
        say(f"No layer {'of this subgraph ' if result.float_subgraphs else ''}stays in float.")
        return
    say(f"In float: {counted(len(result.float_layers), 'layer')}")
    if len(result.float_layers) <= _MAX_NAMED:
        for layer in result.float_layers:
            paragraph(f"  {layer.index} {layer.op} {layer.name.split(';')[0]}: {layer.reason}")
        return
    groups = collections.defaultdict(list)
    for layer in result.float_layers:
        groups[layer.op, layer.reason].append(layer.index)
    for (op, reason), indices in groups.items():
        paragraph(f"  {op} {ranges(indices)}: {reason}")
