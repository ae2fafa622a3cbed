"""Gives each CompiledModel that is for the CPU an environment with tercel."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tercel.litert.environment import environment_like, refuse, why_unsupported

_CPU, _GPU = 1, 2  # of LiteRT's HardwareAccelerator


def _with_tercel(original: Callable[..., Any], record: Callable[[], None]) -> Callable[..., Any]:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def create(*arguments: Any, **keywords: Any) -> Any:
        record()
        try:
            call = signature.bind(*arguments, **keywords)
        except TypeError:
            return original(*arguments, **keywords)  # which says so in its own words
        given = call.arguments
        hardware = getattr(given.get("options"), "hardware_accelerators", given.get("hardware_accel"))
        # tercel would take the place of the GPU's accelerator.
        is_for_cpu = hardware is None or hardware & (_CPU | _GPU) == _CPU
        if reason := why_unsupported() if is_for_cpu else "the script asks for a GPU or for no CPU":
            refuse({}, reason)
            return original(*arguments, **keywords)
        given["environment"] = environment_like(given.get("environment"), {})
        return original(*call.args, **call.kwargs)

    return create


def patch(module: Any, record: Callable[[], None]) -> None:
    for name in ("from_file", "from_buffer"):
        original = getattr(module.CompiledModel, name).__func__
        setattr(module.CompiledModel, name, classmethod(_with_tercel(original, record)))
