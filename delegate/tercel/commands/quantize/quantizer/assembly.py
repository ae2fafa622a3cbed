"""Puts the quantized subgraph together, with a conversion wherever a reader needs another form of a tensor."""

from collections.abc import Mapping
from dataclasses import replace

from tercel.commands.quantize.quantizer.float_graph import FloatGraph
from tercel.commands.quantize.quantizer.operators import INT8_VERSIONS, LOWEST, is_float
from tercel.commands.quantize.quantizer.scales import Affine, Scales
from tercel.commands.quantize.quantizer.weights import Rounded
from tercel.graph.constant import Array, Constant
from tercel.graph.ir import Node, Quantization, Tensor
from tercel.ops.operator import Trait, filter_axis, has_trait, operands_of

_Form = tuple[str, Affine | None]
_FLOAT: _Form = ("float32", None)


def _symmetric(scales: Array, axis: int = 0) -> Quantization:
    return Quantization(tuple(scales.tolist()), (0,) * len(scales), axis)


class Assembly:
    """`quantized` has each operator that is quantized, with its weights if it has any. Use it once."""

    def __init__(self, source: FloatGraph, quantized: Mapping[Node, Rounded | None], scales: Scales, io: str):
        self._source, self._quantized, self._scales, self._io = source, quantized, scales, io
        self._ports = {*source.graph.inputs, *source.graph.outputs}
        self._nodes: list[Node] = []
        self._forms: dict[Tensor, dict[_Form, Tensor]] = {}  # of each float tensor; it is made in the first
        self._constants: dict[str, Constant] = {}

    def finish(self) -> bytes:
        graph = self._source.graph
        inputs = [self._made(t, self._port_form(t)) if is_float(t) else t for t in graph.inputs]
        for node in graph.nodes:
            self._nodes.append(self._in_integers(node) if node in self._quantized else self._in_float(node))
        outputs = [self._read(t, self._port_form(t)) if is_float(t) else t for t in graph.outputs]
        return self._source.write(self._nodes, inputs, outputs)

    def _port_form(self, tensor: Tensor) -> _Form:
        return _FLOAT if self._io == "float32" else (self._io, self._scales.of(tensor))

    def _in_float(self, node: Node) -> Node:
        def read(tensor: Tensor | None) -> Tensor | None:
            if tensor is None or tensor not in self._forms:
                return tensor
            takes_any = has_trait(node, Trait.READS_SHAPE)
            return next(iter(self._forms[tensor].values())) if takes_any else self._read(tensor, _FLOAT)

        inputs = list(map(read, node.inputs))
        return node.changed(inputs=inputs, outputs=[self._made(t, _FLOAT) if is_float(t) else t for t in node.outputs])

    def _in_integers(self, node: Node) -> Node:
        scales = self._scales
        given = self._weights(node, rounded) if (rounded := self._quantized[node]) else {}
        inputs = {
            position: self._read(t, (scales.dtype, scales.read_by(node, t))) if is_float(t) else t
            for position, t in enumerate(node.inputs)
            if position not in given
        } | given
        general = {"pot_scale_int16": False} if scales.dtype == "int16" and node.op in ("ADD", "SUB") else {}
        return node.changed(
            attrs=node.attrs | general,
            inputs=[inputs[position] for position in sorted(inputs)],
            outputs=[self._made(t, (scales.dtype, scales.of(t))) if is_float(t) else t for t in node.outputs],
            version=max(node.version, INT8_VERSIONS[node.op]),
        )

    def _weights(self, node: Node, rounded: Rounded) -> dict[int, Tensor]:
        operands = operands_of(node.op)
        assert operands is not None
        name, bias = node.input(operands.weights).name, node.optional(operands.bias)
        bias_name = (bias and bias.name) or f"{name}_bias"
        return {
            operands.weights: self._constant(name, rounded.weights, _symmetric(rounded.scales, filter_axis(node))),
            operands.bias: self._constant(bias_name, rounded.bias, _symmetric(rounded.bias_scales)),
        }

    def _constant(self, name: str, values: Array, quantization: Quantization | None) -> Tensor:
        """Equal ones are stored once."""
        constant = Constant.of(values)
        constant = self._constants.setdefault(constant.key, constant)
        return Tensor(name, values.dtype.name, values.shape, quantization, constant)

    def _made(self, tensor: Tensor, form: _Form) -> Tensor:
        """A new form of the tensor. The name goes to the model's input or output, or else to the first form."""
        dtype, affine = form
        forms = self._forms.setdefault(tensor, {})
        has_name = form == self._port_form(tensor) if tensor in self._ports else not forms
        name = tensor.name if has_name else f"{tensor.name}_{dtype}" + (f"_{len(forms)}" if len(forms) > 1 else "")
        if affine and dtype == "uint8":
            affine = affine._replace(zero_point=affine.zero_point - LOWEST)
        quantization = Quantization((affine.scale,), (affine.zero_point,)) if affine else None
        if affine and tensor.constant:
            forms[form] = self._constant(name, affine.quantize(tensor.value, dtype), quantization)
        else:
            forms[form] = replace(tensor, name=name, dtype=dtype, quantization=quantization)
        return forms[form]

    def _read(self, tensor: Tensor, form: _Form) -> Tensor:
        forms = self._forms.get(tensor, {})
        if form in forms:
            return forms[form]
        if tensor.constant or not forms:
            return tensor if form == _FLOAT else self._made(tensor, form)
        op, version = ("DEQUANTIZE", 2) if form == _FLOAT else ("QUANTIZE", 1)
        self._nodes.append(Node(op, [next(iter(forms.values()))], [self._made(tensor, form)], version=version))
        return forms[form]
