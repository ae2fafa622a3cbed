"""Finds TfLiteInterpreterCreate in each of the three kinds of library that cffi has."""

import contextlib
import gc
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader
from typing import Any

from tercel.commands.run.hosts.c_library import options_with_tercel

_CREATE = "TfLiteInterpreterCreate"


def patch(backend: Any, record: Callable[[], None]) -> None:
    """`backend` is the module _cffi_backend."""
    load_library, execute, ffi = backend.load_library, ExtensionFileLoader.exec_module, backend.FFI()

    def with_tercel(real: Any) -> Callable[[Any, Any], Any]:
        def create(model: Any, given: Any) -> Any:
            record()
            with options_with_tercel(*(int(ffi.cast("uintptr_t", each)) for each in (real, given))) as options:
                return real(model, ffi.cast(ffi.typeof(real).args[1], options))

        return create

    def patch_compiled(library: Any) -> Any:
        """Such a library takes no new attributes, but the dictionary that it caches them in does."""
        with contextlib.suppress(AttributeError, ffi.error):
            real = ffi.addressof(library, _CREATE)
            for cache in (each for each in gc.get_referents(library) if isinstance(each, dict) and _CREATE in each):
                cache[_CREATE] = with_tercel(real)
        return library

    class DeclaredAtRunTime:
        def __init__(self, *arguments: Any) -> None:
            self._library = load_library(*arguments)

        def __getattr__(self, name: str) -> Any:
            return getattr(self._library, name)

        def load_function(self, kind: Any, name: str) -> Any:
            function = self._library.load_function(kind, name)
            return with_tercel(function) if name == _CREATE else function

    class FFI(backend.FFI):  # type: ignore[misc]
        def dlopen(self, *arguments: Any) -> Any:
            return patch_compiled(super().dlopen(*arguments))

    def execute_extension(loader: ExtensionFileLoader, module: Any) -> None:
        execute(loader, module)
        if isinstance(library := getattr(module, "__dict__", {}).get("lib"), backend.Lib):
            patch_compiled(library)

    backend.load_library, backend.FFI = DeclaredAtRunTime, FFI
    ExtensionFileLoader.exec_module = execute_extension  # type: ignore[method-assign, assignment]
