import logging

import pytest

import tercel
from helpers.host_models import REF, branching, dense, mixed
from helpers.running import assert_claimed, delegated, noise, run

INFO = REF | {"logging-severity": "info"}
STRICT = REF | {"disable-tflite-runtime-fallback": True}


def test_silence_when_everything_is_claimed(logged, caplog):
    caplog.set_level(logging.DEBUG)
    assert_claimed(delegated(dense(), REF))
    assert logged() == []


def test_one_warning_for_each_model(logged):
    for seed in (0, 0, 1, 0):
        run(delegated(mixed(seed), REF), [noise((2, 8))])
    [(level, text), second] = logged()
    assert level == "WARNING"
    assert "2 of 4 operators itself (2 CAST)" in text
    assert second == (level, text)


def test_one_warning_for_a_model_with_several_subgraphs(logged):
    for _ in range(2):
        delegated(branching(), REF)
    [(_, text)] = logged()
    assert "5 of 11 operators itself (4 CAST, 1 IF)" in text


def test_info_gives_each_reason(logged):
    delegated(mixed(), INFO)
    (level, cast), (_, back), (_, summary) = logged()
    assert level == "INFO"
    assert cast.startswith("tercel: declined operator 1 CAST (float32[1, 6] -> float64[1, 6]): the ")
    assert back.endswith("2 CAST (float64[1, 6] -> float32[1, 6]): the types (float64 -> float32) are not supported")
    assert summary == "tercel: claimed 2 of 4 operators (2 on CpuRef)"


def test_the_option_or_the_logger_silences_the_warning(logged, caplog):
    delegated(mixed(0), REF | {"logging-severity": "error"})
    caplog.set_level(logging.ERROR, "tercel")
    caplog.handler.setLevel(logging.NOTSET)
    delegated(mixed(1), REF)
    assert logged() == []


def test_a_name_from_the_model_cannot_drive_the_terminal(logged):
    network = tercel.Network()
    network.output(network.op("bad\x1b[2J\n%s", network.input((2,)), shape=(2,), custom_options=b""))
    delegated(network, INFO)
    assert r"declined operator 0 bad\x1b[2J\n%s (" in logged()[0][1]


def test_info_reaches_stderr_without_any_set_up(run_script):
    script = f"""
        Interpreter("model.tflite", experimental_delegates=[load_delegate({tercel.library_path()!r}, {INFO})])
    """
    assert run_script(script, mixed()).stderr.count("tercel: declined operator") == 2


def test_fallback_can_be_forbidden():
    assert_claimed(delegated(dense(), STRICT))
    with pytest.raises((RuntimeError, ValueError), match=r"2 of 4 operators are declined: 1 CAST .*; 2 CAST \(the ty"):
        delegated(mixed(), STRICT)


def test_the_warning_names_its_model(run_script):
    script = f"""
        Interpreter("model.tflite", experimental_delegates=[load_delegate({tercel.library_path()!r}, {REF})])
    """
    assert "tercel: model.tflite: TFLite runs 2 of 4" in run_script(script, mixed()).stderr


def test_no_warning_about_what_costs_nothing(logged):
    network = tercel.Network()
    network.output(network.op("ABS", network.input((2,))), network.op("RESHAPE", network.input((2,), "string"), [1, 2]))
    assert "RESHAPE" in [op["op_name"] for op in delegated(network, REF)._get_ops_details()]
    assert logged() == []
