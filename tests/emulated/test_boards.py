"""Plans that are made here with --target, in a C program that is built from a release's archive and runs on Arm."""

import functools
import json
import os
import subprocess

import numpy as np
import pytest

import tercel
from emulated.corpus import cases, inputs_of
from emulated.systems import SYSTEMS, emulator, python_on
from helpers.c_programs import run_example
from helpers.running import ROOT, assert_close, noise, reference, run, run_claimed
from helpers.saved_plans import OPTIONS, RESIZABLE
from tercel.commands.compile.targets import CPUS
from tercel.numerics.contract import HALF_TOLERANCE, WINOGRAD_TOLERANCE
from tercel.plan.arm_kernels import arm_instruction_set, described_arm_kernels

# qemu's CPU for one target of each kind.
TARGETS = {"armv7": "cortex-a7", "cortex-a53": "cortex-a53", "cortex-a76": "cortex-a76", "neoverse-n2": "max"}
TRIPLES = {"aarch64": "aarch64-linux-gnu.2.35", "armv7l": "arm-linux-gnueabihf.2.35"}
CASES = ("classifier", "layers", "chain", "products", "dynamic range", "norms and attention", "float32 Winograd f4")


@functools.cache
def _example(architecture):
    root, tflite = SYSTEMS / architecture, SYSTEMS / architecture / "site" / "pymicro_wakeword" / "lib"
    variables = os.environ | {"PKG_CONFIG_PATH": str(root / "archive" / "lib" / "pkgconfig")}
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "tercel"], env=variables, text=True).split()
    compiler = [ROOT / "build/wheels/tools/bin/python", "-m", "ziglang", "cc", "-target", TRIPLES[architecture], "-O1"]
    source, program = root / "archive/share/tercel/saved_plan.c", root / f"saved_plan_{os.getpid()}"
    subprocess.run([*compiler, source, "-o", program, *flags, f"-L{tflite}", "-ltensorflowlite_c"], check=True)
    return ["-E", f"LD_LIBRARY_PATH={root / 'archive' / 'lib'}:{tflite}", program]


def on_board(target, folder, network, feeds, options, cpu=None, **keywords):
    """What the program said, and the bytes of its outputs."""
    architecture = CPUS[target].architecture
    program = [*emulator(architecture, cpu or TARGETS[target]), *_example(architecture)]
    network.save(folder / "model.tflite")
    tercel.compile(folder / "model.tflite", folder / "plan", target=target, options=OPTIONS | options, **keywords)
    variables = {f"TERCEL_{name.upper().replace('-', '_')}": str(value) for name, value in options.items()}
    return run_example(program, folder, network, feeds, resize="shapes" in keywords, **variables)


def assert_ran(said, content, expected, tolerance):
    assert "tercel: using the saved plan" in said[0]
    assert not [line for line in said if "not used" in line or "exit" in line]
    assert len(content) == sum(each.nbytes for each in expected)
    for wanted, end in zip(expected, np.cumsum([each.nbytes for each in expected]), strict=True):
        actual = np.frombuffer(content[end - wanted.nbytes : end], wanted.dtype).reshape(wanted.shape)
        assert_close(actual, wanted, tolerance)


@pytest.mark.parametrize("target", TARGETS)
def test_the_kernel_table_is_the_real_librarys(target):
    architecture, name, has_half, *_ = CPUS[target]
    script = "import json; from tercel.plan.machine import *; print(json.dumps(described_sets()))"
    real = json.loads(python_on(architecture, TARGETS[target], "-c", script))
    position, best = next(item for item in enumerate(real) if item[1]["usable"])
    isa = arm_instruction_set(architecture, name, has_half)
    assert (best["name"], best["lanes"], position) == (name, isa.lanes, isa.kernels["chain"].id.isa)
    assert described_arm_kernels(architecture, name, has_half) == best["kernels"]


@pytest.mark.parametrize("target", TARGETS)
def test_a_plan_from_here_gives_this_machines_answers(target, tmp_path):
    for case in (case for case in cases() if any(part in case.name for part in CASES) and "int16" not in case.name):
        inputs = inputs_of(reference(case.network))
        print(case.name)
        said, content = on_board(target, tmp_path, case.network, [inputs], case.options)
        tolerance = HALF_TOLERANCE if "half" in case.name else max(case.tolerance, WINOGRAD_TOLERANCE)
        assert_ran(said, content, run_claimed(case.network, case.options, inputs), tolerance)


@pytest.mark.parametrize("target", ["armv7", "cortex-a76"])
@pytest.mark.parametrize("name", ["image", "two partitions", "while", "variables"])
def test_a_range_of_shapes(target, name, tmp_path):
    make, shape = RESIZABLE[name]
    feeds, oracle = [[noise(shape(length))] for length in range(1, 70)], reference(make())
    said, content = on_board(target, tmp_path, make(), feeds, {}, shapes=[shape(range(1, 70))])
    assert_ran(said, content, [each for feed in feeds for each in run(oracle, feed)], WINOGRAD_TOLERANCE)


def test_a_better_cpu_runs_the_plan_and_a_lesser_one_falls_back(tmp_path):
    make, shape = RESIZABLE["image"]
    feeds = [[noise(shape(1))]]
    said, content = on_board("cortex-a53", tmp_path, make(), feeds, {}, cpu="cortex-a76")
    assert_ran(said, content, run(reference(make()), feeds[0]), WINOGRAD_TOLERANCE)
    said, fallback = on_board("cortex-a76", tmp_path, make(), feeds, {}, cpu="cortex-a53")
    assert "it was made for a CPU with dotprod, which this one lacks" in said[0]
    assert_close(*(np.frombuffer(each, np.float32) for each in (fallback, content)), WINOGRAD_TOLERANCE)
