"""LiteRT's CompiledModel, with tercel's environment."""

import ctypes
import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tercel
from helpers.composites import layers_in_composites
from helpers.graphs import Net
from helpers.host_models import dense, mixed, with_xnnpack
from helpers.running import assert_close, assert_same_bits, noise, reference, run, seeded_inputs
from helpers.saved_plans import RESIZABLE, STATIC_MODELS, content_of, convolutions
from tercel.host.protocol import held
from tercel.litert import accelerator
from tercel.reports.observing import observe

pytestmark = pytest.mark.runtime("ai-edge-litert")


def compiled(network, options=None, environment=None):
    from ai_edge_litert.compiled_model import CompiledModel

    environment = environment or tercel.litert_environment({"claim-all": True} | (options or {}))
    model = CompiledModel.from_buffer(content := content_of(network), environment=environment)
    model.content = content  # LiteRT does not keep it
    return model


def run_compiled(model, inputs, likes, shared=()):
    """`shared` has the positions of an input and an output that get one buffer."""
    sources, results = model.create_input_buffers(0), model.create_output_buffers(0)
    for source, result in shared:
        results[result] = sources[source]
    for buffer, values in zip(sources, inputs, strict=True):
        buffer.write(values)
    model.run_by_index(0, sources, results)
    return [each.read(like.size, like.dtype).reshape(like.shape) for each, like in zip(results, likes, strict=True)]


@pytest.mark.parametrize("name", ["two partitions", "convolutions", "int8", "gather", "detection", "composites"])
def test_the_bits_are_those_of_an_interpreter(name):
    network = STATIC_MODELS.get(name, layers_in_composites)()
    with observe() as reports:
        interpreter, model = with_xnnpack(network), compiled(network)
    claims = [[node.backend for node in report.nodes] for report in reports]
    assert claims[: len(claims) // 2] == claims[len(claims) // 2 :] != []
    expected = run(interpreter, inputs := seeded_inputs(interpreter))
    assert_same_bits(run_compiled(model, inputs, expected), expected)


@pytest.mark.parametrize("name", ["image", "two partitions", "variables", "votes"])
def test_sizes_that_change(name):
    make, shape = RESIZABLE[name]
    interpreter, model = with_xnnpack(make()), compiled(make())
    for length in (3, 9, 4, 9):
        expected = run(interpreter, inputs := [noise(shape(length))])
        model.resize_input_tensor(0, shape(length), strict=False)
        assert_same_bits(run_compiled(model, inputs, expected), expected)


def test_each_environment_keeps_its_options_and_a_bad_one_raises():
    environments = [tercel.litert_environment({"backends": name}) for name in ("CpuRef", "CpuAcc")]
    with observe() as reports:
        for environment in environments * 2:
            compiled(dense(), environment=environment)
    assert [report.nodes[0].backend for report in reports] == ["CpuRef", "CpuAcc"] * 2
    with pytest.raises(tercel.TercelError, match="bad value 'mmx'"):
        tercel.litert_environment({"isa": "mmx"})


def test_a_model_that_is_freed_leaves_nothing_and_the_next_has_its_own_weights():
    compiled(dense())
    gc.collect()
    before = len(held)
    for seed in range(4):
        expected = run(oracle := reference(dense(seed)), inputs := seeded_inputs(oracle))
        assert_close(run_compiled(compiled(dense(seed)), inputs, expected)[0], expected[0])
    gc.collect()
    assert len(held) == before


def test_one_warning_for_a_model(logged):
    compiled(mixed())
    ((_, text),) = logged()
    assert "TFLite runs" in text


def _cache(reads_old):
    net = Net()
    cache, row, at = net.input((64, 8)), net.input((1, 8)), net.input((2,), "int32")
    doubled = net.op("ADD", cache, cache)
    new = net.op("DYNAMIC_UPDATE_SLICE", cache, row, at)
    net.output(new, net.op("MUL", new, doubled if reads_old else new))
    return net, [noise((64, 8)), noise((1, 8)), np.int32([5, 0])]


def _stream():
    """The state is the last samples, which the new ones push along."""
    net = Net()
    state, samples = net.input((1, 96)), net.input((1, 8))
    window = net.concat(samples, state, axis=1)
    net.output(net.op("SLICE", window, [0, 0], [1, 96]), net.dense(net.op("TANH", state)))
    return net, [noise((1, 96)), noise((1, 8))]


@pytest.mark.parametrize(
    "case", [lambda: _cache(False), lambda: _cache(True), _stream], ids=["cache", "read", "stream"]
)
def test_a_state_may_be_both_input_and_output(case):
    network, inputs = case()
    expected = run(reference(network), inputs)
    for actual, wanted in zip(run_compiled(compiled(network), inputs, expected, [(0, 0)]), expected, strict=True):
        assert_close(actual, wanted)


def test_a_cache_is_updated_where_it_lies():
    """Only the page of the new row can be touched, so a copy would end the process."""
    script = """if True:
        import ctypes, mmap, numpy as np, tercel
        from ai_edge_litert.compiled_model import CompiledModel, TensorBuffer

        net, page = tercel.Network(), mmap.PAGESIZE
        cache = np.frombuffer(mmap.mmap(-1, 4 * page), np.float32)
        row = np.ones(page // 4, np.float32)
        net.output(net.op("DYNAMIC_UPDATE_SLICE", net.input(cache.shape), net.input(row.shape), [0]))
        model = CompiledModel.from_buffer(content := net.to_bytes(), environment=tercel.litert_environment())
        shared, given = TensorBuffer.create_from_host_memory(cache), model.create_input_buffers(0)[1]
        given.write(row)
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(cache.ctypes.data + page), ctypes.c_size_t(3 * page), 0) == 0
        model.run_by_index(0, [shared, given], [shared])
        print(cache[: row.size].all())
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr


@pytest.mark.parametrize("header", [(400, 2, 0, 0), (144, 1, 0, 0), (0, 0, 0, 0)])
def test_another_interface_is_left_alone(header, logged):
    tercel.litert_environment().capsule  # noqa: B018
    context, wrapper = (ctypes.c_uint16 * 200)(*header), ctypes.c_void_p(1)
    assert accelerator._create_delegate(context, None, None, None, ctypes.byref(wrapper)) == 0
    assert wrapper.value is None
    assert f"is version {header[1]}.0 with {header[0]} bytes" in logged()[0][1]


UNCHANGED = """
import sys, numpy as np
from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, Environment, Options

for more in ({}, {"environment": Environment.create(), "options": Options(cpu_options=CpuOptions(num_threads=2))}):
    model = CompiledModel.from_file("model.tflite", **more)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    inputs[0].write(np.load("input.npy"))
    model.run_by_index(0, inputs, outputs)
    np.save("output.npy", outputs[0].read(12 * 12 * 16, np.float32))
"""


def under_run(folder, source, release=None):
    variables = {"TERCEL_CACHE_DIR": str(folder / "cache"), "TERCEL_LOGGING_SEVERITY": "info"}
    if release:
        other = Path(os.environ.get("OTHER_LITERTS", "missing"), release)
        if not other.is_dir():
            pytest.skip(f"needs pip install --no-deps --target $OTHER_LITERTS/{release} ai-edge-litert=={release}")
        variables["PYTHONPATH"] = os.pathsep.join([str(other), str(Path(tercel.__file__).parents[1])])
    convolutions().save(folder / "model.tflite")
    np.save(folder / "input.npy", noise((1, 12, 12, 16)))
    (folder / "script.py").write_text(source)
    command = [sys.executable, "-m", "tercel", "run", "script.py"]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [line for line in done.stderr.splitlines() if line.startswith("tercel: ")]


@pytest.mark.parametrize("release", ["2.2.0", "2.3.0", None])
def test_an_unchanged_script_on_each_release(release, tmp_path):
    from tercel.commands.cache.function import cache

    (expected,) = run(with_xnnpack(convolutions()), [noise((1, 12, 12, 16))])
    assert under_run(tmp_path, UNCHANGED, release) == ["tercel: claimed 5 of 5 operators (5 on CpuAcc)"] * 2
    assert_same_bits([np.load(tmp_path / "output.npy")], [expected.ravel()])
    assert sorted(plan.threads for plan in cache({"cache-dir": tmp_path / "cache"}, False).plans) == [1, 2]


@pytest.mark.parametrize("asks", ["", "import tercel; assert tercel.litert_environment() is None"])
def test_an_older_release_is_left_alone(asks, tmp_path):
    (said,) = under_run(tmp_path, asks + UNCHANGED, "2.1.6")
    assert said.endswith("runs without tercel, because this is LiteRT 2.1.6, and tercel needs 2.2 or later")
    assert np.load(tmp_path / "output.npy").any()


def test_a_script_that_wants_the_gpu_keeps_its_environment(tmp_path):
    source = """if True:
        from ai_edge_litert import compiled_model as litert

        litert._cm.CreateCompiledModelFromFile = lambda *arguments, **keywords: None  # there may be no GPU
        both = litert.HardwareAccelerator.GPU | litert.HardwareAccelerator.CPU
        for keywords in ({"hardware_accel": both}, {"options": litert.Options(both)}):
            assert type(litert.CompiledModel.from_file("model.tflite", **keywords).environment) is litert.Environment
    """
    (said,) = under_run(tmp_path, source)
    assert "the script asks for a GPU" in said
