"""Boots Linux on Bochs's Tiger Lake, with a folder as its whole file system."""

import os
import re
import shutil
import subprocess

import pytest

from helpers.running import ROOT

WORK = ROOT / "build" / "bochs"
# This Bochs announces these features, and Linux stumbles over how it has them.
_KERNEL_FLAGS = "console=ttyS0 quiet mitigations=off cryptomgr.notests noxsaves clearcpuid=xsaves,xsavec,fsrm,pku,ospke"
_SETTINGS = """
megs: 1024
cpu: model=tigerlake, ips=100000000, ignore_bad_msrs=1
clock: sync=none
display_library: term
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
sound: driver=dummy
speaker: enabled=0
log: bochs.log
panic: action=fatal
"""


def install(root, program, *libraries):
    """Copies a program to /bin, and these libraries and the others that it needs to /lib."""
    needed = re.findall(r"(/\S+) \(0x", subprocess.run(["ldd", program], capture_output=True, text=True).stdout)
    for path in (*needed, *libraries):
        folder = root / ("lib64" if "ld-linux" in str(path) else "lib")
        folder.mkdir(exist_ok=True)
        shutil.copy(path, folder)
    (root / "bin").mkdir(exist_ok=True)
    shutil.copy(program, root / "bin")


def run_on_bochs(root, script, folder):
    """What the shell script has printed. `folder` is for the machine's own files."""
    if not (shutil.which("bochs") and (WORK / "vmlinuz").exists()):
        pytest.skip("needs Bochs and a kernel, which .ci/bochs installs")
    install(root, "/bin/busybox")
    start = "#!/bin/busybox sh\n/bin/busybox --install -s /bin\nmkdir /proc\nmount -t proc proc /proc\n"
    (root / "init").write_text(f"{start}export LD_LIBRARY_PATH=/lib\n{script}\nsleep 1\npoweroff -f\n")
    (root / "init").chmod(0o755)
    (disc := folder / "disc").mkdir()
    subprocess.run(f"find . | cpio --quiet -o -H newc > {disc / 'initrd'}", shell=True, cwd=root, check=True)
    for path in (WORK / "vmlinuz", "/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32"):
        shutil.copy(path, disc)
    (disc / "isolinux.cfg").write_text(
        f"default linux\nlabel linux\nkernel vmlinuz\nappend initrd=initrd {_KERNEL_FLAGS}\n"
    )
    boot = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    subprocess.run(["xorriso", "-as", "mkisofs", "-quiet", *boot, "-o", folder / "boot.iso", disc], check=True)
    (folder / "bochsrc").write_text(_SETTINGS)
    (folder / "debugger").write_text("continue\nquit\n")
    command = ["script", "-qc", "bochs -q -f bochsrc -rc debugger", "screen"]  # it wants a terminal
    variables = os.environ | {"TERM": "vt100"}
    subprocess.run(
        command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, timeout=1800
    )
    return (folder / "console").read_text(errors="replace")
