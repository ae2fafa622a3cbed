"""On a terminal, a command leads with its verdict and prints few rows."""

import sys

import numpy as np
import pytest

import tercel
from tercel.cli.arguments import parse_arguments


@pytest.fixture
def model(tmp_path):
    net = tercel.Network()
    x = net.op("CUMSUM", net.input((-1, 8)), 1, shape=(-1, 8))
    for _ in range(30):
        net.output(x := net.op("SOFTMAX", x))
    net.save(tmp_path / "long.tflite")
    return str(tmp_path / "long.tflite")


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        (["explain"], "30 of 31 operators claimed"),
        (["profile", "--runs", "2"], "stock takes"),
        (["precision"], "Within bounds"),
        (["compare", "--seconds", "0.01"], "The outputs agree"),
    ],
)
def test_the_verdict_comes_first(model, words, verdict, capsys, monkeypatch):
    monkeypatch.setenv("TERCEL_LOGGING_SEVERITY", "error")

    def lines(*more, is_terminal):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
        arguments = parse_arguments([*words, model, *more])
        assert arguments.command(arguments) == 0
        return capsys.readouterr().out.splitlines()

    brief, whole, piped = lines(is_terminal=True), lines("--all", is_terminal=True), lines(is_terminal=False)
    assert verdict in " ".join(brief[:4]) and "--all" in " ".join(brief[-2:])
    assert len(brief) < 40 and len(brief) + 15 < min(len(whole), len(piped))


def test_a_profile_has_real_shapes_and_stocks_time(model):
    result = tercel.profile(model, runs=2, shapes=[(5, 8)])
    (row,) = (row for row in result.rows if row.op == "CUMSUM")
    assert row.input_shapes == row.output_shapes == ((5, 8),)
    assert result.stock_ms > 0


def test_the_short_table_counts_as_the_verdict_does(tmp_path, capsys, monkeypatch):
    net = tercel.Network()
    weights = net.op("DEQUANTIZE", net.constant(np.ones((4, 8), np.float16)))
    net.output(net.op("FULLY_CONNECTED", net.input((1, 8)), weights))
    net.save(tmp_path / "half.tflite")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    arguments = parse_arguments(["explain", str(tmp_path / "half.tflite")])
    assert arguments.command(arguments) == 0
    text = capsys.readouterr().out
    assert ("1 of 1 operator claimed" in text, "FULLY_CONNECTED" in text, "DEQUANTIZE" in text) == (True, True, False)
