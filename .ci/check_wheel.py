"""Checks a wheel's platform tag and runtime, and that its library is stripped and exports only its entry points."""

import email
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

from elftools.elf.elffile import ELFFile
from packaging.requirements import Requirement

ENTRY_POINTS = {"tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate"}
DATA_FILES = {
    "tercel/backends/gpu_acc/kernels/common.cl",
    "tercel/include/tercel.h",
    "tercel/litert/libLiteRtGpuAccelerator.so",
}


def glibc_version(tag):
    return [int(part) for part in tag.split("_")[1:3]]


def runtimes(metadata, machine):
    environment = {"platform_machine": machine, "sys_platform": "linux", "python_version": "3.11", "extra": ""}
    requirements = map(Requirement, email.message_from_bytes(metadata).get_all("Requires-Dist"))
    needed = {each.name for each in requirements if not each.marker or each.marker.evaluate(environment)}
    return needed & {"ai-edge-litert", "tflite-runtime"}


def faults(wheel):
    tag = wheel.stem.split("-")[-1]
    report = subprocess.run(["auditwheel", "show", "--json", wheel], stdout=subprocess.PIPE, check=True).stdout
    found = json.loads(report)["overall_tag"]
    is_manylinux = found.startswith("manylinux_") and found.split("_", 3)[3] == tag.split("_", 3)[3]
    if not is_manylinux or glibc_version(found) > glibc_version(tag):
        yield f"auditwheel finds it to be {found}"

    with zipfile.ZipFile(wheel) as archive:
        library = ELFFile(io.BytesIO(archive.read("tercel/libtercel.so")))
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("/METADATA")))
        yield from (f"it lacks {name}" for name in DATA_FILES - set(archive.namelist()))
    runtime = "tflite-runtime" if library.elfclass == 32 else "ai-edge-litert"
    for machine in ("armv7l", "aarch64") if library.elfclass == 32 else (tag.split("_", 3)[3],):
        if runtimes(metadata, machine) != {runtime}:
            yield f"under a kernel for {machine}, its one runtime should be {runtime}"

    if library.get_section_by_name(".symtab") or library.get_section_by_name(".debug_info"):
        yield "the library is not stripped"
    symbols = library.get_section_by_name(".dynsym").iter_symbols()
    exports = {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
    foreign = {name for name in exports if not name.startswith("tercel_")}
    if foreign != ENTRY_POINTS:
        yield f"the library exports {sorted(foreign)}, and should export {sorted(ENTRY_POINTS)}"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    sys.exit("\n".join(f"{path.name}: {fault}" for fault in faults(path)) or 0)
