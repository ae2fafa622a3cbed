"""`tercel run`, on scripts that load TFLite's C library themselves."""

import subprocess
import sys

import numpy as np
import pytest

from helpers.c_programs import c_library
from helpers.host_models import with_xnnpack
from helpers.running import assert_same_bits, noise, run
from helpers.saved_plans import RESIZABLE

DECLARATIONS = """
    typedef struct Options Options;
    void* TfLiteModelCreateFromFile(const char*);
    Options* TfLiteInterpreterOptionsCreate(void);
    void* TfLiteInterpreterCreate(void*, const Options*);
    void TfLiteInterpreterDelete(void*);
    int TfLiteInterpreterResizeInputTensor(void*, int, void*, int);
    int TfLiteInterpreterAllocateTensors(void*);
    int TfLiteInterpreterInvoke(void*);
    void* TfLiteInterpreterGetInputTensor(void*, int);
    void* TfLiteInterpreterGetOutputTensor(void*, int);
    size_t TfLiteTensorByteSize(void*);
    int TfLiteTensorCopyFromBuffer(void*, void*, size_t);
    int TfLiteTensorCopyToBuffer(void*, void*, size_t);
"""
CTYPES = """
import ctypes, re
lib, null, pointer = ctypes.CDLL(LIBRARY), None, lambda array: array.ctypes.data
for result, name, parameters in re.findall(r"(\\S+) (TfLite\\w+)\\((.*)\\)", DECLARATIONS):
    kinds = [ctypes.c_char_p if "char" in each else ctypes.c_void_p if "*" in each else ctypes.c_ssize_t
             for each in parameters.split(",") if each != "void"]
    getattr(lib, name).argtypes = kinds
    getattr(lib, name).restype = ctypes.c_int if result == "int" else ctypes.c_void_p
"""
TYPED = """
class Options(ctypes.Structure):
    pass
lib.TfLiteInterpreterOptionsCreate.restype = ctypes.POINTER(Options)
lib.TfLiteInterpreterCreate.argtypes = [ctypes.c_void_p, ctypes.POINTER(Options)]
lib.TfLiteInterpreterCreate.errcheck = lambda result, function, arguments: function.__name__ and result
"""
CFFI = "import cffi, os; ffi = cffi.FFI(); ffi.cdef(DECLARATIONS)\n"
WITH_FFI = "\nnull, pointer = ffi.NULL, ffi.from_buffer"
WAYS = {
    "ctypes": CTYPES,
    "ctypes with types": CTYPES + TYPED,
    "cffi": f"{CFFI}lib = ffi.dlopen(LIBRARY){WITH_FFI}",
    "cffi, declared ahead": f"""{CFFI}ffi.set_source("made", None); ffi.compile()
from made import ffi
lib = ffi.dlopen(LIBRARY){WITH_FFI}""",
    "cffi, compiled": f"""{CFFI}folder = [os.path.dirname(LIBRARY)]
ffi.set_source("made", DECLARATIONS, libraries=["tensorflowlite_c"], library_dirs=folder, runtime_library_dirs=folder)
ffi.compile()
from made import ffi, lib{WITH_FFI}""",
}
USE = """
import numpy as np
model, options = lib.TfLiteModelCreateFromFile(b"model.tflite"), lib.TfLiteInterpreterOptionsCreate()
for given in (null, options, options):
    interpreter, outputs = lib.TfLiteInterpreterCreate(model, given), []
    for x in np.load("inputs.npz").values():
        shape = np.int32(x.shape)
        assert not lib.TfLiteInterpreterResizeInputTensor(interpreter, 0, pointer(shape), x.ndim)
        assert not lib.TfLiteInterpreterAllocateTensors(interpreter)
        source = lib.TfLiteInterpreterGetInputTensor(interpreter, 0)
        assert not lib.TfLiteTensorCopyFromBuffer(source, pointer(x), x.nbytes)
        assert not lib.TfLiteInterpreterInvoke(interpreter)
        result = lib.TfLiteInterpreterGetOutputTensor(interpreter, 0)
        outputs.append(y := np.empty(lib.TfLiteTensorByteSize(result) // 4, np.float32))
        assert not lib.TfLiteTensorCopyToBuffer(result, pointer(y), y.nbytes)
    lib.TfLiteInterpreterDelete(interpreter)
np.savez("outputs.npz", *outputs)
"""


def under_run(folder, way, name):
    """What tercel said, the script's outputs, and those of an Interpreter."""
    if "cffi" in way:
        pytest.importorskip("cffi")
        pytest.importorskip("setuptools")
    make, shape = RESIZABLE[name]
    inputs, interpreter = [noise(shape(length)) for length in (6, 9, 20)], with_xnnpack(make())
    make().save(folder / "model.tflite")
    np.savez(folder / "inputs.npz", *inputs)
    (folder / "script.py").write_text(
        f"LIBRARY, DECLARATIONS = {str(c_library())!r}, {DECLARATIONS!r}\n{WAYS[way]}{USE}"
    )
    options = ["--option=logging-severity=info", "--option=claim-all=1", "--option=cache-dir=cache"]
    command = [sys.executable, "-m", "tercel", "run", *options, "script.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    said = [line for line in done.stderr.splitlines() if line.startswith("tercel: ")]
    return said, list(np.load(folder / "outputs.npz").values()), [run(interpreter, [x])[0].ravel() for x in inputs]


@pytest.mark.parametrize("way", WAYS)
def test_each_interpreter_gets_the_delegate_once(way, tmp_path):
    said, outputs, expected = under_run(tmp_path, way, "image")
    assert said == ["tercel: claimed 4 of 4 operators (4 on CpuAcc)"] * 3
    assert_same_bits(outputs, expected)


@pytest.mark.parametrize("name", ["two partitions", "while", "if", "variables", "sizes from data"])
def test_other_kinds_of_model_with_and_without_the_cache(name, tmp_path):
    for _ in range(2):
        said, outputs, expected = under_run(tmp_path, "ctypes", name)
        assert any("on CpuAcc" in line for line in said)
        for actual, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-4)
    assert len(list((tmp_path / "cache").iterdir())) == 1
