"""A small builder of .tflite files."""

import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tercel.base.errors import TercelError
from tercel.base.files import write_atomically
from tercel.graph.constant import Array, Constant
from tercel.graph.ir import INTERMEDIATES, Graph, Node, Quantization, Shape, Tensor
from tercel.graph.narrow import int4_constant, pack_int4, quantize_in_blocks
from tercel.graph.types import TYPES
from tercel.tflite import outputs, schema
from tercel.tflite.schema import CUSTOM_OPTIONS
from tercel.tflite.writer import DECOMPOSITION, write_model

Operand = Tensor | ArrayLike | None
# (scale, zero_point), or (scales, zero_points, axis).
QuantizationLike = Quantization | tuple[Any, ...] | None

_FIRST_VERSIONS = {"BROADCAST_TO": 2}  # TFLite registers no earlier one


class Network:
    """A model under construction. Its methods return tensors, which have a `name`, a `shape` and a `dtype`."""

    def __init__(self) -> None:
        self._graph = Graph([], [], [])
        self._tensors: dict[str, Tensor] = {}

    def input(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        quantization: QuantizationLike = None,
    ) -> Tensor:
        """An input of the model. A size of -1 is a dynamic dimension."""
        tensor = self._register(_tensor(shape, dtype, quantization), name, "input")
        self._graph.inputs.append(tensor)
        return tensor

    def constant(
        self,
        array: ArrayLike,
        quantization: QuantizationLike = None,
        *,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        block_scales: ArrayLike | None = None,
    ) -> Tensor:
        """A copy of the array. Unless `dtype` is given, float64 becomes float32 and Python's integers become int32.

        `dtype` may be "int4". In place of a quantization, int4 and int8 values may have `block_scales`: an array of
        their shape, but with one entry for each block of the last axis.
        """
        is_int4 = isinstance(dtype, str) and dtype == "int4"
        try:
            values = np.array(array, None if is_int4 else dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise TercelError(f"cannot make a constant of this {type(array).__name__}: {error}") from error
        if values.dtype.kind not in "biufc":
            raise TercelError(f"a constant must hold numbers, which this {type(array).__name__} does not")
        if dtype is None and values.dtype == np.float64:
            values = values.astype(np.float32)
        elif dtype is None and values.dtype == np.int64 and not isinstance(array, np.ndarray | np.generic):
            narrow = values.astype(np.int32)
            values = narrow if np.array_equal(narrow, values) else values
        tensor = _tensor(values.shape, "int4" if is_int4 else values.dtype, quantization)
        tensor.constant = _int4_constant(values) if is_int4 else Constant.of(values)
        if block_scales is not None:
            self._add_block_scales(tensor, block_scales)
        return self._register(tensor, name, "constant")

    def variable(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        quantization: QuantizationLike = None,
    ) -> Tensor:
        """State that an operator such as LSTM keeps from one invocation to the next."""
        tensor = _tensor(shape, dtype, quantization)
        tensor.is_variable = True
        return self._register(tensor, name, "variable")

    def op(
        self,
        op: str,
        /,
        *inputs: Operand,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        quantization: QuantizationLike = None,
        name: str | None = None,
        version: int | None = None,
        **attrs: Any,
    ) -> Tensor:
        """Adds an operator with one output. Arrays become constants, and None is an optional input left out.

        The operator, its attributes and their enum values are named as in TFLite's schema. `custom_options`
        (bytes) makes it a custom operator.
        """
        node = self._node(op, inputs, version, attrs)
        shapes = outputs.output_shapes(node) if shape is None else [shape]
        if len(shapes) != 1:
            raise TercelError(f"this {op} has {len(shapes)} outputs: add it with multi_op")
        return self._append(node, shapes, [dtype], [quantization], [name])[0]

    def multi_op(
        self,
        op: str,
        /,
        *inputs: Operand,
        shapes: Sequence[Sequence[int]] | None = None,
        dtypes: Sequence[DTypeLike | None] | None = None,
        quantizations: Sequence[QuantizationLike] | None = None,
        names: Sequence[str | None] | None = None,
        version: int | None = None,
        **attrs: Any,
    ) -> list[Tensor]:
        """Like `op`, for any number of outputs. Each list that is given has an entry for each output."""
        node = self._node(op, inputs, version, attrs)
        shapes = outputs.output_shapes(node) if shapes is None else shapes
        unset = [None] * len(shapes)
        if any(given is not None and len(given) != len(shapes) for given in (dtypes, quantizations, names)):
            raise TercelError(
                f"this {op} has {len(shapes)} outputs, so it needs as many dtypes, quantizations or names"
            )
        return self._append(node, shapes, dtypes or unset, quantizations or unset, names or unset)

    def composite(
        self, name: str, decomposition: "Network", /, *inputs: Operand, attributes: bytes = b""
    ) -> list[Tensor]:
        """Adds a STABLEHLO_COMPOSITE, which does what the other network does, and returns its outputs.

        `attributes` is a FlexBuffers map. Several composites may share one decomposition.
        """
        inner = decomposition._graph if isinstance(decomposition, Network) and decomposition is not self else None
        if not (isinstance(name, str) and isinstance(attributes, bytes) and inner and inner.outputs):
            raise TercelError("a composite takes a name, another network that has outputs, and attributes as bytes")
        if len(inputs) != len(inner.inputs):
            raise TercelError(f"the decomposition of {name} takes {len(inner.inputs)} inputs, not {len(inputs)}")
        node = self._node("STABLEHLO_COMPOSITE", inputs, None, {})
        node.attrs = {"name": name, DECOMPOSITION: inner, "composite_attributes": tuple(attributes)}
        forms = zip(*((each.shape, each.dtype, each.quantization, None) for each in inner.outputs), strict=True)
        return self._append(node, *forms)

    def output(self, *tensors: Tensor) -> None:
        """Adds outputs to the model. The signature calls them by their names."""
        self._graph.outputs += [self._own(tensor) for tensor in tensors]

    def to_bytes(self) -> bytes:
        """The contents of the .tflite file."""
        if not self._graph.outputs:
            raise TercelError("the network has no outputs: name them with output()")
        return write_model([self._graph])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the .tflite file, whole or not at all."""
        write_atomically(path, self.to_bytes())

    def _add_block_scales(self, tensor: Tensor, given: ArrayLike) -> None:
        if tensor.quantization:
            raise TercelError("a constant takes a quantization or block_scales, not both")
        scales = self.constant(given)
        size = tensor.channels // max(scales.channels, 1)
        quantize_in_blocks(tensor, scales, size, [1] * (len(tensor.shape) - 1) + [size], has_zero_points=False)
        if tensor.encoding:
            raise TercelError(
                f"{scales.dtype}{list(scales.shape)} cannot be the block_scales of {tensor.dtype}{list(tensor.shape)}: "
                "float16 or float32 scales cut the rows of int8 values into equal blocks, or of int4 into even ones"
            )

    def _own(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise TercelError(f"expected a tensor of this network, not a {type(tensor).__name__}")
        if self._tensors.get(tensor.name) is not tensor:
            raise TercelError(f"the tensor {tensor.name!r} belongs to another network")
        return tensor

    def _register(self, tensor: Tensor, name: str | None, stem: str) -> Tensor:
        if name is None:
            name, number = stem, len(self._tensors)
            while name in self._tensors:
                name, number = f"{stem}_{number}", number + 1
        elif not isinstance(name, str):
            raise TercelError(f"a tensor's name must be a string, not {name!r}")
        elif name in self._tensors:
            raise TercelError(f"the network already has a tensor named {name!r}")
        tensor.name = name
        self._tensors[name] = tensor
        return tensor

    def _node(self, op: str, inputs: Sequence[Operand], version: int | None, attrs: dict[str, Any]) -> Node:
        intermediates = attrs.pop(INTERMEDIATES, None)
        if CUSTOM_OPTIONS in attrs:
            if len(attrs) > 1 or not isinstance(attrs[CUSTOM_OPTIONS], bytes | bytearray):
                raise TercelError(f"the custom operator {op} takes bytes in {CUSTOM_OPTIONS}, and no other attribute")
        elif op not in schema.BUILTIN_CODES:
            hint = schema.suggestion(str(op), schema.BUILTIN_CODES) or f'; a custom one needs {CUSTOM_OPTIONS}=b"..."'
            raise TercelError(f"{op!r} is not a builtin operator{hint}")
        else:
            for name, value in attrs.items():
                schema.encode_attribute(op, name, value)
            attrs = {name: schema.spelling(name, value) for name, value in attrs.items()}
        if version is None:
            version = _FIRST_VERSIONS.get(op, 1)
        elif not isinstance(version, int) or not 0 < version < 2**31:
            raise TercelError(f"{op}: the version must be a positive integer, not {version!r}")
        tensors = [x if x is None else self._own(x) if isinstance(x, Tensor) else self.constant(x) for x in inputs]
        if op == "PACK":
            attrs.setdefault("values_count", len(tensors))
        if intermediates is not None:
            if not isinstance(intermediates, Sequence):
                raise TercelError(f"{op}: {INTERMEDIATES} is a list with a quantization, or None, for each")
            attrs[INTERMEDIATES] = [self._register(_tensor([0], "int16", q), None, "inner") for q in intermediates]
        return Node(op, tensors, [], attrs, version)

    def _append(
        self,
        node: Node,
        shapes: Sequence[Sequence[int]],
        dtypes: Sequence[DTypeLike | None],
        quantizations: Sequence[QuantizationLike],
        names: Sequence[str | None],
    ) -> list[Tensor]:
        for shape, given_dtype, quantization, name in zip(shapes, dtypes, quantizations, names, strict=True):
            dtype = outputs.output_dtype(node) if given_dtype is None else _dtype_name(given_dtype)
            tensor = _tensor(shape, dtype, quantization or outputs.output_quantization(node, dtype))
            node.outputs.append(self._register(tensor, name, node.op.lower()))
        if node.op in outputs.TYPE_ATTRIBUTES:
            node.attrs.setdefault(outputs.TYPE_ATTRIBUTES[node.op], node.output.dtype.upper())
        if CUSTOM_OPTIONS not in node.attrs:
            node.attrs = schema.default_attributes(node.op) | node.attrs
        self._graph.nodes.append(node)
        return list(node.outputs)


def graph_of(network: Network) -> Graph:
    """The network's graph, to give to `write_model` beside others."""
    return network._graph


def _tensor(shape: Sequence[int], dtype: DTypeLike, quantization: QuantizationLike) -> Tensor:
    tensor = Tensor("", _dtype_name(dtype), _shape(shape))
    if quantization is not None:
        tensor.quantization = _quantization(quantization, tensor.shape)
    return tensor


def _int4_constant(values: Array) -> Constant:
    least, most = TYPES["int4"].range
    if values.dtype.kind not in "iu" or ((values < least) | (values > most)).any():
        raise TercelError(f"an int4 constant must hold integers from {least} to {most}")
    return int4_constant(Constant.of(pack_int4(values)), values.shape)


def _shape(shape: Sequence[int]) -> Shape:
    try:
        sizes = tuple(operator.index(size) for size in shape)
        if all(-1 <= size < 2**31 for size in sizes):
            return sizes
    except TypeError:
        pass
    raise TercelError(f"{shape!r} is not a shape: give a sequence of sizes, with -1 for a dynamic one")


def _dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str) and dtype in schema.TENSOR_TYPES:
        return dtype
    try:
        if np.dtype(dtype).name in schema.TENSOR_TYPES:
            return np.dtype(dtype).name
    except TypeError:
        pass
    raise TercelError(f"TFLite has no type {dtype!r}; it has {', '.join(schema.TENSOR_TYPES)}")


def _quantization(given: Any, shape: Shape) -> Quantization:
    try:
        if isinstance(given, Quantization):
            given = (given.scales, given.zero_points, given.axis)
        scales, zero_points, axis = given if len(given) == 3 else (*given, 0)
        scales = np.array(scales, np.float32).reshape(-1)
        zero_points = np.broadcast_to(zero_points, scales.shape).astype(np.int64, casting="same_kind")
        axis = operator.index(axis)
    except (TypeError, ValueError) as error:
        raise TercelError("quantization is (scale, zero_point) or (scales, zero_points, axis)") from error
    if not (np.isfinite(scales) & (scales >= 0)).all():
        raise TercelError("quantization scales must be finite and not negative")
    if scales.size != 1 and not (-len(shape) <= axis < len(shape) and shape[axis] == scales.size):
        raise TercelError(f"{scales.size} quantization scales do not match axis {axis} of the shape {shape}")
    return Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), axis % max(len(shape), 1))
