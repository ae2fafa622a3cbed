"""The scripts in examples/ and the code in the manual."""

import difflib
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from helpers.language_models import counting_model
from helpers.running import ROOT
from tercel import Network
from tercel.commands.explain.function import explain


def run(script, *arguments, typed=None):
    command = [sys.executable, ROOT / "examples" / script, *arguments]
    return subprocess.run(command, input=typed, capture_output=True, text=True, check=False)


def test_the_change_is_two_lines():
    plain, changed = ((ROOT / "examples" / name).read_text().splitlines() for name in ("plain.py", "with_tercel.py"))
    edits = [line for line in difflib.ndiff(plain, changed) if line[0] in "+-" and line[1:].strip()]
    assert sorted(line[:13] for line in edits) == ["+ import terc", "+ interpreter", "- interpreter"]


@pytest.mark.runtime("ai-edge-litert")
def test_the_change_keeps_the_answer(tmp_path, monkeypatch):
    net = Network()
    net.output(net.op("FULLY_CONNECTED", net.input((1, 6)), np.arange(30.0).reshape(5, 6), None))
    net.save(tmp_path / "model.tflite")
    monkeypatch.setenv("TERCEL_DISABLE_TFLITE_RUNTIME_FALLBACK", "true")
    plain, changed = (
        run(name, tmp_path / "model.tflite").stdout.split()[1:] for name in ("plain.py", "with_tercel.py")
    )
    assert len(plain) == 5
    np.testing.assert_allclose(np.array(changed, float), np.array(plain, float), rtol=1e-5)


def colour_detector():
    """A ResNet-18 of three channels that passes colours through, so that class N means "mostly channel N"."""
    weights = {"fc.weight": np.eye(3), "fc.bias": np.zeros(3)}

    def layer(conv, norm, size):
        weights[f"{conv}.weight"] = np.zeros((3, 3, size, size))
        weights[f"{conv}.weight"][:, :, size // 2, size // 2] = np.eye(3)
        # Together these four change nothing, but only if they are folded rightly.
        for name, value in {"weight": 2, "running_var": 4, "running_mean": 9, "bias": 9}.items():
            weights[f"{norm}.{name}"] = np.full(3, value)

    layer("conv1", "bn1", 7)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        layer(f"{block}.conv1", f"{block}.bn1", 3)
        layer(f"{block}.conv2", f"{block}.bn2", 3)
        if block in ("layer2.0", "layer3.0", "layer4.0"):
            layer(f"{block}.downsample.0", f"{block}.downsample.1", 1)
    return {name: value.astype(np.float32) for name, value in weights.items()}


@pytest.mark.runtime("ai-edge-litert")
def test_a_photo_is_classified_with_local_weights(tmp_path):
    from safetensors.numpy import save_file

    save_file(colour_detector(), str(tmp_path / "model.safetensors"))
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"0": "red", "1": "green", "2": "blue"}}))
    Image.new("RGB", (300, 200), (10, 30, 220)).save(tmp_path / "sky.jpg")
    done = run("classify_photo.py", tmp_path / "sky.jpg", "--folder", tmp_path, "--save", tmp_path / "model.tflite")
    assert done.stdout.splitlines()[1].split() == ["100.0%", "blue"]
    result = explain(tmp_path / "model.tflite")
    assert result.claimed == result.operators

    done = run("classify_photo.py", tmp_path / "config.json", "--folder", tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


@pytest.mark.runtime("ai-edge-litert")
def test_a_chat_goes_on_until_the_cache_is_full(tmp_path, monkeypatch):
    library = pytest.importorskip("tokenizers", "1", reason="the example needs tokenizers 1, and so Python 3.11")
    words = ["<|im_end|>", "<|im_start|>", "user", "what", "assistant", "one", "two", "three"]
    tokenizer = library.Tokenizer(library.models.WordLevel({word: number for number, word in enumerate(words)}, "what"))
    tokenizer.pre_tokenizer = library.pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(words[:2])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "model.tflite").write_bytes(counting_model(len(words), room=25))
    monkeypatch.setenv("TERCEL_DISABLE_TFLITE_RUNTIME_FALLBACK", "true")
    done = run("chat.py", tmp_path / "model.tflite", typed="what\n" * 3)
    assert done.stdout == "> one two three\n" * 2 + "> "
    assert done.stderr.endswith("The model's cache of 25 tokens is full.\n")


def code_in(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_code_that_writes_models_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, counts = {}, []
    for code in code_in("convert.md")[1:]:  # the first block needs PyTorch
        exec(code, names)
        names["net"].save("page.tflite")
        counts.append(explain("page.tflite").operators)
    assert counts == [2, 1]


def test_the_small_model_compiles_as_its_page_tells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(*code_in("architecture.md"), {})
    (subgraph,) = explain("small.tflite").subgraphs
    assert [operator.backend for operator in subgraph.operators] == ["CpuAcc"] * 6 + [None]
    assert list(subgraph.operators[1].fused_with) == [0, 2, 3, 4]
    assert [(each.steps, each.arena_bytes) for each in subgraph.partitions] == [(2, 64 << 10)]


def test_the_backend_on_its_page_passes_its_check():
    names = {}
    exec("".join(code_in("backends.md")), names)
    assert names["report"].passed == 6
