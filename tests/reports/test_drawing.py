"""The optimized graph as data, and the option serialize-to-dot."""

import os
import re

import pytest

import tercel
from helpers.host_models import assert_agrees, branching, dense, mixed, size_of, through_tflite, with_xnnpack
from helpers.running import delegated, noise, run, seeded_inputs
from tercel.host import dot
from tercel.reports.drawing.boxes import Box, Drawing, draw_reports
from tercel.reports.observing import observe


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dot, "_unwritable", set())


def drawn(model, inputs=None, **options):
    with observe() as reports:
        interpreter = delegated(model, {"serialize-to-dot": "graph.dot", **options})
    run(interpreter, inputs or seeded_inputs(interpreter))
    return draw_reports(reports)


def links(drawing):
    names = [box.title if box.backend else box.kind for box in drawing.boxes]
    return sorted((names[link.source], names[link.target], link.shape) for link in drawing.links)


def ladder(rungs):
    network = tercel.Network()
    tensor = network.input((1, 4))
    for _ in range(rungs):
        tensor = through_tflite(network, network.op("TANH", tensor))
    network.output(tensor)
    return network


def test_links_cross_partitions_and_declined_operators(backend):
    drawing = drawn(mixed(), **backend)
    assert links(drawing) == [
        ("ADD", "output", (1, 6)),
        ("CAST", "ADD", (1, 6)),
        ("CAST", "CAST", (1, 6)),
        ("FULLY_CONNECTED", "ADD", (1, 6)),
        ("FULLY_CONNECTED", "CAST", (1, 6)),
        ("input", "FULLY_CONNECTED", (1, 8)),
    ]
    boxes = {box.title: box for box in drawing.boxes}
    reason = "the types (float64 -> float32) are not supported"
    assert boxes["CAST"] == Box("declined", 0, "CAST", (reason,), "TFLite", (2,))
    assert (boxes["ADD"].backend, boxes["ADD"].partition, boxes["ADD"].steps) == (backend["backends"], 1, (0,))


def test_fused_operators_share_a_box_and_shapes_follow_a_resize(tmp_path):
    assert links(drawn(dense(), [noise((5, 8))])) == [
        ("FULLY_CONNECTED", "output", (5, 4)),
        ("FULLY_CONNECTED+RELU", "FULLY_CONNECTED", (5, 6)),
        ("input", "FULLY_CONNECTED+RELU", (5, 8)),
    ]
    text = (tmp_path / "graph.dot").read_text()
    assert r'label="FULLY_CONNECTED+RELU\nCpuAcc #0-1\n' in text
    assert '[label=" 5x6 float32"]' in text


def test_an_output_keeps_its_link_when_a_pass_removes_or_copies_it():
    network = tercel.Network()
    data = network.input((2, 3))
    same = network.op("RESHAPE", network.op("TANH", data), [2, 3])
    network.output(same, network.op("RESHAPE", data, [6]))
    drawing = drawn(network)
    assert [shape for _, target, shape in links(drawing) if target == "output"] == [(6,), (2, 3)]
    assert ("COPY", "output", (6,)) in links(drawing)


def test_shape_arithmetic_draws_no_false_input():
    network = tercel.Network()
    data = through_tflite(network, network.input((2, 3)))
    sizes = network.op("PACK", size_of(network, data, 1), size_of(network, data, 0), values_count=2)
    network.output(network.op("TANH", network.op("RESHAPE", data, sizes, shape=(3, 2))))
    drawing = drawn(network)
    assert [box.kind for box in drawing.boxes].count("input") == 1
    assert [shape for _, target, shape in links(drawing) if target == "output"] == [(3, 2)]


def test_subgraphs_and_partitions_are_clusters_once_after_a_resize(tmp_path):
    interpreter = with_xnnpack(branching(), {"serialize-to-dot": "graph.dot"})
    for batch in (1, 3):
        run(interpreter, [noise((1,), dtype="bool"), noise((batch, 8))])
    text = (tmp_path / "graph.dot").read_text()
    clusters = sorted(re.findall(r"subgraph cluster_(\w+)", text))
    assert clusters == ["0", "0_0", "0_1", "1", "1_0", "1_1", "2", "2_0", "2_1"]
    assert text.count("the types (float64") >= 2


def test_a_model_with_nothing_claimed_is_drawn(tmp_path):
    network = tercel.Network()
    network.output(through_tflite(network, network.input((1, 4))))
    delegated(network, {"serialize-to-dot": "graph.dot"})
    assert (tmp_path / "graph.dot").read_text().count(" -> n") == 3


def test_the_file_is_written_once_for_each_call_however_many_partitions(monkeypatch):
    written = []
    monkeypatch.setattr(dot, "write_atomically", lambda path, content: written.append(content.decode()))
    interpreter = delegated(ladder(12), {"serialize-to-dot": "graph.dot"})
    run(interpreter, [noise((2, 4))])
    assert 1 <= len(written) <= 3
    written.clear()
    runner = interpreter.get_signature_runner()
    for _ in range(2):
        runner(**dict.fromkeys(runner.get_input_details(), noise((3, 4))))
    [text] = written
    assert text.count("cluster_") == 12
    assert "compiled when" not in text


@pytest.mark.parametrize("path", ["missing/graph.dot", ".", "model.tflite"])
def test_a_bad_path_gets_one_warning_and_harms_nothing(path, logged, tmp_path):
    dense().save("model.tflite")
    for _ in range(2):
        assert_agrees(delegated(dense(), {"serialize-to-dot": path}), dense(), [noise((2, 8))])
    [(level, text)] = logged()
    assert level == "WARNING"
    assert text.startswith(f"tercel: serialize-to-dot: cannot write {path}: ")
    assert os.listdir() == ["model.tflite"]
    assert (tmp_path / "model.tflite").read_bytes() == dense().to_bytes()


def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        delegated(dense(), {"serialize-to-dot": "pipe"})
        assert reader.read().startswith(b"digraph")
    assert (tmp_path / "pipe").is_fifo()


def test_names_stay_inside_their_labels():
    boxes = [Box("input", 0, '<b>"]; &lt; \\N\n\udcff\\'), Box("declined", 0, "x" * 20000, ("why",), "TFLite", (0,))]
    text = dot.as_dot(Drawing(boxes))
    assert r'[label="input\n<b>\"]; &amp;lt; \\N\\n\\udcff\\", fillcolor=' in text
    assert len(text.encode()) < 1000
