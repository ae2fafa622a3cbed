"""Converts an ONNX model into a .tflite file."""

from __future__ import annotations

import collections
import importlib
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tercel.base.errors import TercelError
from tercel.base.files import FilePath, check_output, write_atomically
from tercel.harness.data.sizes import Shapes
from tercel.harness.runtime import OnRuntime
from tercel.tflite.model import Model
from tercel.tflite.network import graph_of

if TYPE_CHECKING:
    from tercel.commands.convert.converter.check import Check
    from tercel.commands.convert.converter.onnx_model import Port


@dataclass(frozen=True)
class Conversion(OnRuntime):
    model: str
    file: str
    size_bytes: int
    opset: int
    nhwc: bool
    inputs: list[Port]
    outputs: list[Port]
    onnx_nodes: int
    operators: dict[str, int]  # how many of each TFLite operator the file has
    checks: list[Check]  # for each input that was tried, and each output
    max_error: float
    relative_error: float


def _require_extra() -> None:
    for package in ("onnx", "onnxruntime"):
        try:
            importlib.import_module(package)
        except ImportError as error:
            raise TercelError(
                f"converting needs {package} ({error}): install the extra `onnx` with `pip install onnx onnxruntime`"
            ) from error


def convert(
    model: FilePath,
    output_file: FilePath,
    *,
    nhwc: bool = False,
    shapes: Shapes | None = None,
    input_file: FilePath | None = None,
) -> Conversion:
    """Writes `output_file`, if the converted model agrees with onnxruntime. `shapes` are in ONNX's order of axes."""
    _require_extra()
    from tercel.commands.convert.converter.check import check
    from tercel.commands.convert.converter.onnx_model import Port, read_inputs, read_source
    from tercel.commands.convert.converter.writing import build_network

    source, path = read_source(os.fspath(model)), os.fspath(output_file)
    check_output(path, source.path, *source.weight_files, input_file, is_model=True)
    ports = read_inputs(source, shapes)
    network = build_network(source, ports, nhwc)
    content, graph = network.to_bytes(), graph_of(network)
    checks = check(source, ports, Model("the converted model", content), nhwc, input_file)
    write_atomically(path, content)
    return Conversion(
        model=source.path,
        file=path,
        size_bytes=len(content),
        opset=source.opset,
        nhwc=nhwc,
        inputs=[Port(each.name, each.dtype, each.shape) for each in graph.inputs],
        outputs=[Port(each.name, each.dtype, each.shape) for each in graph.outputs],
        onnx_nodes=len(source.model.graph.node),
        operators=dict(collections.Counter(node.op for node in graph.nodes).most_common()),
        checks=checks,
        max_error=max(each.max_error for each in checks),
        relative_error=max(each.relative_error for each in checks),
    )
