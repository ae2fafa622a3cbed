"""The options of one delegate."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeVar

from tercel.options.table import OPTIONS, SEVERITIES
from tercel.options.tuning.choices import Chooser

_Pass = TypeVar("_Pass")


def _default(name: str) -> Any:
    return OPTIONS[name].convert(OPTIONS[name].default)


@dataclass(frozen=True)
class Options:
    """native/options/table.cc describes each."""

    backends: tuple[str, ...] = _default("backends")  # in order of preference
    number_of_threads: int | None = _default("number-of-threads")  # None for as many as the interpreter has
    logging_severity: str = _default("logging-severity")
    disable_tflite_runtime_fallback: bool = _default("disable-tflite-runtime-fallback")
    reduce_fp32_to_fp16: bool = _default("reduce-fp32-to-fp16")
    isa: str = _default("isa")
    winograd: str = _default("winograd")
    keep_tensors: tuple[str, ...] = _default("keep-tensors")  # names and indices
    claim_all: bool = _default("claim-all")
    affinity: str | tuple[int, ...] = _default("affinity")  # "auto", "off", or the numbers of some cores
    save_cached_network: bool = _default("save-cached-network")
    cached_network_filepath: str = _default("cached-network-filepath")
    cache_dir: str = field(default=_default("cache-dir"), compare=False)  # the plugin obeys it
    enable_internal_profiling: bool = _default("enable-internal-profiling")
    serialize_to_dot: str = _default("serialize-to-dot")
    disabled_optimizations: tuple[str, ...] = _default("disabled-optimizations")
    gpu_device: str = _default("gpu-device")
    gpu_tuning_level: int = _default("gpu-tuning-level")
    gpu_tuning_file: str = _default("gpu-tuning-file")
    tuning_file: str = _default("tuning-file")
    chooser: Chooser | None = None  # None leaves every choice at its default
    dynamic_backends_path: str = field(default=_default("dynamic-backends-path"), compare=False)
    loaded: tuple[tuple[str, Any], ...] = ()  # by name, for `registry.make_backend`: those beyond the CPU's
    notes: tuple[str, ...] = field(default=(), compare=False)  # for the user: what was given, and has no effect

    @property
    def severity_rank(self) -> int:
        return SEVERITIES.index(self.logging_severity)

    def allows(self, optimization: str) -> bool:
        return optimization not in self.disabled_optimizations

    def unless_disabled(self, optimization: str, *passes: _Pass) -> tuple[_Pass, ...]:
        return passes if self.allows(optimization) else ()
