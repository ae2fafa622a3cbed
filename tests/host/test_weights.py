"""Packed weights are shared by digest, so a digest must be of the bytes that were packed."""

import ctypes
import gc
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xxhash

import tercel
from helpers.flow import Flow
from helpers.host_models import assert_agrees, through_tflite, unique
from helpers.running import ROOT, Interpreter, assert_close, delegated, load_delegate, noise, reference, run
from helpers.saved_plans import OPTIONS, assert_as_compiled, loading, reasons, save
from tercel.backends.cpu_acc import CpuAcc
from tercel.backends.cpu_acc.products.panels import Panels
from tercel.base.library import digest_at
from tercel.host import stored
from tercel.plan.slabs import Slabs, address_of
from tercel.reports.observing import observe

ROW, ROWS = [noise((1, 64))], [noise((9, 64))]  # these need different packings


def layer(seed=0):
    network = tercel.Network()
    weights = network.constant(noise((200, 64), seed), name="weights")
    network.output(network.op("FULLY_CONNECTED", network.input((1, 64)), weights, None))
    return network


def from_file(path, **options):
    return Interpreter(str(path), experimental_delegates=[load_delegate(tercel.library_path(), OPTIONS | options)])


def with_weights_of(seed, interpreter):
    [index] = [each["index"] for each in interpreter.get_tensor_details() if each["name"] == "weights"]
    interpreter.set_tensor(index, noise((200, 64), seed))
    return interpreter


def digest(content):
    low, high = digest_at(ctypes.cast(content, ctypes.c_void_p).value, len(content))
    return (high % 2**64) << 64 | low % 2**64


def test_the_digest_is_xxh3_128():
    assert digest(b"") == 0x99AA06D3014798D86001C324468D497F
    assert digest(b"abc") == 0x06B05AB6733A618578AF5F94892F3950
    content = noise((5000,), dtype="uint8").tobytes()
    for size in [*range(1100), 2047, 2048, 2049, 5000]:
        assert digest(content[:size]) == xxhash.xxh3_128_intdigest(content[:size])


def test_signatures_share_their_packed_weights_and_digests(monkeypatch):
    net, values = Flow(), noise((512, 256), dtype="int8") // 2
    first = net.constant(values, (0.01, 0))
    for entry, rows in ((net, 16), (net.signature("decode"), 1)):
        weights = first if entry is net else entry.constant(values, (0.01, 0))
        weights.constant = first.constant  # so that the file has one buffer
        entry.output(entry.op("FULLY_CONNECTED", entry.input((rows, 256), name="x"), weights, None))
    digested = []
    monkeypatch.setattr(stored, "digest_at", lambda *place: digested.append(place[1]) or digest_at(*place))
    with observe() as reports:
        interpreter = delegated(net)
    x = noise((16, 256))
    (whole,) = interpreter.get_signature_runner("serving_default")(x=x).values()
    assert values.size in digested
    digested.clear()
    (row,) = interpreter.get_signature_runner("decode")(x=x[:1]).values()
    assert_close(row, whole[:1])
    assert values.size not in digested
    prefill, decode = (
        {each.address for each in report.partitions[0].plan.weights if each.memory.size >= values.size}
        for report in reports
    )
    assert (len(prefill), prefill) == (1, decode)


def test_weights_that_are_set_before_allocating_count_and_reach_no_other_interpreter(backend):
    first, edited, last = (delegated(layer(), backend) for _ in range(3))
    assert_agrees(first, layer(), ROW)
    assert_agrees(with_weights_of(1, edited), layer(1), ROWS)
    assert_agrees(edited, layer(1), ROW)
    assert_agrees(last, layer(), ROWS)


def test_weights_that_are_set_count_with_a_saved_plan_too(tmp_path, requests, logged):
    path = tmp_path / "plan"
    save(layer(), path, ROW)
    assert_agrees(with_weights_of(1, loading(layer(), path, {"save-cached-network": True})), layer(1), ROW)
    assert_agrees(loading(layer(), path), layer(), ROW)
    assert reasons(logged) == ["it was made for other weights"] * 2
    requests.clear()
    assert_as_compiled(loading(layer(1), path), layer(1), requests, ROW)
    assert requests == []


@pytest.mark.parametrize("has_saved_plan", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        pytest.param(layer(1).to_bytes(), id="other"),
        # tflite-runtime itself reads the file again on a resize.
        pytest.param(layer().to_bytes()[:64], id="shorter", marks=pytest.mark.runtime("ai-edge-litert", "tensorflow")),
    ],
)
def test_a_model_that_is_overwritten_spoils_nothing(content, has_saved_plan, tmp_path):
    model, plan = tmp_path / "model.tflite", tmp_path / "plan"
    layer().save(model)
    options = {"cached-network-filepath": plan, "save-cached-network": True}
    if has_saved_plan:
        save(layer(), plan, ROW)
    gc.collect()  # with a packing for ROWS at hand, nothing would be read
    live = from_file(model, **options)
    expected = run(live, ROW)
    live.resize_tensor_input(0, (9, 64))
    model.write_bytes(content)
    with pytest.raises(RuntimeError, match="the model has changed"):
        live.allocate_tensors()
    model.write_bytes(layer().to_bytes())
    assert_close(run(live, ROW)[0], expected[0])
    assert_agrees(delegated(layer()), layer(), ROWS)
    assert_agrees(loading(layer(), plan), layer(), ROWS)


def test_a_partition_that_is_compiled_late_is_of_the_same_model(tmp_path):
    def make(seed):
        network = tercel.Network()
        values = unique(network, network.op("TANH", network.input((64,))))
        network.output(network.op("FULLY_CONNECTED", values, noise((48, 1), seed), None))
        return network.to_bytes()

    (path := tmp_path / "model.tflite").write_bytes(make(0))
    live = from_file(path)
    live.allocate_tensors()
    path.write_bytes(make(1))
    with pytest.raises(RuntimeError, match="the model has changed"):
        run(live, [noise((64,))])


def test_weights_that_change_while_they_are_packed_are_not_shared(tmp_path, monkeypatch):
    layer(2).save(path := tmp_path / "model.tflite")
    live, pack = from_file(path), Panels.pack
    monkeypatch.setattr(Panels, "pack", lambda *arguments: path.write_bytes(layer(3).to_bytes()) and pack(*arguments))
    with pytest.raises(RuntimeError, match="the model has changed"):
        live.allocate_tensors()
    monkeypatch.undo()
    assert_agrees(delegated(layer(2)), layer(2), ROW)


def resident_bytes(path):
    mappings = re.findall(rf"{re.escape(str(path))}\n(?:.*\n)*?Rss: *(\d+) kB", Path("/proc/self/smaps").read_text())
    return sum(int(size) << 10 for size in mappings)


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize("reader", ["rows", "constant rows", "declined"])
def test_a_constant_that_nobody_packs_is_not_read(reader, is_saved, tmp_path, monkeypatch):
    network, table = tercel.Network(), np.ones((16384, 512), np.float32)
    rows = network.input((3,), "int32")
    if reader == "declined":
        monkeypatch.delitem(CpuAcc.support.rows, "GATHER")
    found = network.op("GATHER", table, np.array([1, 2, 3], np.int32) if reader == "constant rows" else rows)
    network.output(network.op("TANH", through_tflite(network, found)))
    network.save(path := tmp_path / "model.tflite")
    options = {"cached-network-filepath": tmp_path / "plan", "save-cached-network": True} if is_saved else {}
    inputs = [np.array([0, 5, 7], np.int32)]
    for _ in range(1 + is_saved):
        interpreter = from_file(path, **options)
        assert_close(run(interpreter, inputs)[0], run(reference(network), inputs)[0])
        assert resident_bytes(path) < table.nbytes / 3


def is_mapped(address):
    spans = (line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines())
    return any(int(low, 16) <= address < int(high, 16) for low, high in spans)


def test_one_block_keeps_only_its_own_pages():
    slabs = Slabs()
    blocks = [slabs.allocate((1 << 20) + 8) for _ in range(8)]
    for number, block in enumerate(blocks):
        block[:] = number
    middles, kept = [address_of(block[block.size // 2 :]) for block in blocks], blocks[3].view(np.int64)
    del slabs, blocks, block
    gc.collect()
    assert [is_mapped(address) for address in middles] == [number == 3 for number in range(8)]
    assert (kept.view(np.uint8) == 3).all()


def test_a_large_layer_is_never_in_memory_twice(tmp_path):
    network, size_mib = tercel.Network(), 32
    weights = network.constant(noise((size_mib << 9, 2048), dtype="int8") | 1, (0.01, 0))
    network.output(network.op("FULLY_CONNECTED", network.input((2, 2048)), weights, None))
    network.save(tmp_path / "large.tflite")
    script = f"""if True:
        import sys
        sys.path.insert(0, {str(ROOT / "tests")!r})
        from helpers.running import *

        def peak_mib():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024

        delegate = load_delegate(tercel.library_path())
        before = peak_mib()
        Interpreter(sys.argv[1], experimental_delegates=[delegate]).allocate_tensors()
        print(peak_mib() - before)
    """
    grown_mib = float(subprocess.check_output([sys.executable, "-c", script, tmp_path / "large.tflite"]))
    assert 0.5 * size_mib < grown_mib < 1.6 * size_mib
