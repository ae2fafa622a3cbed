"""The plan cache, in a folder of each test's own."""

import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tercel
from helpers.composites import layers_in_composites, needs_composites
from helpers.graphs import start
from helpers.host_models import dense, mixed, through_tflite, with_xnnpack
from helpers.running import assert_same_bits, noise, run, seeded_inputs
from helpers.saved_plans import RESIZABLE, STATIC_MODELS, assert_as_compiled, convolutions
from tercel.host.cache import keeper, lookup, store
from tercel.host.cache.keeper import write_due
from tercel.host.protocol import held
from tercel.options.values import Options
from tercel.plan import weights

SCRIPT = """
    import os, sys, time, tercel

    def first_result():
        interpreter = Interpreter("model.tflite", experimental_delegates=[load_delegate(tercel.library_path())])
        interpreter.allocate_tensors()
        interpreter.invoke()
        return interpreter
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The default one. In this process, only `write_due` writes."""
    monkeypatch.delenv("TERCEL_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(keeper, "_waiting_process", os.getpid())
    yield tmp_path / "home" / "tercel" / "plans"
    keeper._due.clear()
    keeper._never_run.clear()


def files_in(folder):
    return sorted(folder.glob("*"))


def identities(folder):
    return [(path.name, path.stat().st_ino, path.stat().st_mtime_ns) for path in files_in(folder)]


def use(model, options=None, inputs=None, **arguments):
    interpreter = with_xnnpack(model, options, **arguments)
    outputs = run(interpreter, inputs or seeded_inputs(interpreter))
    write_due()
    return outputs


def _only_declined():
    net, x = start((1, 4))
    net.output(through_tflite(net, x))
    return net


def command(*words):
    done = subprocess.run([sys.executable, "-m", "tercel", "cache", *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("name", [*STATIC_MODELS, pytest.param("composites", marks=needs_composites)])
def test_the_second_run_compiles_nothing(name, folder, requests):
    model = STATIC_MODELS.get(name, layers_in_composites)()
    use(model)
    written = identities(folder)
    assert len(written) == 1
    requests.clear()
    assert_as_compiled(with_xnnpack(model), model, requests, options={"cache-dir": "off"})
    write_due()
    assert (requests, identities(folder)) == ([], written)


@pytest.mark.parametrize("name", RESIZABLE)
@pytest.mark.parametrize("earlier", [(3,), (5, 9, 40), (40, 3, 4)])
def test_it_changes_no_bit_whatever_shapes_came_in_an_earlier_run(name, earlier, folder):
    make, shape = RESIZABLE[name]

    def outputs(lengths, options=None):
        interpreter = with_xnnpack(make(), options)
        return [each for length in lengths for each in run(interpreter, [noise(shape(length))])]

    outputs(earlier)
    write_due()
    written, lengths = identities(folder), (5, 9, 3, 40, 17, 5)
    assert_same_bits(outputs(lengths), outputs(lengths, {"cache-dir": "off"}))
    write_due()
    assert len(written) == 1
    assert identities(folder) == written


def test_models_options_and_threads_have_their_own_files(folder, requests):
    uses = [(convolutions(), {}, 1), (convolutions(seed=1), {}, 1), (convolutions(), {"winograd": "off"}, 1)]
    uses.append((convolutions(), {}, 2))
    first = [use(model, options, num_threads=threads) for model, options, threads in uses]
    requests.clear()
    for (model, options, threads), outputs in zip(uses, first, strict=True):
        assert_same_bits(use(model, options | {"logging-severity": "error"}, num_threads=threads), outputs)
    assert (len(files_in(folder)), requests) == (4, [])


def test_a_weight_that_the_script_sets_is_not_taken_from_the_cache():
    use(dense())
    outputs = []
    for options in ({}, {"cache-dir": "off"}):
        interpreter = with_xnnpack(dense(), options)
        weights = max(interpreter.get_tensor_details(), key=lambda detail: detail["shape"].prod())
        interpreter.set_tensor(weights["index"], noise(tuple(weights["shape"]), 7))
        outputs.append(run(interpreter, seeded_inputs(interpreter)))
    assert_same_bits(*outputs)


@pytest.mark.parametrize("declined", [mixed, _only_declined])
def test_the_warning_comes_from_the_cache_too(declined, logged, requests, monkeypatch):
    use(declined())
    monkeypatch.setattr("tercel.host.logger._warned_about", set())
    requests.clear()
    use(declined())
    first, second = logged()
    assert (first, requests) == (second, [])


def test_a_bad_option_is_still_refused_at_once():
    for options in ({"isa": "mmx"}, {"nothing": 1}, {"backends": ""}, {"affinity": "1000"}, {"Gpu.x": 1}):
        with pytest.raises(ValueError, match="tercel: "):
            with_xnnpack(dense(), options)


@pytest.mark.parametrize("off", ["off", "OFF", False, 0])
def test_off(off, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use(dense(), {"cache-dir": off})
    assert files_in(tmp_path) == []


def test_another_folder_and_a_saved_plan(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use(dense(), {"cache-dir": "a b/ü"})
    use(dense(), {"cached-network-filepath": "own.plan", "save-cached-network": True})
    assert (len(files_in(tmp_path / "a b" / "ü")), folder.exists()) == (1, False)


@pytest.mark.parametrize("options", [{"backends": "CpuRef"}, {"serialize-to-dot": os.devnull}])
def test_what_no_file_can_hold_is_left_out_in_silence(options, folder, logged):
    use(dense(), options)
    assert (files_in(folder), logged()) == ([], [])


@pytest.mark.parametrize("harm", ["emptied", "cut", "changed", "open to others", "another user's"])
def test_an_unusable_file_is_replaced_in_silence(harm, folder, logged, requests, monkeypatch):
    expected = use(convolutions())
    (path,) = files_in(folder)
    content = path.read_bytes()
    assert (path.stat().st_mode & 0o777, folder.stat().st_mode & 0o777) == (0o600, 0o700)
    if harm == "open to others":
        path.chmod(0o620)
    elif harm == "another user's" and os.geteuid() == 0:
        os.chown(path, 12345, -1)
    else:
        path.write_bytes({"emptied": b"", "cut": content[:-70]}.get(harm, content[:-70] + b"x" * 70))
    requests.clear()
    assert_same_bits(use(convolutions()), expected)
    assert "compile" in requests
    assert (path.read_bytes(), path.stat().st_mode & 0o777, path.stat().st_uid) == (content, 0o600, os.geteuid())
    assert logged() == []


@pytest.mark.parametrize(("depth", "mode"), [(0, 0o770), (0, 0o1777), (1, 0o777)])
def test_a_folder_that_others_can_write_is_not_used(depth, mode, folder, logged, requests):
    use(dense())
    [folder, folder.parent][depth].chmod(mode)
    requests.clear()
    for model in (dense(), dense(seed=1)):
        use(model)
    assert (requests.count("compile"), len(files_in(folder))) == (2, 1)
    ((level, text),) = logged()
    assert (level, "other users can write to" in text) == ("WARNING", True)
    assert "not used, because other users" in command()


@pytest.mark.parametrize("fault", ["no folder", "full"])
def test_a_disk_that_takes_nothing_costs_only_the_gain(fault, tmp_path, logged, monkeypatch):
    def fill(path, content):
        Path.write_text(path, "half")
        raise OSError(28, "No space left on device")

    (tmp_path / "file").touch()
    if fault == "full":
        monkeypatch.setattr(Path, "write_bytes", fill)
    outputs = use(dense(), {"cache-dir": tmp_path / ("file" if fault == "no folder" else "") / "plans"})
    assert_same_bits(outputs, use(dense(), {"cache-dir": "off"}))
    assert (files_in(tmp_path / "plans"), logged()) == ([], [])


def test_a_large_plan_is_left_out(folder, monkeypatch):
    monkeypatch.setattr(keeper, "MOST_PLAN_BYTES", 2000)
    use(convolutions())
    assert files_in(folder) == []
    use(dense())
    assert len(files_in(folder)) == 1


def test_the_least_recently_used_goes_and_other_files_stay(folder, monkeypatch, requests):
    use(dense(0))
    monkeypatch.setattr(store, "MOST_BYTES", int(2.5 * files_in(folder)[0].stat().st_size))
    (folder / "mine.plan").write_bytes(bytes(100_000))
    for seed in (1, 0, 2):
        lookup._marked.clear()  # as in a new process
        use(dense(seed))
    requests.clear()
    for seed in (0, 2):
        use(dense(seed))
    assert (requests, len(files_in(folder))) == ([], 3)


def test_a_script_writes_after_its_first_result_and_then_needs_no_compiler(run_script, folder):
    source = f"""{SCRIPT}
    def first_result_is_still_to_come():
        interpreter = Interpreter("model.tflite", experimental_delegates=[load_delegate(tercel.library_path())])
        interpreter.allocate_tensors()
        return interpreter
    """
    run_script(f"{source}\n    kept = first_result_is_still_to_come()", convolutions())
    assert files_in(folder) == []
    said = f"""{SCRIPT}
    first_result()
    print(os.path.exists({str(folder)!r}), "tercel.compiler" in sys.modules)
    """
    assert [run_script(said, convolutions()).stdout for _ in range(2)] == ["False True\n", "True False\n"]


def test_a_service_that_is_killed_has_written_its_plan(run_script, folder):
    source = f"""{SCRIPT}
    import glob
    interpreter = first_result()
    while not glob.glob({str(folder / "*.plan")!r}):
        time.sleep(0.05)
    os._exit(0)
    """
    run_script(source, dense())
    assert len(files_in(folder)) == 1


@pytest.mark.runtime("ai-edge-litert", "tflite-runtime")  # tensorflow's threads do not survive a fork
def test_workers_that_start_together_leave_one_whole_file(run_script, folder):
    source = f"""{SCRIPT}
    import multiprocessing
    workers = [multiprocessing.get_context("fork").Process(target=first_result) for _ in range(3)]
    for each in workers:
        each.start()
    for each in workers:
        each.join()
    first_result()
    print("tercel.compiler" in sys.modules, os.listdir({str(folder)!r}))
    """
    assert run_script(source, convolutions()).stdout == f"False {[path.name for path in files_in(folder)]}\n"
    assert len(files_in(folder)) == 1


def test_a_model_that_is_loaded_but_does_not_run_is_cached_at_exit(run_script, folder, tmp_path):
    dense().save(tmp_path / "seldom.tflite")
    source = f"""{SCRIPT}
    seldom = Interpreter("seldom.tflite", experimental_delegates=[load_delegate(tercel.library_path())])
    seldom.allocate_tensors()
    first_result()
    print("tercel.compiler" in sys.modules)
    """
    assert [run_script(source, convolutions()).stdout for _ in range(2)] == ["True\n", "False\n"]


def test_the_command_lists_and_clears(run_script, folder):
    assert command().startswith("0 plans (0.0 of 256 MiB) in ")
    run_script(f"{SCRIPT}\n    first_result()", dense())
    (folder / f"{'0' * 32}.plan").write_text("damaged")
    (folder / "notes.txt").touch()
    assert all(word in command() for word in ("model.tflite", "(damaged)", "2 plans"))
    plans = json.loads(command("list", "--json"))["plans"]
    assert [(plan["model"], plan["is_current"]) for plan in plans] == [(None, False), ("model.tflite", True)]
    assert command("--option", "cache-dir=off", "clear") == "The plan cache is off.\n"
    assert command("clear").startswith("Removed 2 plans")
    assert files_in(folder) == [folder / "notes.txt"]


def test_nothing_outlives_an_interpreter_once_its_plan_is_written():
    for _ in range(2):  # the first compiles
        gc.collect()
        handles, packed = set(held), set(weights._cache)
        use(convolutions(seed=5))
        gc.collect()
        assert all(isinstance(held[handle], Options) for handle in set(held) - handles)
        assert set(weights._cache) <= packed


def test_the_commands_leave_it_alone(folder, tmp_path):
    dense().save(tmp_path / "model.tflite")
    assert tercel.compare(tmp_path / "model.tflite", seconds=0.01).agrees
    write_due()
    assert not folder.exists()
