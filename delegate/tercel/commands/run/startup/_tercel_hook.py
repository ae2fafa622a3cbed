"""Adds the delegate to each interpreter of this process. ../function.py passes the settings in the environment.

It runs before the script, so it imports only what Python has loaded anyway: a module imported here would take the
place of one of the same name beside the script.
"""

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_LIBRARY = os.environ["_TERCEL_RUN_LIBRARY"]
_RUNTIMES = os.environ["_TERCEL_RUN_MODULES"].split(",")  # the modules that define Interpreter
_MARKER = os.environ["_TERCEL_RUN_MARKER"]  # a file that a child process creates once it has made an interpreter
_FIRST_PID = int(os.environ.setdefault("_TERCEL_RUN_PID", str(os.getpid())))
_DELEGATES = "experimental_delegates"
_made_an_interpreter = False


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    for name in sys.modules.keys() & _PATCHES:  # a .pth file may have imported one
        _PATCHES[name](sys.modules[name])
    atexit.register(_report)  # registered first, so it runs last


class _Finder:
    """Leaves the search to the other finders, and sees that a module is patched as soon as it has been imported."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name in _PATCHES:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _PATCHES[module.__spec__.name](module)


def _patch_runtime(runtime: "ModuleType") -> None:
    """The class stays the same object, so every name for it and every subclass is covered."""
    import functools
    import inspect

    original = runtime.Interpreter.__init__
    position = list(inspect.signature(original).parameters).index(_DELEGATES)

    @functools.wraps(original)
    def construct(*arguments: "Any", **keywords: "Any") -> None:
        _record_interpreter()
        if len(arguments) > position:
            arguments = (*arguments[:position], _with_tercel(runtime, arguments[position]), *arguments[position + 1 :])
        else:
            keywords[_DELEGATES] = _with_tercel(runtime, keywords.get(_DELEGATES))
        try:
            original(*arguments, **keywords)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # leaves this frame out
            raise

    runtime.Interpreter.__init__ = construct


def _with_tercel(runtime: "ModuleType", given: "Any") -> "list[Any]":
    if hasattr(given, "is_final_for_tercel"):  # harness/runtime.py
        return given
    delegates = list(given or ())
    # Known by a symbol, since the library may have been copied or linked under any name.
    if not any(hasattr(getattr(delegate, "_library", None), "tercel_run_plan") for delegate in delegates):
        delegates.append(runtime.load_delegate(_LIBRARY))
    return delegates


def _patch_ctypes(ctypes: "Any") -> None:
    """Nearly every script imports it, so tercel is imported only for one that uses TFLite's C library."""
    look_up = ctypes.CDLL.__getitem__

    def look_up_with_tercel(library: "Any", name: "Any") -> "Any":
        function = look_up(library, name)
        if name != "TfLiteInterpreterCreate":
            return function
        from tercel.commands.run.hosts.c_library import for_ctypes

        return for_ctypes(function, _record_interpreter)

    ctypes.CDLL.__getitem__ = look_up_with_tercel


def _patch_cffi(backend: "ModuleType") -> None:
    from tercel.commands.run.hosts import through_cffi

    through_cffi.patch(backend, _record_interpreter)


def _patch_compiled_model(module: "ModuleType") -> None:
    from tercel.commands.run.hosts import compiled_model

    compiled_model.patch(module, _record_interpreter)


_PATCHES = dict.fromkeys(_RUNTIMES, _patch_runtime) | {
    "ctypes": _patch_ctypes,
    "_cffi_backend": _patch_cffi,
    "ai_edge_litert.compiled_model": _patch_compiled_model,
}


def _record_interpreter() -> None:
    global _made_an_interpreter
    if not _made_an_interpreter and os.getpid() != _FIRST_PID:
        try:
            os.kill(_FIRST_PID, 0)  # raises if nobody is left to remove the file
            os.close(os.open(_MARKER, os.O_CREAT | os.O_EXCL, 0o600))
        except OSError:
            pass
    _made_an_interpreter = True


def _report() -> None:
    if os.getpid() != _FIRST_PID:
        return
    if os.path.exists(_MARKER):
        os.remove(_MARKER)
    elif not _made_an_interpreter and sys.stderr is not None and not sys.stderr.closed:
        print("tercel: the script made no Interpreter, so the delegate was not used", file=sys.stderr)
