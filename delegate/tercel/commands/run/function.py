"""Runs an unchanged Python program with the delegate added to each interpreter that it makes.

The program gets a new Python of its own, so it behaves as it does without tercel. The environment makes that Python,
and those that it starts, import startup/sitecustomize.py.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence

from tercel.base.errors import TercelError
from tercel.base.library import library_path
from tercel.base.runtimes import RUNTIMES

# The script waits for whatever this module imports, so that is left until it is needed.
FilePath = str | os.PathLike[str]
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def run(
    script: FilePath,
    arguments: Sequence[str] = (),
    *,
    module: bool = False,
    options: Mapping[str, object] | None = None,
) -> int:
    """Waits for the program, and returns its exit code, or minus the number of the signal that ended it.

    `script` is a Python file, or else a program on the PATH. With `module` it is a module, as for `python -m`.
    """
    import subprocess

    command = command_line(script, arguments, module)
    try:
        return subprocess.call(command, env=environment(options))
    except OSError as error:
        raise TercelError(f"cannot run {command[0]}: {error.strerror}") from error


def command_line(script: FilePath, arguments: Sequence[str], module: bool) -> list[str]:
    name = os.fspath(script)
    is_script = os.path.exists(os.path.join(name, "__main__.py") if os.path.isdir(name) else name)
    if not (module or name == "-" or is_script):
        import shutil
        import sysconfig

        # A console script beside this Python is found even if its environment is not active.
        path = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
        if program := shutil.which(name, path=path):
            return [program, *arguments]
        if not os.path.isdir(name):
            raise TercelError(f"cannot run {name}: there is no such file or program (for a module, use -m)")
    return [sys.executable, *(["-m"] if module else ["--"] if name.startswith("-") else []), name, *arguments]


def _as_variables(options: Mapping[str, object]) -> dict[str, str]:
    """A mistake shows before the script starts."""
    from tercel.backends.selection import read_options
    from tercel.options.table import variable_of

    read_options(options)
    return {variable_of(key): str(value) for key, value in options.items() if value is not None}


def environment(options: Mapping[str, object] | None) -> dict[str, str]:
    """The options travel as TERCEL_* variables, and so also reach a tercel delegate that the script loads itself."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("_TERCEL_RUN_")}
    return variables | {
        **(_as_variables(options) if options else {}),
        "PYTHONPATH": os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")])),
        "_TERCEL_RUN_PREFIX": sys.prefix,
        "_TERCEL_RUN_LIBRARY": library_path(),
        "_TERCEL_RUN_MODULES": ",".join(RUNTIMES.values()),
        "_TERCEL_RUN_MARKER": os.path.join(
            os.path.abspath(os.environ.get("TMPDIR") or "/tmp"), f"tercel-run-{os.urandom(16).hex()}"
        ),
    }
