"""Runs a language model on stock TFLite, tercel and llama.cpp side by side: a prompt, and then one token at a time.

    pip install llama-cpp-python gguf ml_dtypes safetensors "tokenizers>=1"    # builds llama.cpp for this CPU
    python benchmarks/language.py MODEL... --weights FOLDER

Each MODEL is exported as examples/chat.py says. FOLDER has the config.json, model.safetensors and tokenizer.json that
it came from, of which the script makes llama.cpp's files. Only the interpreter's Invoke is timed, and the whole call of
a signature runner, which copies the cache in and out, is given beside it. The signal-to-noise ratio is that of the
logits, against llama.cpp on the float weights.
"""

import argparse
import functools
import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from contest import markdown, names_of, new_parser, run_command

from tercel.base.errors import TercelError
from tercel.base.files import write_atomically
from tercel.base.machine.system_files import cpu_name
from tercel.base.text import counted
from tercel.harness.runtime import load_runtime
from tercel.harness.session import make_delegate

STEPS = 24
FORMS = ("Q8_0", "Q4_0")
TEXT = Path(__file__).parents[1] / "LICENSE"


class Reading(NamedTuple):
    seconds: float
    whole_seconds: float
    logits: np.ndarray | None


Reader = Callable[[np.ndarray, int], Reading]  # takes tokens, and the position of the first


class OnTflite:
    def __init__(self, model: str, threads: int, delegates: Sequence[object]) -> None:
        try:
            interpreter = load_runtime().Interpreter(model, num_threads=threads, experimental_delegates=delegates)
            names = {name.split("_")[0]: name for name in interpreter.get_signature_list()}
            self.runners = [interpreter.get_signature_runner(names[kind]) for kind in ("decode", "prefill")]
        except (KeyError, ValueError) as error:
            raise TercelError(f"{model} is no model with the signatures prefill and decode: {error}") from error
        inputs = self.runners[1].get_input_details()
        self.cache = {name: np.zeros(each["shape"], each["dtype"]) for name, each in inputs.items() if "kv_" in name}
        self.prompt, self.room = inputs["mask"]["shape"][-2:]

    def __call__(self, tokens: np.ndarray, first: int) -> Reading:
        runner, positions = self.runners[len(tokens) > 1], np.arange(first, first + len(tokens), dtype=np.int32)
        mask = np.where(np.arange(self.room) <= positions[:, None], 0, -np.inf).astype(np.float32)
        feed = {**self.cache, "tokens": tokens[None], "input_pos": positions, "mask": mask[None, None]}
        host, subgraph, begin = runner._interpreter_wrapper, runner._subgraph_index, time.perf_counter()
        host.AllocateTensors(subgraph)
        for name, value in feed.items():
            host.SetTensor(runner._inputs[name], value, subgraph)
        invoked = time.perf_counter()
        host.Invoke(subgraph)
        seconds = time.perf_counter() - invoked
        self.cache = {name: host.GetTensor(index, subgraph) for name, index in runner._outputs}
        return Reading(seconds, time.perf_counter() - begin, self.cache.pop("logits", None))


def on_llama_cpp(weights: Path, threads: int, room: int, folder: Path, form: str) -> Reader:
    import llama_cpp
    from llama_files import write_gguf

    write_gguf(weights, path := folder / f"{form}.gguf", form)
    model = llama_cpp.Llama(
        str(path), n_ctx=room, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False
    )

    def read(tokens: np.ndarray, first: int) -> Reading:
        model.n_tokens, begin = first, time.perf_counter()  # it drops what its cache holds from there on
        model.eval(tokens.tolist())
        seconds = time.perf_counter() - begin
        logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (model.n_vocab(),))
        return Reading(seconds, seconds, logits.copy())

    return read


def take_turns(readers: Sequence[Reader], tokens: np.ndarray, first: int) -> list[Reading]:
    readings = []
    for read in readers:
        time.sleep(0.02)  # the threads of the one before stop spinning
        readings.append(read(tokens, first))
    return readings


def signal_db(readings: Sequence[Reading], truth: Sequence[Reading]) -> float:
    got, wanted = (np.array([each.logits.ravel() for each in side], np.float64) for side in (readings, truth))
    got, wanted = (logits - logits.mean(-1, keepdims=True) for logits in (got, wanted))
    return float(10 * np.log10((wanted**2).sum() / ((got - wanted) ** 2).sum()))


def measure(arguments: argparse.Namespace, folder: Path) -> dict[str, dict[str, float]]:
    readers: dict[str, Reader] = {}
    for name, model in zip(names_of(arguments.models), arguments.models, strict=True):
        readers[f"stock, {name}"] = stock = OnTflite(model, arguments.threads, [])
        readers[f"tercel, {name}"] = OnTflite(model, arguments.threads, [make_delegate(arguments.option)])
    tokens, truth = np.arange(stock.prompt + STEPS, dtype=np.int32), None
    if weights := arguments.weights:
        from tokenizers import Tokenizer

        text = " ".join(TEXT.read_text().split())
        tokenizer = Tokenizer.from_file(str(weights / "tokenizer.json")).compile()
        tokens = np.int32(tokenizer.encode(text).ids[: len(tokens)])
        start = functools.partial(on_llama_cpp, weights, arguments.threads, stock.room, folder)
        readers |= {f"llama.cpp, {form}": start(form) for form in FORMS}
        exact = start("F32")
        exact(tokens[: stock.prompt], 0)
        truth = [exact(tokens[at : at + 1], at) for at in range(stock.prompt, len(tokens))]
    everyone, prompts, begin = list(readers.values()), [], time.perf_counter()
    while len(prompts) < 2 or time.perf_counter() - begin < arguments.seconds:
        prompts.append(take_turns(everyone, tokens[: stock.prompt], 0))
    steps = [take_turns(everyone, tokens[at : at + 1], at) for at in range(stock.prompt, len(tokens))]
    results = {}
    for name, prompt, step in zip(readers, zip(*prompts, strict=True), zip(*steps, strict=True), strict=True):
        token_ms, call_ms = 1e3 * np.median([each[:2] for each in step[1:]], 0)
        prompt_ms = 1e3 * np.median([each.seconds for each in prompt[1:]])
        results[name] = {"prompt_ms": prompt_ms, "token_ms": token_ms, "call_ms": call_ms}
        results[name] |= {"signal_db": signal_db(step, truth)} if truth else {}
    return results


def main(arguments: argparse.Namespace) -> None:
    needed = ("config.json", "model.safetensors", "tokenizer.json") if arguments.weights else ()
    if missing := [name for name in needed if not (arguments.weights / name).is_file()]:
        raise TercelError(f"{arguments.weights} has no {missing[0]}")
    with tempfile.TemporaryDirectory() as folder:
        try:
            results = measure(arguments, Path(folder))
        except ImportError as error:
            sys.exit(f"--weights needs the packages that --help lists: {error}")
    header = ["Engine", "Prompt, ms", "Token, ms", "Whole call, ms", *["Signal to noise, dB"] * bool(needed)]
    rows = [[name, *(f"{figure:.1f}" for figure in figures.values())] for name, figures in results.items()]
    text = f"{markdown(header, rows)}\n{cpu_name()}, {counted(arguments.threads, 'thread')}.\n"
    print(text, end="")
    record = {"cpu": cpu_name(), "threads": arguments.threads, "engines": results}
    for path, content in ((arguments.markdown, text), (arguments.json, json.dumps(record, indent=1) + "\n")):
        if path:
            write_atomically(path, content.encode())


if __name__ == "__main__":
    parser = new_parser(__doc__, seconds=10)
    parser.add_argument("--weights", type=Path, metavar="FOLDER", help="without it, llama.cpp is left out")
    run_command(parser, main)
