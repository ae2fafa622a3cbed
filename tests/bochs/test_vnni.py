"""The kernels for VNNI give the same bits as those without it. `.ci/bochs` runs this.

The plans are made here, and a C program runs them, since Python would take an hour under Bochs.
"""

import hashlib
import re
import subprocess

import tercel
from bochs.machine import WORK, install, run_on_bochs
from emulated.corpus import Case, cases, inputs_of
from helpers.c_programs import build
from helpers.narrow_weights import INT4
from helpers.running import ROOT, reference, run_claimed

TWINS = {"x86-64-v3-vnni": "x86-64-v3", "x86-64-v4-vnni": "x86-64-v4"}
CASES = ("int8 layers", "int8 products", "int8 classifier", "integer Winograd", "int16 layers", "int16 Winograd")
CASES += ("dynamic range",)
EVEX_LIBRARY = WORK / "site" / "tercel" / "libtercel.so"


def _int4_products():
    """The corpus also has these behind a DEQUANTIZE, which the C library refuses."""
    network = tercel.Network()
    for rows in (1, 13):
        weights, _ = INT4[0].add_to(network, (53, 2496))
        stored = network.input((rows, 2496), "int8", quantization=(0.02, -3))
        network.output(network.op("FULLY_CONNECTED", stored, weights, None, quantization=(0.5, 5)))
    return Case("int4 products", network)


def test_the_bits_are_those_without_vnni(tmp_path):
    (root := tmp_path / "root").mkdir()
    install(root, build(ROOT / "examples" / "saved_plan.c", tmp_path), EVEX_LIBRARY)
    chosen = [*(case for case in cases() if any(each in case.name for each in CASES)), _int4_products()]
    script, on_this_machine = [], {}
    for number, case in enumerate(chosen):
        options, inputs = case.options | {"claim-all": True, "number-of-threads": 1}, inputs_of(reference(case.network))
        case.network.save(root / f"{number}.tflite")
        (root / f"{number}.in").write_bytes(b"".join(each.tobytes() for each in inputs))
        outputs = run_claimed(case.network, options, inputs)
        if all(each.dtype.kind != "f" for each in outputs):
            on_this_machine[number] = hashlib.md5(b"".join(each.tobytes() for each in outputs)).hexdigest()
        variables = " ".join(f"TERCEL_{name.upper().replace('-', '_')}={value}" for name, value in options.items())
        for target in (*TWINS, *TWINS.values()):
            tercel.compile(root / f"{number}.tflite", root / f"{number}.{target}", target=target, options=options)
            run = f"{variables} saved_plan {number}.tflite {number}.{target} {number}.in out"
            script.append(f"{run} && echo result {number} {target} $(md5sum < out)")
    said = run_on_bochs(root, "\n".join(script), tmp_path)
    assert "tercel:" not in said  # such as that a plan is not used
    digests = {
        (int(number), target): digest for number, target, digest in re.findall(r"result (\d+) (\S+) (\w+)", said)
    }
    assert len(digests) == 4 * len(chosen), said
    assert len(on_this_machine) > len(chosen) / 2
    for number, case in enumerate(chosen):
        for target, twin in TWINS.items():
            assert digests[number, target] == on_this_machine.get(number, digests[number, twin]), (case.name, target)


def _vnni_instructions(library):
    """The encoding and the text of each of those with 256 bits."""
    listing = subprocess.run(
        ["objdump", "-d", "--no-addresses", "--insn-width=16", library], capture_output=True, text=True
    )
    return re.findall(r"^\s+(\w\w) .*\t(?:\{vex\} )?(vpdp\w+ +%ymm.*)$", listing.stdout, re.M)


def test_the_installed_library_differs_only_in_their_encoding():
    vex, evex = map(_vnni_instructions, (tercel.library_path(), EVEX_LIBRARY))
    assert ({first for first, _ in vex}, {first for first, _ in evex}) == ({"c4"}, {"62"})
    assert [text for _, text in vex] == [text for _, text in evex]
    assert {text.split()[0] for _, text in vex} == {"vpdpbusd", "vpdpwssd"}
