"""The folders of native/ include one another in one direction."""

import re

from helpers.running import ROOT

NATIVE = ROOT / "native"
KERNELS = ("common", "elementwise", "products", "layers", "movement", "rows", "recurrent", "extensions")
# A file may include from its own folder, and from those before it.
FOLDERS = (
    *("include", "base", "simd"),
    *(f"kernels/{family}" for family in KERNELS),
    *("kernels", "runtime", "opencl", "program", "options", "tflite", "python", "plugin", "litert"),
)


def folder_of(path):
    return path.parent.relative_to(NATIVE).as_posix()


def test_includes_run_in_one_direction():
    sources = [*NATIVE.rglob("*.h"), *NATIVE.rglob("*.cc")]
    assert set(map(folder_of, sources)) == set(FOLDERS)
    backwards = [
        f"{source.relative_to(NATIVE)} includes {header}"
        for source in sources
        for header in re.findall(r'^\s*#\s*include "(.*)"', source.read_text(), re.MULTILINE)
        if FOLDERS.index(folder_of(NATIVE / header)) > FOLDERS.index(folder_of(source))
    ]
    assert not backwards
