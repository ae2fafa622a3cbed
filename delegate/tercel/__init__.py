"""An external delegate that runs TensorFlow Lite models faster on the CPU."""

from typing import TYPE_CHECKING

from tercel.base.errors import TercelError
from tercel.base.imports import find
from tercel.base.library import library_path
from tercel.base.version import VERSION

# Imported on first use, so that loading the delegate does not pay for flatbuffers and the schema.
_HOMES = {
    "Network": "tflite.network",
    "compare": "commands.compare.function",
    "compare_threads": "commands.compare.function",
    "compile": "commands.compile.function",
    "convert": "commands.convert.function",
    "draw": "commands.explain.draw",
    "explain": "commands.explain.function",
    "litert_environment": "litert.environment",
    "precision": "commands.precision.function",
    "profile": "commands.profile.function",
    "quantize": "commands.quantize.function",
    "run": "commands.run.function",
    "tune": "commands.tune.function",
}

if TYPE_CHECKING:
    from tercel.commands.compare.function import compare, compare_threads
    from tercel.commands.compile.function import compile
    from tercel.commands.convert.function import convert
    from tercel.commands.explain.draw import draw
    from tercel.commands.explain.function import explain
    from tercel.commands.precision.function import precision
    from tercel.commands.profile.function import profile
    from tercel.commands.quantize.function import quantize
    from tercel.commands.run.function import run
    from tercel.commands.tune.function import tune
    from tercel.litert.environment import litert_environment
    from tercel.tflite.network import Network
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'tercel' has no attribute {name!r}")
        return find(__name__, f"{_HOMES[name]}:{name}")


__version__ = VERSION
__all__ = [
    "Network",
    "TercelError",
    "__version__",
    "compare",
    "compare_threads",
    "compile",
    "convert",
    "draw",
    "explain",
    "library_path",
    "litert_environment",
    "precision",
    "profile",
    "quantize",
    "run",
    "tune",
]
