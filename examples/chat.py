"""Chats with SmolLM2-135M, a small language model, on tercel.

Export the model once, in an environment of its own, because the exporter pins another LiteRT:

    python -m venv exporter
    exporter/bin/pip install litert-torch==0.10.0 torch==2.13.0 transformers==5.16.1 tensorflow-cpu
    exporter/bin/litert-torch export_hf HuggingFaceTB/SmolLM2-135M-Instruct smollm2 --prefill_lengths=128 \\
        --cache_length=1024 --quantization_recipe=dynamic_wi8_afp32 --bundle_litert_lm=False --keep_temporary_files

Then type a question on each line:

    pip install "tokenizers>=1"
    python examples/chat.py smollm2/model_quantized.tflite
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate
from tokenizers import Tokenizer

import tercel

END = "<|im_end|>"


class LanguageModel:
    """The signature `prefill` reads a block of tokens, and `decode` one. Both add them to the cache."""

    def __init__(self, interpreter: Interpreter) -> None:
        names = {name.split("_")[0]: name for name in interpreter.get_signature_list()}
        self.prefill, self.decode = (interpreter.get_signature_runner(names[each]) for each in ("prefill", "decode"))
        inputs = self.prefill.get_input_details()
        self.cache = {name: np.zeros(each["shape"], each["dtype"]) for name, each in inputs.items() if "kv_" in name}
        self.block, self.room = inputs["mask"]["shape"][-2:]
        self.length = 0

    def _run(self, tokens: Sequence[int], size: int) -> np.ndarray:
        positions = np.arange(self.length, self.length + size, dtype=np.int32)
        mask = np.where(np.arange(self.room) <= positions[:, None], 0, -np.inf).astype(np.float32)
        runner = self.decode if size == 1 else self.prefill
        padded = np.resize(np.int32(tokens), (1, size))  # later tokens take the padding's place in the cache
        self.cache = runner(tokens=padded, input_pos=positions, mask=mask[None, None], **self.cache)
        self.length += len(tokens)
        return self.cache.pop("logits", None)

    def reply(self, tokens: Sequence[int], end: int, most: int) -> Iterator[int]:
        """The likeliest token each time. The last one that it gives has not been read yet."""
        while len(tokens) > 1:
            size = self.block if self.length + self.block <= self.room else 1
            self._run(block := tokens[: min(size, len(tokens) - 1)], size)
            tokens = tokens[len(block) :]
        for _ in range(min(most, self.room - self.length)):
            tokens = [int(self._run(tokens, 1).argmax())]
            yield tokens[0]
            if tokens == [end]:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="the exported .tflite file, with its tokenizer.json beside it")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--most-tokens", type=int, default=200, help="in one reply")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(Path(arguments.model).with_name("tokenizer.json"))).compile()
    delegates = [load_delegate(tercel.library_path())]
    model = LanguageModel(Interpreter(arguments.model, num_threads=arguments.threads, experimental_delegates=delegates))
    end, unread = tokenizer.token_to_id(END), []
    print("> ", end="", flush=True)
    for line in sys.stdin:
        tokens = unread + tokenizer.encode(f"<|im_start|>user\n{line.strip()}{END}\n<|im_start|>assistant\n").ids
        if model.length + len(tokens) > model.room:
            sys.exit(f"The model's cache of {model.room} tokens is full.")
        text = tokenizer.decode_stream(skip_special_tokens=True)
        for token in model.reply(tokens, end, arguments.most_tokens):
            print(text.step(token) or "", end="", flush=True)
            unread = [token] * (token != end) + tokenizer.encode(f"{END}\n").ids
        print("\n> ", end="", flush=True)


if __name__ == "__main__":
    main()
