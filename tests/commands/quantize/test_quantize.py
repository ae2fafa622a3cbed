"""`tercel quantize`: its data, its choice of float layers, its report, and what it refuses."""

import importlib.util
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tercel
from helpers.running import RUNTIME
from tercel.cli.arguments import parse_arguments
from tercel.commands.quantize.float_layers import fewest_that_reach
from tercel.commands.quantize.quantizer import Quantizer
from tercel.harness.data.datasets import open_dataset, read_normalization
from tercel.harness.runtime import load_runtime
from tercel.harness.session import Session
from tercel.tflite.model import Model, read_model

DATA = np.random.default_rng(0).uniform(0, 1, (50, 8, 8, 3)).astype(np.float32)


def classifier(fragile=False):
    random, net = np.random.default_rng(1), tercel.Network()
    x = net.op("SUB", net.input((1, 8, 8, 3), name="image"), np.float32([0.5]), name="centre")
    weights = random.normal(0, 0.3, (8, 3, 3, 3))
    x = net.op("CONV_2D", x, weights, np.zeros(8), stride_h=1, stride_w=1, padding="SAME", name="stem/conv")
    x = net.op("RESHAPE", x, [1, 512], name="flat")
    weights = random.normal(0, 0.1, (5, 512))
    if fragile:  # one large value, which the head ignores, takes the whole range of the head's input
        x = net.op("ADD", x, np.float32([1e3] + [0] * 511), name="outlier")
        weights[:, 0] = 0
    net.output(net.op("FULLY_CONNECTED", x, weights, np.zeros(5), name="[b]head\x1b[2J"))
    return net


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classifier().save("model.tflite")
    np.save("data.npy", DATA)
    for position, sample in enumerate(DATA[:10]):
        Path(f"images/{position % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * sample).astype(np.uint8)).save(f"images/{position % 2}/photo {position}.png")


def quantize(model="model.tflite", output="out.tflite", calibration="data.npy", **settings):
    return tercel.quantize(model, output, calibration=calibration, seconds=0.001, **settings)


def predict(path, samples):
    interpreter = RUNTIME.Interpreter(model_path=path)
    interpreter.allocate_tensors()
    results = []
    for sample in samples:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample[None])
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0])
    return np.array(results, np.float64)


def ports(*shapes):
    net = tercel.Network()
    net.output(*(net.op("ABS", net.input(shape, name=name)) for name, shape in zip("ab", shapes, strict=False)))
    return Session(Model("model", net.to_bytes())).inputs


def test_the_report_gives_what_the_written_file_does():
    others = np.random.default_rng(2).uniform(0, 1, (200, 8, 8, 3)).astype(np.float32)
    expected = predict("model.tflite", others)
    labels = np.where(np.arange(200) < 150, expected.argmax(1), (expected.argmax(1) + 1) % 5)
    np.save("others.npy", others)
    np.savetxt("labels.txt", labels)
    result = quantize(evaluation="others.npy", labels="labels.txt")
    actual = predict("out.tflite", others)
    assert (result.calibration_samples, result.evaluation_samples, result.evaluated_on) == (50, 200, "evaluation")
    assert result.snr_db == pytest.approx(10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2)))
    assert 25 < result.snr_db < 60
    assert result.agreement == np.mean(actual.argmax(1) == expected.argmax(1))
    assert (result.float_accuracy, result.accuracy) == (0.75, np.mean(actual.argmax(1) == labels))
    assert result.size_bytes == os.path.getsize("out.tflite") < result.float_bytes / 2


def test_calibration_does_not_see_the_samples_of_the_report(monkeypatch):
    seen, calibrate = set(), Quantizer.calibrate

    def spy(self, feeds, *arguments):
        seen.update(feed[0].tobytes() for feed in feeds())
        calibrate(self, feeds, *arguments)

    monkeypatch.setattr(Quantizer, "calibrate", spy)
    result, first = quantize(), Path("out.tflite").read_bytes()
    unseen = [sample for sample in DATA if sample.tobytes() not in seen]
    expected, actual = predict("model.tflite", unseen), predict("out.tflite", unseen)
    assert (result.calibration_samples, result.evaluation_samples, len(unseen)) == (40, 10, 10)
    assert result.snr_db == pytest.approx(10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2)))
    quantize()
    assert Path("out.tflite").read_bytes() == first
    assert quantize(calibration="images", evaluation="images/1").calibration_samples == 5


def test_a_single_sample_is_reported_as_seen():
    np.save("one.npy", DATA[0])
    result = quantize(calibration="one.npy")
    assert (result.calibration_samples, result.evaluation_samples, result.evaluated_on) == (1, 1, "calibration")


def test_several_inputs_at_another_shape():
    net = tercel.Network()
    net.output(net.op("ADD", net.input((1, 4), name="a"), net.input((1, 4), name="b")))
    net.save("sum.tflite")
    np.savez_compressed("pairs.npz", b=DATA[:, :, 0, 0], a=DATA[:, :, 0, 1])
    result = quantize("sum.tflite", calibration="pairs.npz", shapes={"a": (1, 8), "b": (1, 8)}, io="int8")
    assert result.input_shapes == [(1, 8), (1, 8)]
    assert result.snr_db > 25
    np.savez("uneven.npz", a=np.ones((3, 4)), b=np.ones((2, 4)))
    with pytest.raises(tercel.TercelError, match="3 samples for 'a', and 2 samples for 'b'"):
        quantize("sum.tflite", calibration="uneven.npz")


@pytest.mark.parametrize("io", ["int8", "uint8"])
def test_integer_inputs_and_outputs_are_measured_as_real_values(io):
    result = quantize(io=io)
    assert result.snr_db == pytest.approx(quantize().snr_db, abs=1)
    assert result.integer_inputs[0].scale == pytest.approx(1 / 255, rel=0.05)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_are_matched_by_name_and_cut_into_samples(save, order):
    a, b = np.arange(30.0).reshape(5, 2, 3), np.arange(44).reshape(11, 4)
    save("data.npz", b=np.array(b, ">i2", order=order), a=np.array(a, order=order))
    data = open_dataset("data.npz", ports((1, 2, 3), (2, 4)), None)
    assert data.count == 5
    for position, feed in zip((1, 4), data.feeds([1, 4]), strict=True):
        assert [value.tolist() for value in feed] == [a[position, None].tolist(), b[2 * position :][:2].tolist()]


@pytest.mark.parametrize(("name", "save"), [("big.npy", np.save), ("big.npz", np.savez_compressed)])
def test_memory_does_not_grow_with_the_data(name, save):
    save(name, np.zeros((400, 25_000), np.float32))
    inputs = ports((1, 25_000))
    tracemalloc.start()
    data = open_dataset(name, inputs, None)
    count = len(data.check(lambda done: None)) + len(list(data.feeds([399])))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 401
    assert peak < 8e6  # of 40 MB


@pytest.mark.parametrize("shape", [(1, 6, 5, 3), (1, 3, 6, 5)])
def test_images_are_resized_and_normalized_by_channel(shape):
    Image.new("RGB", (20, 9), (255, 51, 0)).save("flat.png")
    ((value,),) = open_dataset("flat.png", ports(shape), read_normalization([0.5, 0.1, 0.2], 0.5)).feeds([0])
    assert value.shape == shape
    assert np.allclose(np.moveaxis(value, shape.index(3), -1), [1, 0.2, -0.4])


def test_labels_follow_their_images_past_an_unreadable_one():
    paths = sorted(Path("images").glob("*/*.png"))
    classes = predict("model.tflite", [np.float32(Image.open(path)) / 255 for path in paths]).argmax(1)
    Path("images/0/broken.png").write_bytes(paths[0].read_bytes()[:60])
    lines = [f"{path.relative_to('images')} {label}\n" for path, label in zip(paths, classes, strict=True)]
    Path("images/named.txt").write_text("".join(reversed(lines)))
    np.save("all.npy", [0, *classes])
    np.save("readable.npy", np.eye(5)[classes])
    rows = ['"{}";{}'.format(*line.rsplit(" ", 1)) for line in lines]
    Path("sheet.csv").write_text("".join(["file;label\n", *rows]), "utf-8-sig", newline="\r\n")
    for labels in ("images/named.txt", "all.npy", "readable.npy", "sheet.csv"):
        result = quantize(evaluation="images", labels=labels)
        assert result.float_accuracy == 1
        assert [skipped.file for skipped in result.skipped_files] == ["images/0/broken.png"]


@pytest.mark.parametrize(
    ("skip", "indices"), [("stem/conv", [1]), ([3], [3]), (["0-1"], [0, 1]), (["stem/*,SUB"], [0, 1])]
)
def test_skip(skip, indices):
    assert [layer.index for layer in quantize(skip=skip).float_layers if "--skip" in layer.reason] == indices


def test_min_agreement_keeps_only_the_sensitive_layers():
    classifier(fragile=True).save("fragile.tflite")
    assert quantize("fragile.tflite").agreement < 0.7
    result = quantize("fragile.tflite", min_agreement=0.9)
    assert (result.search.layers, result.search.samples) == ([4], 40)
    assert min(result.search.agreement, result.agreement) >= 0.9
    assert quantize(min_agreement=0.8).search.layers == []


def test_an_agreement_out_of_reach_writes_nothing():
    classifier(fragile=True).save("fragile.tflite")
    with pytest.raises(tercel.TercelError, match=r"agreement of 99% on 40 samples, so none is written: the best"):
        quantize("fragile.tflite", min_agreement=0.99, skip="0-2")
    assert not os.path.exists("out.tflite")


@pytest.mark.parametrize("needed", [set(), {9}, {9, 4}, {1}, {7, 6, 5}])
def test_the_search_drops_what_it_does_not_need(needed):
    assert fewest_that_reach(range(9, -1, -1), lambda kept: needed <= kept) == needed


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"calibration": "empty"}, "the folder empty is empty"),
        ({"calibration": "missing"}, "cannot read missing"),
        ({"calibration": "nan.npy"}, r"nan.npy has NaN in sample 49"),
        ({"evaluation": "nan.npy"}, r"nan.npy has NaN in sample 49"),
        ({"calibration": "nchw.npy"}, r"\[N, 8, 8, 3\], not \[50, 3, 8, 8\]; .* transpose\(0, 2, 3, 1\)"),
        ({"calibration": "none.npy"}, "no samples"),
        ({"calibration": "cut.npy"}, "cut.npy: it is truncated"),
        ({"calibration": "images", "mean": 127.5, "std": 127.5}, "use --mean 0.5 --std 0.5"),
        ({"calibration": "images", "std": 255}, "use --mean 0 --std 1"),
        ({"calibration": "images", "std": 0}, "--std must be positive"),
        ({"calibration": "images", "mean": [0.5, 0.5]}, "has 3 channels"),
        ({"mean": 0.5}, "are for images"),
        ({"evaluation": "data.npy"}, "holds every sample"),
        ({"skip": ["stem"]}, r"matches no layer: .* '\*stem\*'"),
        ({"skip": ["stem/cnov"]}, "did you mean 'stem/conv'"),
        ({"skip": [77]}, "the layers are 0-3"),
        ({"skip": ["*"]}, "leaves no layer"),
        ({"calibration": None}, "--calibration must give samples"),
        ({"weights": "int4", "activations": "int16"}, "needs int8 weights"),
        ({"weights": "int4", "block_size": 24}, "a multiple of 32"),
        ({"block_size": 32}, "goes with --weights"),
        ({"weights": "int8", "io": "int8"}, "needs int8 activations"),
        ({"weights": "int8", "method": "mse"}, "leaves in float"),
        ({"percentile": 0.999}, "over 50"),
        ({"percentile": 101}, "at most 100"),
        ({"method": "best"}, "must be one of minmax"),
        ({"io": "int4"}, "must be one of float32"),
        ({"labels": "short.txt"}, "2 labels, but data.npy has 50 samples"),
        ({"labels": "high.txt"}, "the label 5, but the model's classes are 0 to 4"),
        ({"output": "model.tflite"}, "it is an input"),
        ({"output": "soft.tflite"}, "it is an input"),
        ({"output": "hard.tflite"}, "it is an input"),
        ({"output": "data.npy"}, "it is an input"),
        ({"calibration": "images", "output": "images/0/photo 0.png"}, "it is an input"),
        ({"output": "missing/out.tflite"}, "cannot write"),
    ],
)
def test_bad_input_changes_no_file(settings, message):
    os.mkdir("empty")
    os.symlink("model.tflite", "soft.tflite")
    os.link("model.tflite", "hard.tflite")
    np.save("nan.npy", np.concatenate([DATA[1:], np.full_like(DATA[:1], np.nan)]))
    np.save("nchw.npy", DATA.transpose(0, 3, 1, 2))
    np.save("none.npy", DATA[:0])
    Path("cut.npy").write_bytes(Path("data.npy").read_bytes()[:-4])
    Path("short.txt").write_text("0\n1\n")
    Path("high.txt").write_text("5\n" * 50)
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    with pytest.raises(tercel.TercelError, match=message):
        quantize(**settings)
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_a_quantized_model_is_refused():
    quantize()
    with pytest.raises(tercel.TercelError, match="quantized"):
        quantize("out.tflite", "again.tflite")


def test_a_missing_pillow_gets_its_command(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "PIL" else find_spec(name))
    with pytest.raises(tercel.TercelError, match="pip install pillow"):
        quantize(calibration="images")


def test_shares_and_fractions_on_the_command_line():
    words = ["quantize", "m", "--calibration", "d", "-o", "o"]
    for share in ("0.99", "99%"):
        assert parse_arguments([*words, "--min-agreement", share]).min_agreement == 0.99
    assert parse_arguments([*words, "--std", "1/4, 0.5,1"]).std == [0.25, 0.5, 1]
    with pytest.raises(SystemExit):
        parse_arguments([*words, "--min-agreement", "99"])


def test_the_command():
    Path("images/bad.jpg").write_text("not an image")
    command = [
        sys.executable,
        "-m",
        "tercel",
        "quantize",
        "model.tflite",
        "--calibration",
        "images",
        "-o",
        "out.tflite",
    ]
    command += ["--mean", "0.5", "--std", "0.5", "--skip", "3", "--seconds", "0.01"]
    text, data = (
        subprocess.run(command + more, capture_output=True, text=True, check=True) for more in ([], ["--json"])
    )
    assert text.stderr == data.stderr == "tercel: skipped images/bad.jpg: not an image\n"
    assert max(map(len, text.stdout.splitlines())) <= 80
    for part in ("fed as -1 to 1", "On 2 samples held out", r"3 FULLY_CONNECTED [b]head\x1b[2J: --skip names it"):
        assert part in text.stdout
    assert json.loads(data.stdout)["size_bytes"] == os.path.getsize("out.tflite")


def detector():
    """It joins boxes in pixels to scores from 0 to 1."""
    random, net = np.random.default_rng(1), tercel.Network()
    x = net.op("CONV_2D", net.input((1, 8, 8, 3)), random.normal(0, 0.5, (16, 3, 3, 3)), np.zeros(16))
    boxes, scores = (net.op("CONV_2D", x, random.normal(0, 0.2, (4, 1, 1, 16)), np.zeros(4)) for _ in range(2))
    parts = net.op("MUL", net.op("LOGISTIC", boxes), 640.0, name="boxes"), net.op("LOGISTIC", scores, name="scores")
    net.output(net.op("RESHAPE", net.op("CONCATENATION", *parts, axis=3), [1, 64, 8], name="all"))
    net.save("detector.tflite")
    return "detector.tflite"


def test_ranges_that_differ_are_joined_in_float():
    result = quantize(detector())
    assert np.abs(predict("out.tflite", DATA) - predict("detector.tflite", DATA))[..., 4:].max() < 0.1
    assert [layer.op for layer in result.float_layers if "joins" in layer.reason] == ["CONCATENATION", "RESHAPE"]
    assert [(part.name, part.is_lost) for part in result.outputs[0].parts] == [("boxes", False), ("scores", False)]
    assert result.warnings == []


def test_a_lost_part_is_reported():
    result = quantize(detector(), io="int8")
    assert result.outputs[0].snr_db > 25 and result.snr_db < 3
    assert result.outputs[0].is_lost
    assert "the part 'scores' of the output 'all' has lost its signal" in result.warnings[0]


@pytest.mark.parametrize("layers", ["light", "heavy"])
def test_skipping_what_precision_blames_helps(layers):
    net = classifier(fragile=True)
    if layers == "heavy":  # the large channel comes from a layer, with a batch norm that is folded into it
        random, net = np.random.default_rng(1), tercel.Network()
        x = net.op("CONV_2D", net.input((1, 8, 8, 3)), random.normal(0, 0.3, (8, 3, 3, 3)), np.zeros(8))
        x = net.op("CONV_2D", net.op("RELU", x), random.normal(0, 0.3, (8, 1, 1, 8)), np.zeros(8))
        x = net.op("ADD", x, np.float32([500] + [0] * 7))
        net.output(net.op("CONV_2D", x, random.normal(0, 0.3, (8, 1, 1, 8)) * (np.arange(8) > 0), np.zeros(8)))
    net.save("fragile.tflite")
    np.save("one.npy", DATA[0])
    before = quantize("fragile.tflite").snr_db
    blame = tercel.precision("out.tflite", against="fragile.tflite", input_file="one.npy").blame
    assert (blame.operator, blame.skip) == ((4, [3, 4]) if layers == "light" else (2, [2, 4]))
    assert quantize("fragile.tflite", skip=blame.skip).snr_db > before + 15


def encoder():
    random, net = np.random.default_rng(1), tercel.Network()
    x = net.op("GATHER", random.normal(size=(40, 64)), net.input((1, 6), "int32"))
    x = net.op("TANH", net.op("FULLY_CONNECTED", x, random.normal(0, 0.1, (128, 64)), None, keep_num_dims=True))
    x = net.op("BATCH_MATMUL", x, random.normal(0, 0.1, (128, 32)))
    net.output(
        net.op("CONV_2D", net.op("RESHAPE", x, [1, 2, 3, 32]), random.normal(0, 0.1, (32, 3, 3, 32)), np.zeros(32))
    )
    net.save("encoder.tflite")
    return "encoder.tflite"


@pytest.mark.parametrize(
    ("weights", "block_size", "least_db", "share"),
    [
        ("float16", None, 55, 0.55),
        ("int8", None, 30, 0.33),
        ("int4", None, 15, 0.29),
        ("int4", 32, 17, 0.29),
    ],
)
def test_weights_alone_need_no_calibration(weights, block_size, least_db, share):
    if load_runtime().name == "tflite-runtime" and weights == "int4":
        with pytest.raises(tercel.TercelError, match="install ai-edge-litert"):
            quantize(encoder(), calibration=None, weights=weights, block_size=block_size)
        return
    result = quantize(encoder(), calibration=None, weights=weights, block_size=block_size)
    assert (result.evaluated_on, result.calibration_samples, result.float_layers) == ("noise", 0, [])
    assert result.snr_db > least_db and result.size_bytes < share * result.float_bytes
    compared = tercel.compare("out.tflite", seconds=0.001)
    assert compared.agrees and compared.claimed == compared.operators
    assert [layer.index for layer in quantize(encoder(), calibration=None, weights=weights, skip=[1]).float_layers] == [
        1
    ]


@pytest.mark.parametrize("model", ["model.tflite", "detector.tflite"])
def test_int16_activations(model):
    detector()
    assert quantize(model, activations="int16").snr_db > max(quantize(model, "other.tflite").snr_db, 38)
    assert "int16" in {tensor.dtype for tensor in read_model("out.tflite").graph().tensors}
    compared = tercel.compare("out.tflite", seconds=0.001)
    assert compared.agrees and compared.claimed == compared.operators
