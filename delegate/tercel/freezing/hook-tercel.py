"""Tells PyInstaller what it cannot see: the libraries, and the modules that only those or a table import."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

from tercel.base.library import built_file, library_path

# The commands would bring in onnx, pillow and every runtime that is installed.
_NOT_FOR_THE_DELEGATE = {"__main__", "cli", "commands", "console", "freezing", "harness", "testing", "tflite"}

binaries = [(library_path(), "tercel"), (built_file("litert/libLiteRtGpuAccelerator.so"), "tercel/litert")]
datas = collect_data_files("tercel", includes=["**/*.cl"])
hiddenimports = collect_submodules("tercel", lambda name: _NOT_FOR_THE_DELEGATE.isdisjoint(name.split(".")[1:2]))
