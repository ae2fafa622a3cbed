"""An external delegate that runs TensorFlow Lite models faster on the CPU."""

import importlib
from typing import TYPE_CHECKING

from tercel.errors import TercelError
from tercel.library import library_path

# Imported on first use, so that loading the delegate does not pay for flatbuffers and the schema.
_HOMES = {
    "Network": "formats.network",
    "compare": "tools.compare",
    "compare_threads": "tools.compare",
    "compile": "tools.compile",
    "convert": "tools.convert",
    "draw": "tools.draw",
    "explain": "tools.explain",
    "precision": "tools.precision",
    "profile": "tools.profile",
    "quantize": "tools.quantize",
    "run": "tools.run",
    "tune": "tools.tune",
}

if TYPE_CHECKING:
    from tercel.formats.network import Network
    from tercel.tools.compare import compare, compare_threads
    from tercel.tools.compile import compile
    from tercel.tools.convert import convert
    from tercel.tools.draw import draw
    from tercel.tools.explain import explain
    from tercel.tools.precision import precision
    from tercel.tools.profile import profile
    from tercel.tools.quantize import quantize
    from tercel.tools.run import run
    from tercel.tools.tune import tune
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'tercel' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tercel.{_HOMES[name]}"), name)


__version__ = "0.1.0"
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
    "precision",
    "profile",
    "quantize",
    "run",
    "tune",
]
