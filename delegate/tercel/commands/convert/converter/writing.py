"""Writes the translated graph through `Network`."""

from dataclasses import replace

from tercel.base.errors import TercelError
from tercel.commands.convert.converter.onnx_model import Input, Source, dynamic_names, shape_flags
from tercel.commands.convert.converter.sizes import Size
from tercel.commands.convert.converter.translation import translate
from tercel.graph.ir import Graph, Shape, Tensor
from tercel.tflite.network import Network

_EXAMPLE_SIZE = 224


def _declared(tensor: Tensor) -> Shape:
    return tuple(-1 if isinstance(size, Size) else size for size in tensor.shape)


def _network_of(graph: Graph) -> Network:
    network, names = Network(), {tensor.name for tensor in graph.inputs + graph.outputs}

    def unique(stem: str) -> str:
        name, number = stem, 0
        while name in names:
            name, number = f"{stem}_{number + 1}", number + 1
        names.add(name)
        return name

    made = {each: network.input(_declared(each), each.dtype, each.name) for each in graph.inputs}
    constants: dict[str, Tensor] = {}  # by their contents, since all the steps of an LSTM have the same weights

    def operand(tensor: Tensor, label: str) -> Tensor:
        if not tensor.constant:
            return made[tensor]
        if tensor.constant.key not in constants:
            constants[tensor.constant.key] = network.constant(tensor.value, name=unique(f"{label}/constant"))
        return constants[tensor.constant.key]

    for node in graph.nodes:
        labels = [each.name if each in graph.outputs else unique(each.name) for each in node.outputs]
        inputs = [operand(each, labels[0]) for each in node.reads()]
        shapes, dtypes = list(map(_declared, node.outputs)), [each.dtype for each in node.outputs]
        results = network.multi_op(node.op, *inputs, shapes=shapes, dtypes=dtypes, names=labels, **node.attrs)
        made.update(zip(node.outputs, results, strict=True))
    network.output(*(made[tensor] for tensor in graph.outputs))
    return network


def build_network(source: Source, inputs: list[Input], nhwc: bool) -> Network:
    try:
        return _network_of(translate(source, inputs, nhwc))
    except TercelError as error:
        batches, others = dynamic_names(inputs)
        if not batches + others:
            raise
        sizes = dict.fromkeys(batches, 1) | dict.fromkeys(others, _EXAMPLE_SIZE)
        try:
            translate(source, [replace(each, sizes=each.shape_at(sizes)) for each in inputs], nhwc)
        except TercelError as plain:
            raise (error if "dynamic size" in str(error) else plain) from None
        raise TercelError(f"{error}. It converts with fixed sizes, as in {shape_flags(inputs, sizes)}") from error
