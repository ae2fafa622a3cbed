"""Reads an ONNX file and its external weights, and settles the shapes of its inputs."""

import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from tercel.base.errors import TercelError
from tercel.base.files import open_to_read
from tercel.base.text import dimensions
from tercel.commands.convert.converter.registry import ANY
from tercel.graph.ir import Shape
from tercel.harness.data.sizes import MAX_SIZE, Shapes, refuse_ranges

STANDARD_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 11
_NO_NAMES = ("none", "null", "unk", "unknown")


@dataclass(frozen=True)
class Source:
    path: str
    model: onnx.ModelProto
    opset: int
    weight_files: list[Path]


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    dtype: str
    shape: Shape  # -1 where the size is dynamic


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    sizes: tuple[int | str, ...]  # a dynamic one is a name, which axes that must be equal share

    def shape_at(self, sizes: Mapping[str, int]) -> Shape:
        return tuple(sizes[size] if isinstance(size, str) else size for size in self.sizes)


def dynamic_names(inputs: list[Input]) -> tuple[list[str], list[str]]:
    """Those of the first axes, which are batches, and the others."""
    names = dict.fromkeys(size for each in inputs for size in each.sizes if isinstance(size, str))
    firsts = {each.sizes[0] for each in inputs if each.sizes}
    return [name for name in names if name in firsts], [name for name in names if name not in firsts]


def shape_flags(inputs: list[Input], sizes: Mapping[str, int]) -> str:
    return " ".join(f"--shape {each.name}={','.join(map(str, each.shape_at(sizes)))}" for each in inputs)


def read_source(path: str) -> Source:
    with open_to_read(path) as file:
        content = file.read()
    if content[4:8] == b"TFL3":
        raise TercelError(f"{path} is a .tflite model already")
    try:
        model = onnx.load_model_from_string(content)
    except Exception as error:  # protobuf's own
        raise TercelError(f"{path} is not an ONNX model, or is damaged: {error}") from error
    opset = next((each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS), None)
    if opset is None or not model.graph.output:
        raise TercelError(f"{path} is not an ONNX model, or is damaged: it has no opset or no outputs")
    if opset < _OLDEST_OPSET:
        raise TercelError(f"{path} has opset {opset}: export it again with opset {_OLDEST_OPSET} or later")
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise TercelError(f"{path} has opset {opset}, and onnx {onnx.__version__} ends at {newest}: upgrade onnx")
    return Source(path, model, opset, _load_weights(model, path))


def _load_weights(model: onnx.ModelProto, path: str) -> list[Path]:
    folder = Path(path).absolute().parent
    tensors = [*model.graph.initializer, *(each.t for node in model.graph.node for each in node.attribute)]
    external = [tensor for tensor in tensors if onnx.external_data_helper.uses_external_data(tensor)]
    names = sorted({entry.value for tensor in external for entry in tensor.external_data if entry.key == "location"})
    for name in names:
        if not name.isprintable() or not Path(os.path.realpath(folder / name)).is_relative_to(folder.resolve()):
            raise TercelError(f"{path} keeps weights in {name!r}, which is outside its folder")
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise TercelError(f"{path} keeps weights in files that are not beside it: {', '.join(missing)}")
    for tensor in external:
        try:
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise TercelError(f"cannot read the weights of {path} from {', '.join(names)}: {error}") from error
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return [folder / name for name in names]


def dtype_name(element_type: int) -> str:
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(element_type).name
    except KeyError:
        return "non-tensor"


def _given_shapes(names: list[str], shapes: Any) -> dict[str, Shape]:
    refuse_ranges(shapes)
    try:
        if shapes and not isinstance(shapes, Mapping):
            if len(shapes) != len(names):
                raise TercelError(f"give one shape for each input, or name them: the inputs are {', '.join(names)}")
            shapes = dict(zip(names, shapes, strict=True))
        given = {name: tuple(map(operator.index, shape)) for name, shape in dict(shapes or {}).items()}
    except TypeError as error:
        raise TercelError("shapes is a list of shapes, or a dictionary of them by the inputs' names") from error
    for name, shape in given.items():
        if name not in names:
            raise TercelError(f"the model has no input {name!r}: its inputs are {', '.join(names)}")
        if not all(0 < size <= MAX_SIZE for size in shape):
            raise TercelError(f"{dimensions(shape)} is not a shape for {name!r}: sizes go from 1 to {MAX_SIZE}")
    return given


def _declared_sizes(value: Any) -> list[int | str]:
    """A name without a letter, such as "?", says only that the size is unknown."""

    def name(axis: int, text: Any) -> str:
        is_name = isinstance(text, str) and any(map(str.isalpha, text)) and text.lower() not in _NO_NAMES
        return text if is_name else f"{value.name}[{axis}]"

    dims = value.type.tensor_type.shape.dim
    return [dim.dim_value if dim.dim_value > 0 else name(axis, dim.dim_param) for axis, dim in enumerate(dims)]


def read_inputs(source: Source, shapes: Shapes | None) -> list[Input]:
    """A shape that is given may leave out the batch, which then stays as it is."""
    weights = {tensor.name for tensor in source.model.graph.initializer}
    values = [value for value in source.model.graph.input if value.name not in weights]
    given = _given_shapes([value.name for value in values], shapes)
    declared = {value.name: _declared_sizes(value) for value in values}
    dtypes = {value.name: dtype_name(value.type.tensor_type.elem_type) for value in values}
    for value in values:
        if dtypes[value.name] not in ANY:
            raise TercelError(f"the input {value.name!r} is {dtypes[value.name]}, not one of {', '.join(ANY)}")
        if any(dim.HasField("dim_value") and dim.dim_value == 0 for dim in value.type.tensor_type.shape.dim):
            raise TercelError(f"the input {value.name!r} is empty: one of its sizes is 0")
        if not value.type.tensor_type.HasField("shape"):
            if value.name not in given:
                raise TercelError(f"the input {value.name!r} has no shape: give it with --shape")
            declared[value.name] = list(given[value.name])
    known: dict[int | str, int] = {}
    for name, shape in given.items():
        sizes = declared[name]
        if len(sizes) - len(shape) not in (0, 1) or any(
            (size if isinstance(size, int) else known.setdefault(size, wanted)) != wanted
            for size, wanted in zip(sizes[::-1], shape[::-1], strict=False)
        ):
            raise TercelError(f"the input {name!r} is {sizes}, which {dimensions(shape)} does not fit")
    return [Input(name, dtypes[name], tuple(known.get(n, n) for n in sizes)) for name, sizes in declared.items()]
