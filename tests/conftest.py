"""Settings for the whole suite.

A test with an argument named `backend` runs on CpuRef and on CpuAcc with each instruction set of this CPU. One
with `cpu_acc` runs on the latter only. Either argument is a dict of options for load_delegate.
"""

import collections
import contextlib
import logging
import os
import subprocess
import sys
import tempfile
import textwrap

import pytest
from hypothesis import HealthCheck, settings

# CI sets this, so that a broken environment cannot pass by skipping tests.
FAIL_ON_SKIP = os.environ.get("FAIL_ON_SKIP") == "1"

# These builds differ from the wider ones only in the SIMD wrapper, or in one kernel.
_ONE_CASE_IN = {"portable": 6, "sse4": 6, "vnni-stand-in": 6}
# Most users' CPUs have it, so it runs every case even where the default is another.
_COMMON_ISA = "avx2"
_HOST_FOLDERS = {"host", "compiler", "options", "reports", "testing"}

settings.register_profile(
    "quick",
    max_examples=20,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
# On demand: pytest --hypothesis-profile=long
settings.register_profile("long", settings.get_profile("quick"), max_examples=2000, derandomize=False)
settings.register_profile("sample", settings.get_profile("quick"), max_examples=4)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run one case of each test of an operator or a pass")
    parser.addoption("--every-case", action="store_true", help="run all cases on each backend, not only a share")
    parser.addoption("--guard-pages", choices=("start", "end"), help="put a guard page at this side of each buffer")


@pytest.fixture(autouse=True)
def _own_logging_severity():
    """A command that runs in this process sets it, which must not silence the next test."""
    yield
    os.environ.pop("TERCEL_LOGGING_SEVERITY", None)


@pytest.fixture(autouse=True, scope="session")
def _guard_pages(request):
    from helpers.guard_pages import guard_pages

    side = request.config.getoption("--guard-pages")
    with guard_pages(side) if side else contextlib.nullcontext():
        yield


def pytest_configure(config):
    config.addinivalue_line("markers", "runtime(*names): the test needs one of these TensorFlow Lite runtimes")
    config.addinivalue_line("filterwarnings", r"ignore:(?s).*tf\.lite\.Interpreter is deprecated")
    if config.getoption("--sample"):
        settings.load_profile("sample")
    # The user's own delegate options must not reach the tests.
    for name in [name for name in os.environ if name.startswith("TERCEL_")]:
        del os.environ[name]
    os.environ["TERCEL_CACHE_DIR"] = "off"  # the tests of the plan cache name a folder of their own
    # OpenCL programs take seconds to build, so all processes share one cache, and CI keeps it between its runs.
    if "TEST_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["TEST_CACHE_DIR"] = folder.name
    os.environ["XDG_CACHE_HOME"] = os.environ["TEST_CACHE_DIR"]
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # or it compiles for each size of work group


@pytest.fixture(scope="session")
def gpu():
    """The OpenCL device. A test that asks for it is skipped where there is none."""
    from tercel.backends.gpu_acc.device import open_device
    from tercel.backends.gpu_acc.opencl import OpenClError

    try:
        return open_device()
    except OpenClError as error:
        pytest.skip(f"{error}; pocl-opencl-icd is a driver for any CPU")


def _cpu_acc_options():
    from tercel.plan.machine import instruction_sets

    return [pytest.param({"backends": "CpuAcc", "isa": isa}, id=f"CpuAcc-{isa}") for isa in instruction_sets()]


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", [pytest.param({"backends": "CpuRef"}, id="CpuRef"), *_cpu_acc_options()])
    if "cpu_acc" in metafunc.fixturenames:
        metafunc.parametrize("cpu_acc", _cpu_acc_options())


def _options_of(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return params.get("backend") or params.get("cpu_acc")


def _beyond_the_sample(items):
    """All but the last case of each test that takes a backend, on the best instruction set. Host tests all stay."""
    best, kept, candidates = _cpu_acc_options()[0].values[0], {}, []
    for item in items:
        options = _options_of(item)
        if options and not _HOST_FOLDERS.intersection(item.path.relative_to(item.config.rootpath).parts):
            candidates.append(item)
            if options == best:
                kept[item.function] = item
    return [item for item in candidates if kept.get(item.function) is not item]


def _beyond_a_share(items):
    """Most cases of a test on each backend but the default and AVX2. The first always stays."""
    best, seen = _cpu_acc_options()[0].values[0], collections.Counter()
    for item in items:
        options = _options_of(item)
        if options and options != best and options.get("isa") != _COMMON_ISA:
            seen[item.function, options.get("isa")] += 1
            if seen[item.function, options.get("isa")] % _ONE_CASE_IN.get(options.get("isa"), 3) != 1:
                yield item


def pytest_collection_modifyitems(config, items):
    _leave_out_other_runtimes(config, items)
    if not config.getoption("--every-case"):
        dropped = set(_beyond_the_sample(items) if config.getoption("--sample") else _beyond_a_share(items))
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]


def _leave_out_other_runtimes(config, items):
    """A test for another runtime is skipped. CI runs it on that runtime, and so leaves it out here."""
    from tercel.harness.runtime import load_runtime

    for item in list(items):
        marker = item.get_closest_marker("runtime")
        if marker is None or load_runtime().name in marker.args:
            continue
        if FAIL_ON_SKIP:
            items.remove(item)
            config.hook.pytest_deselected(items=[item])
        else:
            reason = f"needs {' or '.join(marker.args)}, and the runtime here is {load_runtime().name}"
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture
def run_script(tmp_path):
    """Runs Python in a new process that has `Interpreter` and `load_delegate`, and the model in model.tflite."""
    from helpers.running import RUNTIME

    def run(source, network):
        network.save(tmp_path / "model.tflite")
        script = f"from {RUNTIME.Interpreter.__module__} import Interpreter, load_delegate\n{textwrap.dedent(source)}"
        folders = [os.path.abspath(folder) for folder in sys.path]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
        command = [sys.executable, "-c", script]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result

    return run


@pytest.fixture
def requests(monkeypatch):
    """The names of the requests that the native plugin makes of the compiler."""
    from tercel.host import requests as handlers

    seen = []

    def recording(name, handler):
        return lambda request: seen.append(name) or handler(request)

    for name, handler in list(handlers._HANDLERS.items()):
        monkeypatch.setitem(handlers._HANDLERS, name, recording(name, handler))
    return seen


@pytest.fixture
def logged(caplog, monkeypatch):
    """A function that returns the level and text of each line logged, as in a process that has seen no model."""
    monkeypatch.setattr("tercel.host.logger._warned_about", set())
    return lambda: [
        (logging.getLevelName(level), text) for name, level, text in caplog.record_tuples if name == "tercel"
    ]


def _forbid_skip(report):
    if FAIL_ON_SKIP and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"FAIL_ON_SKIP is set. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


@pytest.fixture
def no_fallback(monkeypatch):
    """An operator that fails to compile still gives right answers, on CpuRef."""
    faults = []
    monkeypatch.setattr("tercel.compiler.last_resorts.LastResorts._tell", lambda _, fault, __: faults.append(fault))
    yield
    assert not faults
