"""Finds the installed TensorFlow Lite runtime."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tercel.base.errors import TercelError
from tercel.base.runtimes import RUNTIMES


@dataclass(frozen=True)
class Runtime:
    name: str
    version: str
    Interpreter: Any
    load_delegate: Callable[..., Any]
    OpResolverType: Any


class FinalDelegates(list[Any]):
    """`tercel run` adds nothing to these, since the commands measure against stock, which has to stay stock."""

    is_final_for_tercel = True


_chosen: str | None = None


def choose_runtime(name: str) -> None:
    """For the rest of the process. `name` is one of RUNTIMES."""
    global _chosen
    _chosen = name
    load_runtime.cache_clear()


def _package_of(name: str) -> str:
    return RUNTIMES[name].partition(".")[0]


@functools.cache
def load_runtime() -> Runtime:
    """The chosen one, or else the first of ai-edge-litert, tflite-runtime and tensorflow that can be imported."""
    broken = []
    for name in [_chosen] if _chosen else RUNTIMES:
        package = _package_of(name)
        try:
            version = getattr(importlib.import_module(package), "__version__", "unknown")
            module = importlib.import_module(RUNTIMES[name])
        except ImportError as error:
            if error.name != package:
                broken.append(f" ({name} is installed, but fails to import: {error})")
        else:
            return Runtime(name, version, module.Interpreter, module.load_delegate, module.OpResolverType)
    what = (
        f"the runtime {_chosen} is missing: install it" if _chosen else "found no TensorFlow Lite runtime: install one"
    )
    raise TercelError(f"{what} with `pip install {_chosen or 'ai-edge-litert'}`{''.join(broken)}")


def describe_runtime() -> str:
    return f"{load_runtime().name} {load_runtime().version}"


def runtime_line() -> str:
    """For the terminal. It names any other that is installed, since the user's script may import that one."""
    others = [name for name in RUNTIMES if name != load_runtime().name and importlib.util.find_spec(_package_of(name))]
    hint = f" (--runtime chooses {' or '.join(others)})" if others and not _chosen else ""
    return f"Runtime: {describe_runtime()}{hint}"


@dataclass(frozen=True)
class OnRuntime:
    """The result of a command that has run a model."""

    runtime: str = field(default_factory=describe_runtime, kw_only=True)  # its name and version
