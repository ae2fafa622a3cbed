"""Which instruction set is chosen without the isa option."""

import dataclasses

from layers import convolution
from support import check, delegated, unclaimed
from tercel.backends.cpu_acc import backend
from tercel.backends.cpu_acc.kernels import instruction_set, instruction_sets
from tercel.host.report import observe


def test_one_that_has_never_run_on_hardware_is_not_the_default():
    assert "vnni" not in instruction_set("auto").name
    assert instruction_set("auto").name == instruction_sets()[0]


def test_a_cpu_with_only_the_portable_kernels_is_left_to_tflite(monkeypatch):
    best = instruction_set("auto")
    monkeypatch.setattr(backend, "instruction_set", lambda name: dataclasses.replace(best, name="portable"))
    model = convolution((1, 8, 8, 4), 4)
    with observe() as reports:
        assert unclaimed(delegated(model)) == ["CONV_2D"]
    assert "TFLite is faster" in reports[0].nodes[0].reason
    check(model, {"isa": best.name})
