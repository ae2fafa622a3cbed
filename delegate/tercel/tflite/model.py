"""A .tflite file, checked to be whole, since not every runtime does that before it follows the offsets."""

import contextlib
import functools
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from tercel.base.errors import TercelError
from tercel.base.files import FilePath, open_to_read
from tercel.graph.ir import Graph
from tercel.tflite.reader import read_graph
from tercel.tflite.tables import Flatbuffer, text

_HEADER_BYTES = 8
_LOOKALIKES = {
    b"version ": "a Git LFS pointer: fetch the model with `git lfs pull`",
    b"PK\x03\x04": "a zip archive: unpack the .tflite file in it",
    b"\x1f\x8b": "a gzip archive: unpack it first",
    b"\x89HDF": "an HDF5 file: convert the model to .tflite first",
    b"<": "a web page",
}


@dataclass(frozen=True)
class Model:
    name: str
    content: bytes = field(repr=False)

    @functools.cached_property
    def flatbuffer(self) -> Flatbuffer:
        with self._reading():
            flatbuffer = Flatbuffer(self.content)
            if not flatbuffer.root.get("subgraphs"):
                raise ValueError("no subgraph")
        return flatbuffer

    @property
    def subgraph_count(self) -> int:
        return len(self.flatbuffer.root["subgraphs"])

    def graph(self, subgraph: int = 0) -> Graph:
        """A new one at each call, which the caller may change."""
        with self._reading():
            return read_graph(self.name, self.flatbuffer.root, subgraph)

    def subgraph_of(self, signature: str | None) -> int:
        """That of the signature, or else the first."""
        stored = self.flatbuffer.root.get("signature_defs", ())
        subgraphs = {text(each.get("signature_key")): each["subgraph_index"] for each in stored}
        if signature is not None and signature not in subgraphs:
            valid = f"its signatures are {', '.join(map(repr, subgraphs))}" if subgraphs else "it has none"
            raise TercelError(f"{self.name} has no signature {signature!r}: {valid}")
        return 0 if signature is None else subgraphs[signature]

    def inputs_and_outputs(self, subgraph: int) -> tuple[list[int], list[int]]:
        graph = self.flatbuffer.root["subgraphs"][subgraph]
        return graph.numbers("inputs"), graph.numbers("outputs")

    def dequantized_steps(self, subgraph: int = 0) -> dict[int, float]:
        """For each tensor of the subgraph that DEQUANTIZE makes of integers, the distance between its values."""
        nodes = [node for node in self.graph(subgraph).nodes if node.op == "DEQUANTIZE" and node.input().quantization]
        return {node.output.index: node.input().affine.largest_scale for node in nodes}

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (struct.error, ValueError, TypeError, LookupError) as error:
            raise TercelError(f"{self.name} is truncated or damaged") from error


def read_model(source: Model | FilePath) -> Model:
    if isinstance(source, Model):
        return source
    name = os.path.expanduser(source)
    with open_to_read(source) as file:
        header = file.read(_HEADER_BYTES)
        if header[4:] != b"TFL3":
            hints = [f"; it looks like {what}" for start, what in _LOOKALIKES.items() if header.startswith(start)]
            if not hints and (name.lower().endswith(".onnx") or re.match(rb"\x08[\x03-\x0f][\x12\x3a]", header)):
                hints = ["; it looks like an ONNX model, which `tercel convert` turns into one"]
            raise TercelError(f"{name} is not a TensorFlow Lite model{''.join(hints)}")
        model = Model(name, header + file.read())
    _ = model.flatbuffer
    return model
