"""A plan that another build has saved hands on its shapes and thread counts.

The files in plans/ have the format that their names give. Each is for claim-all, with all of CASES' shapes on one
thread and the last on two. Format 1's release saved those of its format, and format 2's writer stored two of them anew.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tercel
from helpers.host_models import dense, flattened, loop, mixed
from helpers.running import noise, run
from helpers.saved_plans import OPTIONS, RESIZABLE, assert_as_compiled, content_of, loading, reasons, save
from tercel.plan import file

PLANS = Path(__file__).with_name("plans")


def newly_claimed():
    """Format 1's release left both transpositions to TFLite, for their version."""
    network = tercel.Network()
    x = network.op("TANH", network.op("TRANSPOSE", network.input((1, 4, 6)), [0, 2, 1], version=8))
    network.output(network.op("RELU", network.op("TRANSPOSE", x, [0, 2, 1], version=8)))
    return network


def through_complex(network, tensor):
    """The releases of both formats left these two operators to TFLite."""
    as_complex = network.op("CAST", tensor, shape=tensor.shape, dtype="complex64")
    return network.op("REAL", as_complex, shape=tensor.shape, dtype="float32")


CASES = {
    "dense": (dense, [[noise((rows, 8))] for rows in (1, 3)]),
    "mixed": (lambda: mixed(detour=through_complex), [[noise((rows, 8))] for rows in (1, 3, 5)]),
    "value-inputs": (lambda: flattened(True, through_complex), [[noise((rows, 3)), noise((24,))] for rows in (4, 8)]),
    "loop": (
        lambda: loop(lambda network, x: network.op("TANH", x), (4,)),
        [[np.array(3, np.int32), noise((size,))] for size in (4, 7)],
    ),
    "newly-claimed": (newly_claimed, [[noise((rows, 4, 6))] for rows in (1, 3)]),
}
FILES = [
    *((name, 1) for name in list(CASES)[:-1]),
    pytest.param("newly-claimed", 1, marks=pytest.mark.runtime("ai-edge-litert")),
    ("mixed", 2),
    ("value-inputs", 2),
]


def assert_has_all(name, path, requests):
    make, feeds = CASES[name]
    requests.clear()
    for threads, chosen in ((1, feeds), (2, feeds[-1:])):
        interpreter = loading(make(), path, num_threads=threads)
        for inputs in chosen:
            assert_as_compiled(interpreter, make(), requests, inputs)
    assert requests == []


@pytest.mark.parametrize(("name", "version"), FILES)
def test_saving_again_carries_the_shapes_and_threads_over(name, version, tmp_path, requests, logged):
    path = Path(shutil.copy(PLANS / f"{name}-{version}.plan", tmp_path))
    make, feeds = CASES[name]
    loading(make(), path, {"save-cached-network": True})
    assert path.read_bytes() == (PLANS / path.name).read_bytes()
    save(make(), path, feeds[0])
    assert_has_all(name, path, requests)
    assert {reason.split(",")[0] for reason in reasons(logged)} == {f"its format is version {version}"}


@pytest.mark.parametrize(("name", "version"), FILES)
def test_compile_takes_them_from_an_old_file(name, version, tmp_path, requests):
    (tmp_path / "model.tflite").write_bytes(content_of(CASES[name][0]()))
    result = tercel.compile(tmp_path / "model.tflite", tmp_path / "new", from_file=PLANS / f"{name}-{version}.plan")
    assert result.format_version == file.FORMAT_VERSION
    assert_has_all(name, tmp_path / "new", requests)


def test_another_build_of_this_format_is_carried_over_too(tmp_path, requests):
    path, (make, feeds) = tmp_path / "plan", CASES["mixed"]
    for inputs in feeds:
        save(make(), path, inputs)
    content = bytearray(save(make(), path, feeds[-1], num_threads=2))
    file.seal(content, file.read_header(content)._replace(build=file.Words(1, 2)))
    (tmp_path / "old").write_bytes(content)
    save(make(), tmp_path / "old", feeds[0])
    assert_has_all("mixed", tmp_path / "old", requests)


@pytest.mark.parametrize("name", ["image", "while", "variables"])
def test_ranges_are_carried_over(name, tmp_path, requests):
    make, shape = RESIZABLE[name]
    model, old = tmp_path / "model.tflite", tmp_path / "old"
    model.write_bytes(content_of(make()))
    tercel.compile(model, old, shapes=shape("1..40"), options=OPTIONS)
    content = bytearray(old.read_bytes())
    file.seal(content, file.read_header(content)._replace(build=file.Words(1, 2)))
    old.write_bytes(content)
    tercel.compile(model, tmp_path / "new", from_file=old)
    requests.clear()
    interpreter = loading(make(), tmp_path / "new")
    for length in range(1, 41):
        run(interpreter, [noise(shape(length))])
    assert requests == []


def test_the_command_adds_shapes_to_the_old_ones(tmp_path):
    dense().save(tmp_path / "model.tflite")
    flags = ["--from", PLANS / "dense-1.plan", "-o", "~/new", "--shape", "7,8", "--json"]
    command = [sys.executable, "-m", "tercel", "compile", tmp_path / "model.tflite", *flags]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path))
        result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (result["shapes"], result["plans"], result["file"]) == ([[[1, 8]], [[3, 8]], [[7, 8]]], 4, f"{tmp_path}/new")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: (PLANS / "mixed-1.plan").read_bytes(), "was saved for another model"),
        (lambda content: content[:200], "is damaged"),
        (lambda content: content[:20], "is damaged"),
        (lambda content: (PLANS / "mixed-2.plan").read_bytes().replace(b"claimed", b"damaged"), "is damaged"),
        (lambda content: b"notes", "is not a saved plan"),
        (lambda content: content[:8] + b"\x09" + content[9:], "version 9, which this release does not know"),
    ],
)
def test_compile_says_why_it_cannot_take_them(change, cause, tmp_path):
    dense().save(tmp_path / "model.tflite")
    (tmp_path / "old").write_bytes(change((PLANS / "dense-1.plan").read_bytes()))
    with pytest.raises(tercel.TercelError, match=cause):
        tercel.compile(tmp_path / "model.tflite", tmp_path / "new", from_file=tmp_path / "old", options=OPTIONS)
    assert not (tmp_path / "new").exists()
