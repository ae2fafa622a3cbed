"""Makes Options of what `load_delegate` is given, and of the environment. native/options/ reads the text."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tercel.base.errors import TercelError
from tercel.base.library import native
from tercel.base.machine.cores import allowed_cores
from tercel.base.tuples import NamedTuple
from tercel.options.backend_names import Named, without_missing
from tercel.options.table import ARMNN_BACKENDS, OPTIONS, name_of_option
from tercel.options.tuning.choices import imposed_chooser
from tercel.options.values import Options

_Reader = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)


class _Setting(NamedTuple):
    origin: str
    text: str
    canonical: str | None = None  # None if the text is bad

    def bad(self, expected: str) -> TercelError:
        return TercelError(f"bad value {self.text!r} for {self.origin}: expected {expected}")

    def value_of(self, name: str) -> Any:
        if self.canonical is None:
            raise self.bad(OPTIONS[name].values)
        return OPTIONS[name].convert(self.canonical)


def _decode(text: str) -> str:
    """The library sends each byte as one character."""
    return text.encode("latin-1").decode(errors="surrogateescape")


def _read(
    given: Mapping[str, object], environment: Mapping[str, str]
) -> tuple[dict[str, _Setting], dict[str, str], list[str]]:
    """The options that are set and have an effect, the text of each NAME.KEY, and the notes for the user."""
    variables = [(name, environment[name]) for name in environment if name.startswith("TERCEL_")]
    texts = [str(text).encode(errors="surrogateescape") for pair in (*given.items(), *variables) for text in pair]
    read = _Reader(("tercel_read_options", native()))
    if not (reply := read((ctypes.c_char_p * len(texts))(*texts), len(given), len(variables))):
        raise MemoryError
    reading = json.loads(reply)
    if unknown := reading["unknown"]:
        known = ", ".join(OPTIONS)
        raise TercelError(f"unknown option {_decode(unknown[0])!r}: expected one of {known}, or one of Arm NN's")
    settings = {name: _Setting(*map(_decode, rest)) for name, *rest in reading["settings"] if name in OPTIONS}
    return settings, {_decode(name): _decode(text) for name, text in reading["own"]}, reading["notes"]


def read_value(name: str, text: str) -> Any:
    """Of one option, taken alone."""
    setting = _read({name: text}, {})[0].get(name)
    return setting.value_of(name) if setting else OPTIONS[name].convert(OPTIONS[name].default)


def read_like(default: object, text: str, origin: str) -> Any:
    """A value of the default's type, for an option of a backend's own."""
    setting, text = _Setting(origin, text), text.strip()
    if isinstance(default, bool):
        switch = "claim-all"  # any boolean option reads the same
        read = _read({switch: text}, {})[0].get(switch, setting)
        return setting._replace(canonical=read.canonical).value_of(switch)
    try:
        return int(text) if isinstance(default, int) else float(text) if isinstance(default, float) else text
    except ValueError:
        raise setting.bad("a whole number" if isinstance(default, int) else "a number") from None


def parse_options(
    given: Mapping[str, object],
    *,
    backends: Iterable[str],
    environment: Mapping[str, str] = os.environ,
    load: Callable[[Options, Mapping[str, str]], Named] | None = None,
) -> Options:
    """Reads `given`, and TERCEL_* variables for what it leaves out. `backends` are those that are always there.

    `load` looks for any other backend that is named. It gets the options, and the text of each option NAME.KEY.
    """
    backends = list(backends)
    settings, own, notes = _read(given, environment)
    values = {name.replace("-", "_"): setting.value_of(name) for name, setting in settings.items()}
    if isinstance(cores := values.get("affinity"), tuple) and allowed_cores().isdisjoint(cores):
        allowed = ", ".join(map(str, sorted(allowed_cores())))
        raise settings["affinity"].bad(f"a core that this process may use: {allowed}")

    names = values.get("backends", Options.backends)
    for name in own:
        if name.partition(".")[0] not in map(name_of_option, names):
            raise TercelError(f"unknown option {name!r}: in NAME.KEY, NAME must be one of those in the option backends")
    if load and (own or not set(names) <= set(backends)):
        named = load(Options(**values), own)
    else:
        named = Named(names, {}, {}, [], [])
    if {*backends, *named.loaded, *named.unusable, *ARMNN_BACKENDS}.isdisjoint(named.names):
        raise settings["backends"].bad("; ".join([f"one of {', '.join([*backends, *named.others])}", *named.notes]))
    values["backends"], skipped = without_missing(named, backends, not values.get("disable_tflite_runtime_fallback"))
    values["chooser"] = imposed_chooser.get()
    if values.get("tuning_file") and values["chooser"] is None:
        from tercel.options.tuning.file import load_choices  # only here, since loading the delegate should be quick

        values["chooser"], warnings = load_choices(values["tuning_file"])
        notes += warnings
    notes = [*named.notes, *skipped, *notes]
    return Options(**values, loaded=tuple(named.loaded.items()), notes=tuple(dict.fromkeys(notes)))
