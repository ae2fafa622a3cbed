"""Plans for other machines, as far as this one can run them. tests/emulated runs those for Arm."""

import pytest

import tercel
from helpers.host_models import dense
from helpers.running import assert_close, noise, reference, run
from helpers.saved_plans import OPTIONS, RESIZABLE, loading, quantized, reasons
from tercel.commands.compile.targets import CPUS, name_of_target
from tercel.plan.machine import architecture, instruction_sets

HERE = [name for name, cpu in CPUS.items() if (cpu.architecture, cpu.has_half) == (architecture(), False)]
RUNNABLE = [name for name in HERE if CPUS[name].instruction_set in instruction_sets()][:3]


@pytest.fixture
def compile_for(tmp_path):
    def compile_for(target, network, options=OPTIONS, **keywords):
        network.save(tmp_path / "model.tflite")
        return tercel.compile(tmp_path / "model.tflite", tmp_path / "plan", target=target, options=options, **keywords)

    return compile_for


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("name", ["image", "while", "sizes from data"])
def test_a_plan_for_a_lesser_cpu_runs_here_over_its_range(target, name, compile_for, tmp_path, requests, logged):
    make, shape = RESIZABLE[name]
    result = compile_for(target, make(), shapes=[shape(range(1, 60))])
    assert (result.target, result.instruction_set) == (target, CPUS[target].instruction_set)
    requests.clear()
    interpreter = loading(make(), tmp_path / "plan")
    for length in range(1, 60):
        inputs = [noise(shape(length))]
        assert_close(run(interpreter, inputs)[0], run(reference(make()), inputs)[0], 1e-4)
    assert name == "sizes from data" or (requests, reasons(logged)) == ([], [])


@pytest.mark.parametrize("target", RUNNABLE[:1])
def test_a_missing_shape_is_compiled_for_the_plans_own_claim(target, compile_for, tmp_path):
    """Without SSE4.1, 8-bit operators are declined."""
    net = quantized()
    net.output(net.op("TANH", net.input((-1, 4))))
    compile_for(target, net)
    inputs = [noise((2, 8), dtype="int8"), noise((5, 4))]
    assert_close(run(loading(net, tmp_path / "plan"), inputs)[1], run(reference(net), inputs)[1])


def test_a_plan_for_another_architecture_says_so(compile_for, tmp_path, logged):
    target = "armv7" if architecture() == "aarch64" else "Raspberry Pi 5"
    result = compile_for(target, dense(), threads=4)
    assert (result.threads, result.claimed) == (4, result.operators)
    loading(dense(), tmp_path / "plan")
    assert reasons(logged) == [
        f"it was made for {CPUS[result.target].architecture}, and this program is for {architecture()}"
    ]


def test_each_name_is_one_targets():
    for name, cpu in CPUS.items():
        assert {name_of_target(each.upper().replace("-", "_")) for each in (name, *cpu.boards)} == {name}


def test_a_mistake_writes_nothing(compile_for, tmp_path):
    with pytest.raises(tercel.TercelError, match="unknown target 'z80': expected one of armv7, "):
        compile_for("z80", dense())
    with pytest.raises(tercel.TercelError, match="the option isa must be auto"):
        compile_for("cortex-a76", dense(), {"isa": instruction_sets()[0]})
    assert not (tmp_path / "plan").exists()
