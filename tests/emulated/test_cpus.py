"""The wheels on emulated CPUs, against this machine's results. `.ci/emulated` builds the systems and runs this."""

import json
from typing import NamedTuple

import numpy as np
import pytest

from emulated.corpus import HALF, cases, inputs_of
from emulated.systems import TESTS, python_on
from helpers.graphs import start
from helpers.quantized_models import Operand, operator
from helpers.running import assert_close, assert_same_bits, reference, run_claimed
from tercel.numerics.contract import HALF_TOLERANCE
from tercel.ops.forms import CASTABLE

# The first needs a sum of 2^23 bytes, and a cast to the same type never becomes a stage.
UNREACHED = {"reduce_sum_int8_to_int64", *(f"cast_to_{dtype}_{dtype}" for dtype in (*CASTABLE, "int16"))}
UNREACHED.add("few_rows")  # it only publishes a number
# A dot product takes the place of these.
ONLY_WITHOUT_DOT = {"gemm_dynamic", "gemv_dynamic", "gemv_int8", "quantize_rows_int16"}
ONLY_WITHOUT_DOT |= {f"gemm_{each}" for each in ("narrow_int8", "narrow_dynamic", "int4_int8", "int4_dynamic")}
OF_BLOCKS = {"gemm_int4_blocks", "gemm_int8_blocks"}


class Cpu(NamedTuple):
    architecture: str
    name: str
    instruction_sets: list[str]  # the default is first
    has_half: bool = False

    @property
    def has_litert(self):
        return self.architecture == "aarch64"


CORTEX_A7 = Cpu("armv7l", "cortex-a7", ["neon", "portable"])
CORE_2 = Cpu("x86_64", "core2duo", ["portable", "vnni-stand-in"])
# Each instruction set runs on the oldest CPU that has it. The narrow ones decline some operators unless named.
RUNS = [
    (Cpu("aarch64", "cortex-a53", ["neon"]), "auto"),
    (Cpu("aarch64", "cortex-a76", ["dotprod", "neon"], has_half=True), "auto"),
    (Cpu("aarch64", "max", ["i8mm", "dotprod", "neon"], has_half=True), "auto"),
    (CORTEX_A7, "auto"),
    (CORTEX_A7, "portable"),
    (Cpu("x86_64", "Nehalem", ["sse4", "portable", "vnni-stand-in"]), "sse4"),
    (CORE_2, "portable"),
]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The folder, and each case with its model and inputs."""
    folder, entries = tmp_path_factory.mktemp("corpus"), []
    for number, case in enumerate(cases()):
        model = case.network.to_bytes()
        inputs = inputs_of(reference(model))
        (folder / f"{number}.tflite").write_bytes(model)
        np.savez(folder / f"{number}.npz", *inputs)
        entries.append((case, model, inputs))
    (folder / "cases.json").write_text(
        json.dumps([(case.name, case.options, case.needs_litert) for case, *_ in entries])
    )
    return folder, entries


def emulate(cpu, *arguments):
    return python_on(cpu.architecture, cpu.name, *arguments)


def check_corpus(corpus, results, cpu, backend, isa="auto"):
    """Asserts that the emulated CPU claims every model and agrees with this one. Returns its report and outputs."""
    folder, entries = corpus
    emulate(cpu, TESTS / "emulated" / "guest.py", folder, results, backend, isa)
    report, outputs, faults = json.loads((results / "report.json").read_text()), {}, []
    for number, (case, model, inputs) in enumerate(entries):
        if case.needs_litert and not cpu.has_litert:
            continue
        record = report["cases"][case.name]
        assert not record["declined"] and (backend == "CpuRef" or not record["fell_back"]), f"{case.name}: {record}"
        with np.load(results / f"{number}.npz") as arrays:
            outputs[case.name] = list(arrays.values())
        expected = run_claimed(model, {"backends": backend, **case.options}, inputs)
        tolerance = HALF_TOLERANCE if "gemm_float16" in record["kernels"] else case.tolerance
        for position, (actual, wanted) in enumerate(zip(outputs[case.name], expected, strict=True)):
            try:
                assert_close(actual, wanted, tolerance)
            except AssertionError as error:
                faults.append(f"{case.name}, output {position}: {error}")
    assert not faults, "\n".join(faults)
    return report, outputs


@pytest.mark.parametrize(("cpu", "isa"), RUNS, ids=[f"{cpu.name}-{isa}" for cpu, isa in RUNS])
def test_every_kernel(corpus, tmp_path, cpu, isa):
    report, outputs = check_corpus(corpus, tmp_path, cpu, "CpuAcc", isa)
    assert report["usable"] == cpu.instruction_sets
    assert report["default"] == cpu.instruction_sets[0]

    for case in (case for case, *_ in corpus[1] if case.name in outputs):
        asks_for_half = HALF.items() <= case.options.items() and "half" in case.name
        assert ("gemm_float16" in report["cases"][case.name]["kernels"]) == (asks_for_half and cpu.has_half), case.name
        if asks_for_half and not cpu.has_half:
            assert_same_bits(outputs[case.name], outputs[case.name.replace("half", "float32")])

    reached = {kernel for record in report["cases"].values() for kernel in record["kernels"]}
    excused = UNREACHED | (ONLY_WITHOUT_DOT | OF_BLOCKS if "dot_int8" in report["kernels"] else set())
    excused |= set() if cpu.has_litert else OF_BLOCKS
    assert sorted(set(report["kernels"]) - reached - excused) == []


def test_cpu_ref_where_numpy_has_32_bit_integers(corpus, tmp_path):
    check_corpus(corpus, tmp_path, CORTEX_A7, "CpuRef")


def test_a_cpu_without_sse4_leaves_bytes_to_tflite(tmp_path):
    operator("TANH", "int8", Operand((8,))).save(tmp_path / "model.tflite")
    script = "import sys; from helpers.running import *; print(*unclaimed(delegated(open(sys.argv[1], 'rb').read())))"
    assert emulate(CORE_2, "-c", script, tmp_path / "model.tflite").split() == ["TANH"]


@pytest.mark.parametrize("masked", ["f16c", "fma"])
def test_a_masked_feature_is_not_used(tmp_path, masked):
    """Winograd's filters are transformed, a product is folded, and weights are exact as halves."""
    net, x = start((1, 16, 16, 32))
    weights = net.op("FULLY_CONNECTED", np.ones((40, 32), np.float32), np.eye(32, dtype=np.float32), None)
    means = net.op("MEAN", net.conv(x, size=3), [1, 2])
    net.output(net.op("FULLY_CONNECTED", means, np.ones((64, 32), np.float32), None), net.op("ADD", means, weights))
    net.save(tmp_path / "model.tflite")
    script = """if True:
        import sys
        from helpers import running
        from tercel.plan.machine import instruction_sets
        running.run_claimed(open(sys.argv[1], 'rb').read(), {})
        print(*instruction_sets())
    """
    cpu = Cpu("x86_64", f"Haswell,-{masked}", [])
    assert emulate(cpu, "-c", script, tmp_path / "model.tflite").split()[0] == "sse4"
