"""Makes the Environment with which a CompiledModel runs on tercel."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import os
from collections.abc import Mapping
from typing import Any

from tercel.base.errors import TercelError
from tercel.base.library import create_delegate
from tercel.host.caller import compiled_model_threads, litert_release
from tercel.host.logger import WARNING, log
from tercel.litert.accelerator import Offer, accelerator_folder, offer

_FIRST_RELEASE = (2, 2)  # whose interface for accelerators says which version it is
_FIRST_TO_PASS_THREADS = (2, 4)
_THREADS = "number-of-threads"


def refuse(options: Mapping[str, object], reason: str) -> None:
    from tercel.backends.selection import read_options  # slow, and seldom needed

    text = f"LiteRT's CompiledModel runs without tercel, because {reason}"
    log(read_options(options), WARNING, text, once=text)


def why_unsupported() -> str:
    try:
        version = importlib.import_module("ai_edge_litert").__version__
    except ImportError as error:
        raise TercelError(f"CompiledModel is a part of ai-edge-litert, which cannot be imported: {error}") from error
    release = tuple(int(each) for each in version.split(".")[:2] if each.isdecimal())
    return "" if release >= _FIRST_RELEASE else f"this is LiteRT {version}, and tercel needs 2.2 or later"


@functools.cache
def _environment_class() -> Any:
    from ai_edge_litert.environment import Environment

    class TercelEnvironment(Environment):  # type: ignore[misc]
        offer: Offer

        @property
        def capsule(self) -> object:
            """CompiledModel reads this just before it compiles."""
            offer.set(self.offer)
            return super().capsule

    return TercelEnvironment


def _delegate(options: Mapping[str, object], plain: int) -> int:
    if litert_release() >= _FIRST_TO_PASS_THREADS or (threads := compiled_model_threads()) < 2:
        return plain
    from tercel.options.table import MAX_THREADS, name_of_option, variable_of

    given = {name_of_option(key): value for key, value in options.items() if value is not None}
    if str(given.get(_THREADS, os.environ.get(variable_of(_THREADS), ""))).strip("0 "):
        return plain
    return create_delegate({**given, _THREADS: min(threads, MAX_THREADS)})


def environment_like(theirs: Any, options: Mapping[str, object]) -> Any:
    """`theirs` is None, or an environment whose other settings the new one gets."""
    from ai_edge_litert.environment import EnvironmentOptions

    if isinstance(theirs, _environment_class()):
        return theirs
    options = dict(options)
    offered = Offer(functools.partial(_delegate, options, create_delegate(options)), functools.partial(refuse, options))
    settings = dataclasses.replace(
        theirs.options if theirs else EnvironmentOptions(), runtime_path=accelerator_folder()
    )
    environment = _environment_class().create(options=settings)
    environment.offer = offered
    return environment


def litert_environment(options: Mapping[str, object] | None = None) -> Any:
    """For the argument `environment` of CompiledModel's `from_file` and `from_buffer`. `options` are the delegate's.

    It serves any number of models, on the CPU. On a LiteRT that tercel cannot reach, it logs why and returns None,
    which stands for LiteRT's own environment. A bad option raises TercelError.
    """
    if reason := why_unsupported():
        refuse(options or {}, reason)
        return None
    return environment_like(None, options or {})
