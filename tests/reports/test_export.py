"""A profile as CSV, as a trace and as a page, and the flags that write them."""

import base64
import csv
import dataclasses
import hashlib
import io
import itertools
import json
import math
import os
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tercel
from helpers.host_models import through_tflite
from helpers.running import noise
from tercel.reports.drawing.boxes import Box, Drawing, Link
from tercel.reports.drawing.layout import BOX_HEIGHT, BOX_WIDTH, lay_out
from tercel.reports.export import as_csv, as_html, as_trace
from tercel.reports.profile.rows import Event, Peak, Profile, Row

HOSTILE = "=1+1</script><!--<img src=x>\"', $data\\\r\n\x1b\udcff"
SHOWN = r"""=1+1</script><!--<img src=x>"', $data\\r\n\x1b\udcff"""
ROW = Row(
    *(0, 0, 0, (3, 4), "CONV_2D+ADD", "out", "CpuAcc", "float32", "NHWC", "gemm", "3x3 s1"),
    *(((1, 8, 8, 3), ()), (4, 3, 3, 3), ((1, 8, 8, 4),), 10, 0.5, 0.25, 1.0, 0.75, 0.5, 1.0, 0.002, 4.0, None, 2224),
)


def profile_of(*rows, timeline=(), model="model"):
    return Profile(model, 1, 10, 3, 0.5, list(rows), [], [], 0, 0, Peak({"float32": 50.0}, 10.0), list(timeline))


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


def slices(text):
    return [event for event in json.loads(text)["traceEvents"] if event["ph"] == "X"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements = []  # a tag, its attributes and its text
        self.feed(text)
        data, self.script = (text for tag, _, text in self.elements if tag == "script")
        self.data = json.loads(data)

    def handle_starttag(self, tag, attrs):
        self.elements.append([tag, dict(attrs), ""])

    def handle_data(self, data):
        if self.elements and data.strip():
            self.elements[-1][2] += data


def test_csv_has_every_field():
    [record] = records(as_csv(profile_of(ROW)))
    assert list(record) == [field.name for field in dataclasses.fields(Row)]
    assert ",".join(record.values()) == (
        "0,0,0,3 4,CONV_2D+ADD,out,CpuAcc,float32,NHWC,gemm,3x3 s1,1x8x8x3 scalar,4x3x3x3,1x8x8x4,"
        "10,0.5,0.25,1.0,0.75,0.5,1.0,0.002,4.0,,2224,,,False"
    )


@pytest.mark.parametrize("name", ["=A1", "+A1", "-A1", "@SUM(A1)", "  =A1", "'a", "007", "1e5", HOSTILE])
def test_a_spreadsheet_takes_names_as_text(name):
    text = as_csv(profile_of(dataclasses.replace(ROW, op=name, name=name)))
    [record] = records(text)
    assert record["op"] == record["name"] == "'" + (SHOWN if name == HOSTILE else name)
    assert len(text.encode().splitlines()) == 2


def test_slices_nest_in_spite_of_rounding():
    timeline = [Event(1, 0.0, 0.4000006), Event(1, 0.4000001, 0.6000009), Event(0, 0.0, 1.0), Event(0, 1.0, 0.25)]
    odd = dataclasses.replace(ROW, op=HOSTILE, peak_share=math.inf)
    events = slices(as_trace(profile_of(ROW, odd, timeline=timeline)))
    assert [(event["name"], event["ts"], event["dur"]) for event in events] == [
        ("CONV_2D+ADD", 0, 1000),
        (SHOWN, 0, 400.001),
        (SHOWN, 400.001, 599.999),
        ("CONV_2D+ADD", 1000, 250),
    ]
    assert events[0]["args"]["kernel"] == "gemm"


def test_the_page_keeps_names_as_text_and_loads_nothing():
    row = dataclasses.replace(ROW, op=HOSTILE, name=HOSTILE, remark=HOSTILE, peak_share=math.nan)
    drawing = Drawing([Box("step", 0, HOSTILE, (HOSTILE,), "CpuAcc", (3, 4), 0, (0,))])
    page, plain = Page(as_html(profile_of(row, model=HOSTILE), drawing)), Page(as_html(profile_of(), Drawing()))
    assert [element[:2] for element in page.elements] == [element[:2] for element in plain.elements]
    [box] = page.data["graph"]["boxes"]
    assert page.data["rows"][0]["name"] == box["title"] == box["notes"][0] == SHOWN
    assert ["h1", {}, SHOWN] in page.elements
    assert not re.search("innerHTML|outerHTML|insertAdjacentHTML|document.write", page.script)
    [policy] = [attributes["content"] for _, attributes, _ in page.elements if "http-equiv" in attributes]
    assert policy.startswith("default-src 'none';")
    assert f"'sha256-{base64.b64encode(hashlib.sha256(page.script.encode()).digest()).decode()}'" in policy
    assert set(re.findall(r'byId\("([\w-]+)"\)', page.script)) <= {each.get("id") for _, each, _ in page.elements}


@given(st.sets(st.tuples(st.integers(0, 15), st.integers(0, 15)), min_size=10, max_size=40))
def test_nothing_in_a_layout_passes_through_a_box(pairs):
    links = [Link(max(pair), min(pair), "float32", ()) for pair in sorted(pairs) if pair[0] != pair[1]]
    layout = lay_out(Drawing([Box("step", number // 16, "") for number in range(18)], links))
    assert all(0 <= x <= layout.width - BOX_WIDTH and 0 <= y <= layout.height - BOX_HEIGHT for x, y in layout.corners)
    for (x, y), (other_x, other_y) in itertools.combinations(layout.corners, 2):
        assert abs(x - other_x) > BOX_WIDTH or abs(y - other_y) > BOX_HEIGHT
    for link, route in zip(links, layout.routes, strict=True):
        (from_x, from_y), (to_x, to_y) = layout.corners[link.source], layout.corners[link.target]
        assert (route[0], route[-1]) == ((from_x + BOX_WIDTH / 2, from_y + BOX_HEIGHT), (to_x + BOX_WIDTH / 2, to_y))
        for ((x1, y1), (x2, y2)), (x, y) in itertools.product(itertools.pairwise(route), layout.corners):
            assert y1 < y2
            assert y2 <= y or y1 >= y + BOX_HEIGHT or max(x1, x2) < x or min(x1, x2) > x + BOX_WIDTH


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = tercel.Network()
    hidden = network.op("FULLY_CONNECTED", network.input((1, 8)), noise((6, 8)), None, name="=</script>")
    network.output(network.op("ADD", through_tflite(network, hidden), hidden))
    network.save("model.tflite")

    def run(name, *flags):
        words = [sys.executable, "-m", "tercel", name, "model.tflite", *flags]
        return subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)

    return run


def test_profile_writes_the_same_rows_everywhere(command, tmp_path):
    done = command("profile", "--runs", "3", "--json", "--csv", "a.csv", "--trace", "a.json", "--html", "a.html")
    assert (done.returncode, done.stderr) == (0, "")
    rows = json.loads(done.stdout)["rows"]
    sheet, page = records((tmp_path / "a.csv").read_text()), Page((tmp_path / "a.html").read_text("utf-8"))
    for copy in (sheet, page.data["rows"]):
        assert [(row["op"], float(row["mean_ms"])) for row in copy] == [(row["op"], row["mean_ms"]) for row in rows]
    assert sheet[0]["name"] == "'=</script>"
    ops = ["FULLY_CONNECTED", "CAST", "CAST", "ADD"]
    assert [event["name"] for event in slices((tmp_path / "a.json").read_text())] == ops
    boxes = [box for box in page.data["graph"]["boxes"] if box["backend"]]
    assert {box["title"]: [rows[row]["op"] for row in box["rows"]] for box in boxes} == {op: [op] for op in ops}


def test_explain_draws_to_a_file_or_to_standard_output(command, tmp_path):
    printed, written = (command("explain", "--shape", "3,8", "--dot", *path) for path in ([], ["a.dot"]))
    assert (printed.returncode, printed.stderr, written.returncode, written.stderr) == (0, "", 0, "")
    assert printed.stdout == (tmp_path / "a.dot").read_text()
    assert '[label=" 3x8 float32"]' in printed.stdout
    assert "2 of 4 operators claimed" in written.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--csv", "a.csv", "--html", "no/a.html"], "cannot write no/a.html: No such file or directory"),
        (["--trace", "./model.tflite"], "cannot write ./model.tflite: it is an input"),
        (["--csv", "a", "--html", "./a"], "--csv and --html cannot both write to ./a"),
        (["--json", "--csv", "-"], "--json and --csv cannot both write to standard output"),
    ],
)
def test_a_bad_path_is_reported_before_anything_runs(command, flags, message):
    done = command("profile", "--input", "missing.npy", *flags)
    assert (done.returncode, done.stdout, done.stderr) == (2, "", f"tercel: {message}\n")
    assert os.listdir() == ["model.tflite"]
