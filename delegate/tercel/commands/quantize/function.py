"""Makes a quantized model of a float one, and measures it on samples that calibration did not see."""

import functools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tercel.base.errors import TercelError
from tercel.base.files import FilePath, check_output, write_atomically
from tercel.commands.quantize.fidelity import OutputFidelity, RealValued, class_count, measure, scores_position
from tercel.commands.quantize.float_layers import SEARCH_SAMPLES, AgreementSearch, int8_layers, named_layers
from tercel.commands.quantize.quantizer import AnyQuantizer, FloatLayer, Quantizer, WeightQuantizer
from tercel.commands.quantize.settings import (
    ACTIVATION_TYPES,
    DEFAULT_METHOD,
    DEFAULT_PERCENTILE,
    IO_TYPES,
    METHODS,
    WEIGHT_TYPES,
)
from tercel.graph.ir import Shape
from tercel.harness.data.datasets import (
    ChannelValues,
    Images,
    MadeUp,
    Samples,
    SkippedFile,
    open_dataset,
    read_normalization,
)
from tercel.harness.data.labels import read_labels
from tercel.harness.data.sizes import Shapes
from tercel.harness.job import Job
from tercel.harness.parts import parts_of_outputs
from tercel.harness.probe import Probe
from tercel.harness.runtime import OnRuntime, load_runtime
from tercel.harness.session import Feed, Port, Session
from tercel.harness.timing import Progress, check_seconds, interleave
from tercel.tflite.model import Model

_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class IntegerPort:
    """An input or output that is no longer float: real = scale * (stored - zero_point)."""

    name: str
    scale: float
    zero_point: int


@dataclass(frozen=True)
class Search:
    target: float
    agreement: float  # on the samples of the search, which are not those of the report
    samples: int
    layers: list[int]  # that it keeps in float


@dataclass(frozen=True)
class QuantizedModel(OnRuntime):
    model: str
    file: str
    method: str
    io: str
    calibration_samples: int
    evaluation_samples: int
    evaluated_on: str  # "held-out", "evaluation", "noise", or "calibration" if there is only one sample
    input_shapes: list[Shape]  # of a sample
    image_range: tuple[float, float] | None  # what black and white become, if the data is images
    float_bytes: int
    size_bytes: int
    float_stock_ms: float
    int8_stock_ms: float
    int8_tercel_ms: float
    speedup: float  # of int8 under tercel over float under stock
    agreement: float | None  # of the first output that has classes
    snr_db: float  # the lowest of the outputs and their parts
    outputs: list[OutputFidelity]
    float_accuracy: float | None
    accuracy: float | None
    float_layers: list[FloatLayer]
    float_subgraphs: int  # of other signatures, loops, branches and composites
    integer_inputs: list[IntegerPort]
    integer_outputs: list[IntegerPort]
    search: Search | None
    skipped_files: list[SkippedFile]
    weights: str = "int8"
    activations: str = "int8"  # "float32" if only the weights are quantized
    block_size: int | None = None
    warnings: list[str] = field(default_factory=list)


def quantize(
    model: Model | FilePath,
    output_file: FilePath,
    *,
    calibration: FilePath | None = None,
    weights: str | None = None,
    activations: str | None = None,
    block_size: int | None = None,
    mean: ChannelValues = None,
    std: ChannelValues = None,
    method: str | None = None,
    percentile: float | None = None,
    io: str = "float32",
    skip: Iterable[int | str] = (),
    min_agreement: float | None = None,
    evaluation: FilePath | None = None,
    labels: FilePath | None = None,
    shapes: Shapes | None = None,
    signature: str | None = None,
    seconds: float = 1.0,
    progress: Progress = lambda activity, done: None,
) -> QuantizedModel:
    """Writes `output_file`, once it has run under stock TFLite and under tercel."""
    activations = _activation_type(weights, activations, block_size, io)
    is_calibrated = activations != "float32"
    if is_calibrated and calibration is None:
        raise TercelError("--calibration must give samples, unless --weights quantizes only the weights")
    if not is_calibrated and (method or percentile is not None):
        raise TercelError("--method and --percentile choose the ranges of activations, which --weights leaves in float")
    method = method or (DEFAULT_METHOD if percentile is None else "percentile")
    _check_settings(method, percentile, io, min_agreement)
    check_seconds(seconds)
    job = Job(model, shapes=shapes, signature=signature)
    model, path = job.model, os.fspath(output_file)
    check_output(path, model.name, calibration, evaluation, labels, is_model=True)
    original = RealValued(job)
    quantizer: AnyQuantizer
    if is_calibrated:
        quantizer = Quantizer(model, signature, activations)
    else:
        by_row = load_runtime().name != "tflite-runtime"
        if not by_row and weights == "int4":
            raise TercelError("tflite-runtime cannot run int4 weights: install ai-edge-litert")
        quantizer = WeightQuantizer(model, signature, str(weights), block_size or 0, by_row)
    named = named_layers(quantizer.layers, [skip] if isinstance(skip, int | str) else skip)
    if not int8_layers(quantizer, named):
        raise TercelError("--skip leaves no layer to quantize")

    ports = job.inputs()
    given = [each for each in (calibration, evaluation) if each is not None]
    if not given and any(each is not None for each in (labels, min_agreement, mean, std)):
        raise TercelError("--labels, --min-agreement, --mean and --std need samples: give them with --evaluation")
    sources = _read_data(given, ports, mean, std, progress) if given else [_noise(job)]
    check_output(path, *(file for source in sources for file in source.data.files), is_model=True)
    if is_calibrated or min_agreement is not None:
        seen, unseen, evaluated_on = _divide(sources)
    else:
        seen, unseen, evaluated_on = sources[0], sources[-1], "evaluation" if given else "noise"

    feed = next(iter(unseen))
    first_outputs = original(feed)
    scores = scores_position(first_outputs)
    if scores is None and (labels is not None or min_agreement is not None):
        flag = "--min-agreement" if labels is None else "--labels"
        raise TercelError(f"{flag} needs an output with a score for each class, and {model.name} has none")
    truth, warnings = None, list[str]()
    if labels is not None and scores is not None:
        by_position = read_labels(labels, sources[-1], class_count(first_outputs[scores]), warnings.append)
        truth = [by_position[position] for position in unseen.positions]

    if isinstance(quantizer, Quantizer):
        watched = functools.partial(_watched, seen, "calibrating", _stage(progress, 0.1, 0.5))
        quantizer.calibrate(watched, method, percentile or DEFAULT_PERCENTILE)

    search = None
    if min_agreement is not None and scores is not None:
        samples = seen.split(SEARCH_SAMPLES)[0]
        searcher = AgreementSearch(original, quantizer, io, samples, scores, _stage(progress, 0.5, 0.8))
        kept, reached = searcher.run(named, min_agreement)
        search = Search(min_agreement, reached, len(samples), sorted(kept))
    reasons = dict.fromkeys(search.layers if search else (), "--min-agreement needs it")
    reasons |= dict.fromkeys(named, "--skip names it")

    progress("writing the model", 0.8)
    quantized = original.with_content(quantizer.build(reasons, io))
    result = quantized.job.model
    feeds = _watched(unseen, "evaluating", _stage(progress, 0.8, 0.9))
    parts = parts_of_outputs(Probe(model, signature), feed)
    outputs, accuracies = measure(original.restarted(), quantized, feeds, truth, scores, parts)
    delegated = quantized.job.delegated()
    runs = [(original.session, feed), (quantized.session, quantized.stored(feed)), (delegated, quantized.stored(feed))]
    float_ms, stock_ms, tercel_ms = _median_ms(runs, seconds, _stage(progress, 0.9, 1))
    write_atomically(path, result.content)

    return QuantizedModel(
        model=model.name,
        file=path,
        method=method if is_calibrated else "",
        io=io,
        calibration_samples=len(seen) if is_calibrated else 0,
        evaluation_samples=len(unseen),
        evaluated_on=evaluated_on,
        input_shapes=[value.shape for value in feed],
        image_range=_image_range(sources) if ports[0].dtype.kind == "f" else None,
        float_bytes=len(model.content),
        size_bytes=len(result.content),
        float_stock_ms=float_ms,
        int8_stock_ms=stock_ms,
        int8_tercel_ms=tercel_ms,
        speedup=float_ms / tercel_ms,
        agreement=None if scores is None else outputs[scores].agreement,
        snr_db=min((db for each in outputs for db in (each.snr_db, *(p.snr_db for p in each.parts))), default=math.inf),
        outputs=outputs,
        float_accuracy=accuracies[0] if accuracies else None,
        accuracy=accuracies[1] if accuracies else None,
        float_layers=[
            replace(layer, reason=reasons.get(layer.index, layer.reason)) for layer in quantizer.left_in_float(reasons)
        ],
        float_subgraphs=quantizer.other_subgraphs,
        integer_inputs=_integer_ports(quantized.session.inputs),
        integer_outputs=_integer_ports(quantized.session.outputs),
        search=search,
        skipped_files=list(dict.fromkeys(file for source in sources for file in source.data.skipped)),
        weights=weights or "int8",
        activations=activations,
        block_size=block_size,
        warnings=[*warnings, *(_loss(output) for output in outputs if output.is_lost)],
    )


def _loss(output: OutputFidelity) -> str:
    worst = min((part for part in output.parts if part.is_lost), key=lambda part: part.snr_db, default=None)
    where = f"the part {worst.name!r} of " if worst else ""
    return f"{where}the output {output.name!r} has lost its signal ({(worst or output).snr_db:.1f} dB)"


def _activation_type(weights: str | None, activations: str | None, block_size: int | None, io: str) -> str:
    for name, value, valid in (("weights", weights, WEIGHT_TYPES), ("activations", activations, ACTIVATION_TYPES)):
        if value is not None and value not in valid:
            raise TercelError(f"{name} must be one of {', '.join(valid)}, not {value!r}")
    if activations and weights not in (None, "int8"):
        raise TercelError(f"--activations {activations} needs int8 weights, not {weights}")
    chosen = activations or ("float32" if weights else "int8")
    if block_size is not None and weights != "int4":
        raise TercelError("--block-size goes with --weights int4: stock has no fast kernel for other blocks")
    if block_size is not None and (not isinstance(block_size, int) or block_size <= 0 or block_size % 32):
        raise TercelError(f"--block-size must be a multiple of 32, which stock needs, not {block_size}")
    if io in IO_TYPES[1:] and chosen != "int8":
        raise TercelError(f"--io {io} needs int8 activations")
    return chosen


def _noise(job: Job) -> Samples:
    data = MadeUp(job.inputs(), job.feeds())
    return Samples(data, list(range(data.count)))


def _check_settings(method: str, percentile: float | None, io: str, agreement: float | None) -> None:
    for name, value, valid in (("method", method, METHODS), ("io", io, IO_TYPES)):
        if value not in valid:
            raise TercelError(f"{name} must be one of {', '.join(valid)}, not {value!r}")
    if percentile is not None and method != "percentile":
        raise TercelError(f"a percentile does not go with the method {method}")
    if percentile is not None and not 50 < percentile <= 100:
        raise TercelError(f"the percentile must be over 50 and at most 100, such as 99.99, not {percentile:g}")
    if agreement is not None and not 0 < agreement <= 1:
        raise TercelError(f"min_agreement must be a share such as 0.99, not {agreement:g}")


def _read_data(
    paths: Sequence[FilePath], ports: Sequence[Port], mean: ChannelValues, std: ChannelValues, progress: Progress
) -> list[Samples]:
    normalization = read_normalization(mean, std)
    datasets = [open_dataset(path, ports, normalization) for path in paths]
    if normalization and not any(isinstance(data, Images) for data in datasets):
        raise TercelError(f"--mean and --std are for images: the arrays in {datasets[0].path} are fed as they are")
    advance = functools.partial(_stage(progress, 0, 0.1), "checking the data")
    return [Samples(data, data.check(advance)) for data in datasets]


def _divide(sources: Sequence[Samples]) -> tuple[Samples, Samples, str]:
    """The samples to calibrate with, those to report on, and where the latter come from."""
    if len(sources) == 1:
        (samples,) = sources
        if len(samples) == 1:
            return samples, samples, "calibration"
        unseen, seen = samples.split(max(round(_HELD_OUT_SHARE * len(samples)), 1))
        return seen, unseen, "held-out"
    seen, unseen = sources
    reserved = {_origin(unseen, position) for position in unseen.positions}  # one folder may lie inside the other
    positions = [position for position in seen.positions if _origin(seen, position) not in reserved]
    if not positions:
        raise TercelError("--evaluation holds every sample of --calibration: leave it out, and a fifth is held out")
    return Samples(seen.data, positions), unseen, "evaluation"


def _origin(samples: Samples, position: int) -> str:
    return os.path.realpath(samples.data.files[position] if samples.data.files else samples.data.path)


def _stage(progress: Progress, begin: float, end: float) -> Progress:
    """Passes on a step of 1% or more, since drawing a bar takes longer than a small model does."""
    last = None

    def advance(activity: str, done: float) -> None:
        nonlocal last
        if last != (last := (activity, int(100 * done))):
            progress(activity, begin + (end - begin) * done)

    return advance


def _watched(samples: Samples, activity: str, progress: Progress) -> Iterator[Feed]:
    for position, feed in enumerate(samples):
        progress(activity, position / len(samples))
        yield feed


def _median_ms(runs: Sequence[tuple[Session, Feed]], seconds: float, progress: Progress) -> list[float]:
    contenders = [functools.partial(session.invoke, feed) for session, feed in runs]
    progress("timing", 0.0)
    rounds = interleave(contenders, seconds, False, functools.partial(progress, "timing"))
    return [1e3 * float(np.median(np.concatenate(blocks))) for blocks in rounds]


def _image_range(sources: Sequence[Samples]) -> tuple[float, float] | None:
    for source in sources:
        if isinstance(source.data, Images):
            ends = (np.array([[0], [1]]) - source.data.normalization.mean) / source.data.normalization.std
            return float(ends.min()), float(ends.max())
    return None


def _integer_ports(ports: Sequence[Port]) -> list[IntegerPort]:
    return [IntegerPort(port.alias, float(port.scale), int(port.zero_point)) for port in ports if port.scale]
