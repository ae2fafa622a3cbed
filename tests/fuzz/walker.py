"""Runs a Flow in numpy, node by node. TFLite's WHILE and IF get some swapped or repeated values wrong."""

import numpy as np

from tercel.tflite.network import graph_of


def _softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


_PLAIN = {
    "ABS": np.abs,
    "ADD": np.add,
    "EXPAND_DIMS": lambda x, axis: np.expand_dims(x, axis.item()),
    "FILL": np.full,
    "FLOOR_MOD": np.mod,
    "FULLY_CONNECTED": lambda x, weights, bias: x @ weights.T + bias,
    "GATHER": lambda x, indices: x[indices],
    "LESS": np.less,
    "MAXIMUM": np.maximum,
    "MUL": np.multiply,
    "NEG": np.negative,
    "PACK": lambda *parts: np.stack(parts),
    "PAD": np.pad,
    "RANGE": np.arange,
    "RESHAPE": np.reshape,
    "SHAPE": np.shape,
    "SLICE": lambda x, starts, sizes: x[tuple(slice(a, None if n < 0 else a + n) for a, n in zip(starts, sizes))],  # noqa: B905
    "SOFTMAX": _softmax,
    "SUB": np.subtract,
    "TANH": np.tanh,
    "TILE": np.tile,
    "CAST": np.asarray,
    "CONCATENATION": lambda *parts: np.concatenate(parts),
}


class Walker:
    def __init__(self, flow):
        self._graphs = list(map(graph_of, flow.subgraphs))
        self._variables, self._has_begun = {}, False

    def call(self, entry, feeds):
        graph = graph_of(entry)
        results = self._run(entry.number, [feeds[tensor.name] for tensor in graph.inputs])
        return {tensor.name: result for tensor, result in zip(graph.outputs, results, strict=True)}

    def _run(self, number, arguments):
        graph = self._graphs[number]
        values = dict(zip(graph.inputs, arguments, strict=True))

        def value_of(tensor):
            return tensor.value if tensor.constant else values[tensor]

        for node in graph.nodes:
            results = self._step(node.op, node.attrs, *map(value_of, node.inputs))
            for tensor, result in zip(node.outputs, results, strict=True):
                values[tensor] = result if tensor.dtype == "resource" else np.asarray(result, tensor.dtype)
        return list(map(value_of, graph.outputs))

    def _step(self, op, attrs, *inputs):
        match op:
            case "WHILE":
                while self._run(attrs["cond_subgraph_index"], inputs)[0]:
                    inputs = self._run(attrs["body_subgraph_index"], inputs)
                return inputs
            case "IF":
                return self._run(attrs["then_subgraph_index" if inputs[0] else "else_subgraph_index"], inputs[1:])
            case "CALL_ONCE":
                has_begun, self._has_begun = self._has_begun, True
                return [] if has_begun else self._run(attrs["init_subgraph_index"], [])
            case "VAR_HANDLE":
                return [attrs["shared_name"]]
            case "READ_VARIABLE":
                return [self._variables[inputs[0]]]
            case "ASSIGN_VARIABLE":
                self._variables[inputs[0]] = inputs[1]
                return []
            case "MEAN":
                return [inputs[0].mean(0, keepdims=attrs["keep_dims"])]
            case "STRIDED_SLICE":
                return [inputs[0][0] if attrs["shrink_axis_mask"] else inputs[0][: inputs[2][0]]]
        return [_PLAIN[op](*inputs)]
