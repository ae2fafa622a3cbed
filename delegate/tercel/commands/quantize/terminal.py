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
            weights=arguments.weights,
            activations=arguments.activations,
            block_size=arguments.block_size,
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
        if any(output.is_lost for output in result.outputs):
            advice = f"`tercel precision {result.file} --against {result.model}` finds the layer to --skip"
            paragraph(f"Do not use this model as it is: an output has lost its signal. {advice}.", "bold red")
    for warning in result.warnings:
        complain(f"warning: {warning}")
    return 0


def _show_heading(result: QuantizedModel) -> None:
    say(f"Wrote {result.file}", "bold")
    shapes = " and ".join(map(dimensions, result.input_shapes))
    samples = counted(result.calibration_samples, "sample")
    if result.calibration_samples:
        paragraph(f"Calibrated on {samples} of {shapes}, with the method {result.method}.")
    else:
        blocks = f" in blocks of {result.block_size}" if result.block_size else ""
        paragraph(f"The weights are {result.weights}{blocks}, and the activations stay float.")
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
    elif result.evaluated_on == "noise":
        paragraph("On noise, which says little of real data (--evaluation takes yours):", "yellow")
    else:
        source = "held out from calibration" if result.evaluated_on == "held-out" else "that were given"
        caveat = " (few, so the figures are rough)" if result.evaluation_samples < _FEW_SAMPLES else ""
        paragraph(f"On {counted(result.evaluation_samples, 'sample')} {source}{caveat}:")
    rows = table("", ">float", ">16x8" if result.activations == "int16" else f">{result.weights}", "")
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

    outputs = table("output", ">top-1 agreement", ">signal to noise", "")
    outputs.columns[0].max_width = PARAGRAPH_WIDTH - 40
    for output in result.outputs:
        agreement = "-" if output.agreement is None or output.parts else f"{output.agreement:.2%}"
        lines = [(output.name, agreement, output.snr_db, output.is_lost)]
        lines += [(f"  {part.name.split(';')[0]}", "", part.snr_db, part.is_lost) for part in output.parts]
        for name, share, snr_db, is_lost in lines:
            ratio = "equal" if snr_db == math.inf else f"{snr_db:.1f} dB"
            outputs.add_row(plain(name), share, ratio, "LOST" * is_lost, style="red" if is_lost else "")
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
        groups[layer.reason].append(layer)
    for reason, layers in groups.items():
        ops = ", ".join(dict.fromkeys(layer.op for layer in layers))
        paragraph(f"  {ranges(layer.index for layer in layers)} ({ops}): {reason}")
