"""Ties subgraphs to the interpreter that they belong to, which TFLite's C interface does not show."""

from __future__ import annotations

import ctypes
import sys
import weakref
from dataclasses import dataclass
from types import FrameType


@dataclass
class Model:
    """What the subgraphs of one interpreter share."""

    owner: weakref.ref[object] | None = None  # tells the plugin when the interpreter is gone
    has_warned: bool = False


_models: weakref.WeakKeyDictionary[object, Model] = weakref.WeakKeyDictionary()


def _calling_interpreter() -> object:
    """The native object of the `Interpreter` whose method is applying the delegate, or None."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_varnames[:1] != ("self",):
        frame = frame.f_back
    wrapper = getattr(frame.f_locals.get("self"), "_interpreter", None) if frame else None
    return wrapper if hasattr(wrapper, "ModifyGraphWithDelegate") else None


def calling_model(forget_address: int) -> Model:
    """`forget_address` is the plugin's function to call with `Model.owner` once the interpreter is gone."""
    interpreter = _calling_interpreter()
    try:
        model = _models.setdefault(interpreter, Model())
    except TypeError:  # there is no interpreter, or it allows no weak reference
        return Model()
    if model.owner is None:
        # The newest reference's callback comes first, and this one runs no Python that could give up the GIL.
        model.owner = weakref.ref(interpreter, ctypes.PYFUNCTYPE(None, ctypes.py_object)(forget_address))
    return model
