"""Walks the ONNX graph: folds what is constant, converts the rest, and gathers what it cannot."""

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from tercel.base.errors import TercelError
from tercel.base.text import counted
from tercel.commands.convert.converter import (  # noqa: F401 (they fill RULES)
    elementwise,
    indexing,
    layers,
    logic,
    movement,
    products,
    recurrent,
    reductions,
    resize,
)
from tercel.commands.convert.converter.builder import NHWC, Builder, Order, Value, permuted, plain_order
from tercel.commands.convert.converter.onnx_model import STANDARD_DOMAINS, Input, Source, dtype_name
from tercel.commands.convert.converter.registry import ANY, RULES, Call
from tercel.commands.convert.converter.size_arithmetic import on_sizes
from tercel.commands.convert.converter.sizes import Size, Unsupported, named
from tercel.graph.editor import Editor
from tercel.graph.ir import Graph, Shape, Tensor
from tercel.ops.operator import OPERATORS, operands_of
from tercel.passes.fuse.batch_norm import fold_with_activations
from tercel.passes.simplify.cleanup import remove_dead_code

# Larger constants are weights, whose values decide no shape.
_MAX_SETTING_ELEMENTS = 1024
_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Dropout", "If", "Loop", "Scan", "Sequence", "Optional")


def port_order(rank: int, nhwc: bool) -> Order:
    return NHWC if nhwc and rank == 4 else plain_order(rank)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    return {name: v.decode(errors="replace") if isinstance(v, bytes) else v for name, v in values.items()}


def _described(kind: onnx.TypeProto) -> tuple[str, Shape | None]:
    dims = kind.tensor_type.shape.dim
    is_known = kind.tensor_type.HasField("shape") and all(dim.HasField("dim_value") for dim in dims)
    return dtype_name(kind.tensor_type.elem_type), tuple(dim.dim_value for dim in dims) if is_known else None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class _Translator:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.builder = Builder()
        self.values: dict[str, Value | None] = {}  # None after a node that failed, if the shape is unknown
        self.problems: dict[str, list[str]] = {}  # the nodes that have each
        graph = source.model.graph
        self._read = {name for node in graph.node for name in node.input} | {each.name for each in graph.output}
        for tensor in graph.initializer:
            try:
                self.values[tensor.name] = Value.of(onnx.numpy_helper.to_array(tensor))
            except (ValueError, TypeError, KeyError) as error:
                raise TercelError(f"{source.path} is damaged: the weights {tensor.name!r}: {error}") from error

    def value(self, name: str) -> Value | None:
        if name not in self.values:
            raise TercelError(f"{self.source.path} is damaged: {name!r} is read before anything computes it")
        return self.values[name]

    def visit(self, node: onnx.NodeProto) -> None:
        inputs = {name: self.value(name) for name in node.input if name}
        known = {name: value for name, value in inputs.items() if value}
        self.values.update(dict.fromkeys(node.output))
        self.builder.label = next(iter(node.output), "")
        try:
            if node.domain not in STANDARD_DOMAINS:
                problems = [f"{node.domain}.{node.op_type}"]
            elif len(known) < len(inputs):
                problems = self._obstacles(node)
            elif self._may_fold(node) and all(value.is_constant for value in known.values()):
                problems = self._fold(node, known)
            else:
                problems = self._convert(node, known)
        except Unsupported as error:
            problems = [f"{node.op_type} with {error}"]
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            problems = [f"{node.op_type} with invalid inputs or attributes: {_first_line(error)}"]
        for problem in problems:
            self.problems.setdefault(problem, []).append(node.name or self.builder.label)

    def _may_fold(self, node: onnx.NodeProto) -> bool:
        return not node.op_type.startswith(_NEVER_FOLDED) and onnx.defs.has(node.op_type)

    def _obstacles(self, node: onnx.NodeProto) -> list[str]:
        """Those that show without the inputs' shapes."""
        if node.op_type not in RULES:
            return [node.op_type]
        attrs, choices = _attributes(node), RULES[node.op_type].choices
        wrong = [name for name in choices if name in attrs and attrs[name] not in list(choices[name])]
        return [f"{node.op_type} with {name}={attrs[name]}" for name in wrong]

    def _fold(self, node: onnx.NodeProto, inputs: dict[str, Value]) -> list[str]:
        feeds = {name: value.array for name, value in inputs.items()}
        arrays: Any
        if node.op_type == "Identity":
            arrays = list(feeds.values())
        elif node.op_type == "Constant" and [each.name for each in node.attribute] == ["value"]:
            arrays = [onnx.numpy_helper.to_array(node.attribute[0].t)]
        else:
            from onnx.reference import ReferenceEvaluator  # slow to import, and many models do without

            # A lone node would be run at the newest opset.
            ports = ([onnx.ValueInfoProto(name=name) for name in names if name] for names in (feeds, node.output))
            graph = onnx.helper.make_graph([node], "constant", next(ports), next(ports))
            try:
                arrays = ReferenceEvaluator(graph, opsets={"": self.source.opset}).run(None, feeds)
            except Exception as error:  # it raises all kinds
                raise Unsupported(f"constants that onnx cannot evaluate: {_first_line(error)}") from error
        if any(isinstance(array, list) for array in arrays):
            return [node.op_type]
        self.values.update(zip(filter(None, node.output), map(Value.of, arrays), strict=True))
        return []

    def _infer(self, node: onnx.NodeProto, inputs: dict[str, Value]) -> list[tuple[str, Shape | None]]:
        types = {
            name: onnx.helper.make_tensor_type_proto(
                onnx.helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)),
                [None if isinstance(size, Size) else size for size in x.shape],
            )
            for name, x in inputs.items()
        }
        settings = {
            name: onnx.numpy_helper.from_array(x.array)
            for name, x in inputs.items()
            if x.is_constant and x.tensor.size <= _MAX_SETTING_ELEMENTS
        }
        try:
            schema = onnx.defs.get_schema(node.op_type, self.source.opset)
            opsets = [onnx.helper.make_opsetid("", self.source.opset)]
            results = onnx.shape_inference.infer_node_outputs(schema, node, types, settings, opset_imports=opsets)
        except Exception as error:  # it raises all kinds
            raise ValueError(_first_line(error)) from error
        return [_described(results.get(name, onnx.TypeProto())) for name in node.output]

    def _convert(self, node: onnx.NodeProto, inputs: dict[str, Value]) -> list[str]:
        problems, results = self._obstacles(node), []
        with contextlib.suppress(*([ValueError] if problems else [])):
            results = self._infer(node, inputs)
        # If this node fails, these stand-ins let the nodes after it be examined too.
        for name, (dtype, shape) in zip(node.output, results, strict=False):
            if shape is not None and dtype in ANY:
                self.values[name] = Value(Tensor(name, dtype, shape), plain_order(len(shape)))
        if problems:
            return problems
        rule, operands = RULES[node.op_type], [inputs.get(name) for name in node.input]
        call = Call(node.op_type, self.source.opset, operands, _attributes(node), [dtype for dtype, _ in results])
        made: Value | Sequence[Value]
        if (sizes := on_sizes(call)) is not None:
            made = self.builder.of_sizes(sizes, call.dtypes[0])
        else:
            for position, x in enumerate(operands):
                if x and not x.is_constant and x.dtype not in rule.types and not (position and x.sizes is not None):
                    raise Unsupported(f"input {position} of type {x.dtype} computed at run time")
            made = rule.convert(self.builder, call)
        made = [made] if isinstance(made, Value) else made
        if self._read.intersection(filter(None, node.output[len(made) :])):
            raise Unsupported("more than its first output in use")
        self.values.update(zip(node.output, made, strict=False))
        return []

    def outputs(self, inputs: list[Tensor], nhwc: bool) -> list[Tensor]:
        outputs: list[Tensor] = []
        for name in (each.name for each in self.source.model.graph.output):
            value = self.value(name)
            try:
                if value is None or value.dtype not in ANY:
                    raise Unsupported(f"a type other than {', '.join(ANY)}")
                tensor = self.builder.stored(value, port_order(value.rank, nhwc))
                if tensor.constant is not None or (tensor in inputs + outputs and tensor.name != name):
                    tensor = self.builder.copied(tensor, tensor.shape)
            except Unsupported as error:
                raise TercelError(f"cannot convert {self.source.path}: the output {name!r} has {error}") from error
            tensor.name = name
            outputs.append(tensor)
        return outputs


def translate(source: Source, ports: list[Input], nhwc: bool) -> Graph:
    translator, inputs = _Translator(source), []
    for port in ports:
        order = port_order(len(port.sizes), nhwc)
        sizes = permuted(port.sizes, order)
        shape: Any = tuple(named(size) if isinstance(size, str) else size for size in sizes)
        inputs.append(Tensor(port.name, port.dtype, shape))
        for axis, size in enumerate(sizes):
            if isinstance(size, str):
                translator.builder.input_axes.setdefault(size, (inputs[-1], axis))
        translator.values[port.name] = Value(inputs[-1], order)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # numpy's, about a model's infinities
        for node in source.model.graph.node:
            translator.visit(node)
    if translator.problems:
        listed = "; ".join(
            f"{problem} ({counted(len(nodes), 'node')}, at {nodes[0]!r})"
            for problem, nodes in translator.problems.items()
        )
        raise TercelError(f"cannot convert {source.path}: unsupported: {listed}")
    outputs = translator.outputs(inputs, nhwc)
    graph = Graph(translator.builder.nodes, inputs, outputs)
    editor = Editor(graph)
    remove_dead_code(editor)
    fold_with_activations(editor, [op for op in OPERATORS if operands_of(op)])
    editor.finish()
    return graph
