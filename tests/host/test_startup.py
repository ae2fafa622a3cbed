"""What a first result costs, counted in modules, lines and bytes."""

import gc
import re
import runpy
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import tercel
from helpers.graphs import Compiled, start
from helpers.host_models import assert_agrees, dense, through_tflite
from helpers.running import ROOT, Interpreter, assert_claimed, check, delegated, load_delegate
from tercel.graph.editor import MOST_FUSED
from tercel.reports.observing import observe

SCALING = runpy.run_path(str(ROOT / "benchmarks" / "scaling.py"))


@pytest.mark.parametrize("cache", ["off", "plans"])
def test_a_plain_model_loads_no_module_that_it_can_do_without(run_script, cache, monkeypatch):
    monkeypatch.setenv("TERCEL_CACHE_DIR", cache)
    script = """
        import sys

        before = set(sys.modules)
        import tercel

        interpreter = Interpreter("model.tflite", experimental_delegates=[load_delegate(tercel.library_path())])
        interpreter.allocate_tensors()
        interpreter.invoke()
        print(*set(sys.modules) - before)
    """
    imported = set(run_script(script, dense()).stdout.split())
    assert "tercel.backends.cpu_acc.products.gemm" in imported
    assert not imported & {"logging", "pathlib", "hashlib", "numpy.typing"}
    assert not imported & {"tercel.backends.cpu_acc.recurrent.cells", "tercel.backends.cpu_acc.rows.attention"}


def lines_to_compile(model):
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    outer = sys.gettrace()
    sys.settrace(count)
    try:
        delegated(model, {"logging-severity": "error"}).allocate_tensors()
    finally:
        sys.settrace(outer)
    return lines


@pytest.mark.parametrize("graph", SCALING["GRAPHS"])
def test_each_layer_costs_as_much_as_those_before(graph):
    # The first is for the imports.
    _, small, medium, large = (lines_to_compile(SCALING["build"](graph, layers)) for layers in (4, 32, 96, 160))
    assert large - medium < 1.02 * (medium - small)


def test_a_long_chain_of_scales_stays_on_cpu_acc():
    net, x = start()
    x = net.conv(x)
    for _ in range(600):
        x = net.op("MUL", x, 1 + net.noise(x.channels) / 100)
    steps = Compiled(net, x).steps
    assert {step.backend for step in steps} == {"CpuAcc"}
    assert len(steps) <= 600 // MOST_FUSED + 1


def test_a_long_float_chain_before_a_quantize_stays_on_cpu_acc():
    net, x = start()
    for _ in range(600):
        x = net.op("NEG", x)
    net.output(net.op("QUANTIZE", x, dtype="int8", quantization=(2**-5, 0)))
    with observe() as reports:
        check(net)
    assert {step.backend for step in reports[-1].partitions[0].plan.steps} == {"CpuAcc"}


@pytest.mark.parametrize("winograd", ["off", "f4"])
def test_weights_are_packed_without_a_copy_of_the_layer(winograd):
    net, x = start((1, 8, 8, 128))
    net.output(net.conv(x, filters=1024, size=3))
    interpreter = delegated(net, {"winograd": winograd})
    tracemalloc.start()
    try:
        interpreter.allocate_tensors()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_claimed(interpreter)
    assert peak_bytes < 1024 * 9 * 128 * np.float32().itemsize / 2


def resident_bytes(path):
    mappings = re.findall(rf"{re.escape(str(path))}\n(?:.*\n)*?Rss: *(\d+) kB", Path("/proc/self/smaps").read_text())
    return sum(int(size) << 10 for size in mappings)


@pytest.mark.parametrize("from_file", [True, False])
def test_the_model_file_leaves_memory_once_packed_and_can_be_read_again(tmp_path, from_file):
    net, x = start((1, 1024 + from_file))
    net.output(net.dense(x, 2048))
    net.save(path := tmp_path / "model.tflite")
    source = {"model_path": str(path)} if from_file else {"model_content": path.read_bytes()}
    interpreter = Interpreter(**source, experimental_delegates=[load_delegate(tercel.library_path())])
    interpreter.allocate_tensors()
    assert not from_file or resident_bytes(path) < path.stat().st_size / 2
    assert_agrees(interpreter, net, [net.noise(9, x.channels)])  # more rows need another packing


def test_partitions_share_their_huge_pages():
    net, x = start((2, 288))
    for _ in range(4):
        x = through_tflite(net, net.dense(x))
    net.output(x)
    with observe() as reports:
        delegated(net, {"logging-severity": "error"}).allocate_tensors()
    addresses = [weights.address for partition in reports[-1].partitions for weights in partition.plan.weights]
    assert len(reports[-1].partitions) == 4
    assert max(addresses) - min(addresses) < 2 << 20


@pytest.mark.parametrize("size", [5, 2000])
def test_a_long_chain_of_constants_is_folded(size):
    net, x = start((1, size))
    constant = net.constant(net.noise(size))
    for _ in range(301):
        constant = net.op("NEG", constant)
    assert len(Compiled(net, net.op("ADD", x, constant)).removed) == 301


@pytest.mark.parametrize("collects", [False, True])
def test_the_garbage_collector_is_left_as_it_was(collects):
    (gc.enable if collects else gc.disable)()
    try:
        check(dense())
        assert gc.isenabled() == collects
    finally:
        gc.enable()
