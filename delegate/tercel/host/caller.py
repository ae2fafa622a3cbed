"""Ties subgraphs to the interpreter that they belong to, which TFLite's C interface does not show.

This file alone looks at the caller's frames, and it only reads. Where it finds no `Interpreter`, it goes by the first
subgraph's context. Where the runtime hides that too, each subgraph counts as a model of its own.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from types import FrameType

from tercel.host.model import UNNAMED, Model
from tercel.host.protocol import Record

_models: weakref.WeakKeyDictionary[object, Model] = weakref.WeakKeyDictionary()
_by_first_context: weakref.WeakValueDictionary[int, Model] = weakref.WeakValueDictionary()


def _calling_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    # The plugin's own few lines of Python belong to no module.
    while frame and str(frame.f_globals.get("__name__", "tercel.")).startswith("tercel."):
        frame = frame.f_back
    return frame


def litert_release() -> tuple[int, ...]:
    """The major and minor number of the LiteRT that has been imported."""
    numbers = getattr(sys.modules["ai_edge_litert"], "__version__", "").split(".")
    return tuple(map(int, numbers[:2])) if all(map(str.isdecimal, numbers)) else ()


def _without_interpreter(new: Model, first_context: int) -> Model:
    """The first subgraph is offered first, and so replaces a dead model that had its address."""
    new.is_whole = first_context == new.main_context
    if new.is_whole:
        _by_first_context[first_context] = new
    return _by_first_context.get(first_context, new)


def calling_model(request: Record) -> Model:
    """`request["forget"]` is the plugin's function to call with `Model.owner` once the interpreter is gone."""
    frame = _calling_frame()
    package = str(frame.f_globals.get("__package__") or "") if frame else ""
    variables = frame.f_locals if frame else {}
    interpreter = getattr(variables.get("self"), "_interpreter", None)
    is_interpreter = hasattr(interpreter, "ModifyGraphWithDelegate")
    if not (is_interpreter or package == "ai_edge_litert"):
        package, variables = "", {}
    name = str(variables.get("model_path") or UNNAMED)
    litert = litert_release() if package == "ai_edge_litert" else ()
    new = Model(request["context"], bool(variables.get("experimental_preserve_all_tensors")), name, package, litert)
    if interpreter is None or not is_interpreter:
        return _without_interpreter(new, request["first"])
    if variables.get("experimental_disable_delegate_node_fusion"):
        new.main_outputs = [int(index) for index in interpreter.OutputIndices()]
    try:
        model = _models.setdefault(interpreter, new)
    except TypeError:  # it allows no weak reference
        return _without_interpreter(new, request["first"])
    if model.owner is None:
        # The newest reference's callback comes first, and this one runs no Python that could give up the GIL.
        model.owner = weakref.ref(interpreter, ctypes.PYFUNCTYPE(None, ctypes.py_object)(request["forget"]))
        model.is_whole = True
    return model


def compiled_model_threads() -> int:
    """Those that the script has asked CompiledModel for, or 0. Before 2.4, LiteRT tells only XNNPACK."""
    frame = _calling_frame()
    cpu = getattr(frame.f_locals.get("options"), "_cpu_options", None) if frame else None
    return getattr(cpu, "num_threads", 0)
