"""`tercel run`, held against plain Python."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import venv
from pathlib import Path

import pytest

import tercel
from helpers.running import RUNTIME
from tercel.cli.arguments import parse_arguments
from tercel.commands.run.function import run

NOTE = "tercel: the script made no Interpreter, so the delegate was not used\n"
CLAIMED = "tercel: claimed 1 of 1 operators"
IMPORT = (
    "import tensorflow as tf; Interpreter, load_delegate = tf.lite.Interpreter, tf.lite.experimental.load_delegate"
    if RUNTIME.name == "tensorflow"
    else f"from {RUNTIME.Interpreter.__module__} import Interpreter, load_delegate"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "site"), str(Path(tercel.__file__).parents[1])]))
    monkeypatch.chdir(tmp_path)
    # A short path, since a fork server's socket lies in it.
    temporary = tempfile.TemporaryDirectory()
    request.addfinalizer(temporary.cleanup)
    monkeypatch.setenv("TMPDIR", temporary.name)
    os.symlink(temporary.name, "temporary")
    for name in ("app", "site"):
        os.mkdir(name)
    net = tercel.Network()
    net.output(net.op("MUL", net.input((1, 4)), 2.0))
    net.save("model.tflite")


def write(source):
    Path("app/script.py").write_text(textwrap.dedent(source).replace("IMPORT", IMPORT))
    return "app/script.py"


def python(*words):
    done = subprocess.run([sys.executable, *words], input="typed", capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr


def tercel_run(*words):
    return python("-m", "tercel", "run", *words)


@pytest.mark.parametrize(
    ("words", "parsed"),
    [
        ("s.py -- --option a=b -h", ("s.py", False, [], ["--", "--option", "a=b", "-h"])),
        ("--option a=b --opt c=d --option=e=f s.py x", ("s.py", False, [("a", "b"), ("c", "d"), ("e", "f")], ["x"])),
        ("--option a=b -m pkg -m --version", ("pkg", True, [("a", "b")], ["-m", "--version"])),
        ("-mpkg --help", ("pkg", True, [], ["--help"])),
        ("-- -s.py -x", ("-s.py", False, [], ["-x"])),
        ("- x", ("-", False, [], ["x"])),
    ],
)
def test_where_the_scripts_words_begin(words, parsed):
    arguments = parse_arguments(["run", *words.split()])
    assert (arguments.script, arguments.module, arguments.option, arguments.script_arguments) == parsed


@pytest.mark.parametrize("start", [["app/script.py"], ["-m", "app.script"]])
def test_a_script_sees_what_it_sees_under_python(start):
    Path("site/sitecustomize.py").write_text("MINE = True")
    write("""
        import atexit, os, signal, sys
        atexit.register(print, "bye")
        print(sys.argv, sys.path, __name__, __file__, __package__, sorted(globals()), sys.stdin.read())
        print(sys.modules["sitecustomize"], [signal.getsignal(number) for number in range(1, 16)])
        print(sorted(sys.modules.keys() - {"_tercel_hook"}))
        os.write(2, b"from C\\n")
        raise KeyError("mine")
    """)
    words = [*start, "--", "--json", "--option", "a b"]
    code, output, errors = python(*words)
    assert "KeyError" in errors
    assert tercel_run(*words) == (code, output, errors + NOTE)


def test_exit_codes_and_signals_are_the_scripts(capfd):
    assert run(write("import sys; sys.exit(int(sys.argv[1]))"), ["42"]) == 42
    assert capfd.readouterr().err == NOTE
    assert tercel_run(write("import os; os.kill(os.getpid(), 15)")) == (-signal.SIGTERM, "", "")


def test_each_interpreter_gets_the_delegate_once():
    os.symlink(tercel.library_path(), "libarmnnDelegate.so")
    script = write("""
        import json, sys, threading, traceback

        def main():
            IMPORT
            from tercel.tflite.model import read_model
            from tercel.harness.session import Session

            class Mine(Interpreter):
                def __init__(self):
                    super().__init__("model.tflite", None, None, 2)

            Session(read_model("model.tflite"))  # stock, for tercel's own tools
            theirs = []
            own = load_delegate("./libarmnnDelegate.so", {"backends": "CpuRef"})
            made = [Mine(), Interpreter("model.tflite", experimental_delegates=theirs)]
            made.append(Interpreter("model.tflite", None, [own]))

            class Other:  # a delegate from another library
                _get_native_delegate_pointer = own._get_native_delegate_pointer

            made.append(Interpreter("model.tflite", experimental_delegates=(Other(),)))
            try:
                Interpreter("missing.tflite")
            except ValueError:
                print(traceback.format_exc(), file=sys.stderr)
            print(json.dumps([theirs, *([type(each).__name__ for each in one._delegates] for one in made)]))

        threading.Thread(target=main).start()
    """)
    code, output, errors = tercel_run("--option", "logging_severity=info", script)
    assert (code, json.loads(output)) == (0, [[], ["Delegate"], ["Delegate"], ["Delegate"], ["Other", "Delegate"]])
    assert (errors.count(f"{CLAIMED} (1 on CpuAcc)"), errors.count(f"{CLAIMED} (1 on CpuRef)")) == (2, 2)
    assert NOTE not in errors
    assert "missing.tflite" in errors
    assert sys.version_info < (3, 11) or "_tercel_hook" not in errors


@pytest.mark.runtime("ai-edge-litert", "tflite-runtime")  # each process would take seconds to import tensorflow
def test_child_processes_get_it_too():
    script = write("""
        import multiprocessing

        def work():
            IMPORT
            Interpreter("model.tflite")

        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                multiprocessing.get_context(method).Process(target=work).start()
    """)
    code, _, errors = tercel_run("--option", "logging-severity=info", script)
    assert (code, errors.count(CLAIMED), NOTE in errors, os.listdir("temporary")) == (0, 3, False, [])


def test_only_the_first_process_says_that_there_was_no_interpreter():
    script = write("import os, subprocess, sys; subprocess.run([sys.executable, '-c', '']); os.fork() and os.wait()")
    assert tercel_run(script) == (0, "", NOTE)


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "SCRIPT"), (["missing.py"], "no such file"), (["--option", "isa=mmx", "-m", "this"], "bad value 'mmx'")],
)
def test_a_mistake_gets_one_line(words, message):
    code, output, errors = tercel_run(*words)
    assert (code, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


def program(name, source, first_line=f"#!{sys.executable}"):
    Path("site", name).write_text(f"{first_line}\n{source}\n")
    Path("site", name).chmod(0o755)


def test_a_program_on_the_path_runs_unless_there_is_such_a_file(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path('site').absolute()}{os.pathsep}{os.environ['PATH']}")
    program("app", f"import sys; {IMPORT}; Interpreter('model.tflite'); print(sys.argv[1:]); sys.exit(3)")
    program("wrapper", 'app "$@"', "#!/bin/sh")
    for name in ("app", "wrapper"):  # the folder of that name is no script
        code, output, errors = tercel_run("--option", "logging-severity=info", name, "-h", "a b")
        assert (code, output, errors.count(CLAIMED), NOTE in errors) == (3, "['-h', 'a b']\n", 1, False)
    Path("wrapper").write_text("print('the file')")
    assert tercel_run("wrapper") == (0, "the file\n", NOTE)


def test_a_program_that_cannot_get_the_delegate_or_cannot_start_says_so(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path('site').absolute()}{os.pathsep}{os.environ['PATH']}")
    venv.create("other", symlinks=True)
    program("elsewhere", "print('ran')", f"#!{Path('other/bin/python').absolute()}")
    code, output, errors = tercel_run("elsewhere")
    assert (code, output, errors.count("\n"), "install tercel there" in errors) == (0, "ran\n", 1, True)
    program("broken", "", "#!/missing")
    code, _, errors = tercel_run("broken")
    assert (code, errors.count("\n"), "cannot run broken" in errors) == (2, 1, True)
