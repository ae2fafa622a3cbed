"""The inputs of an LSTM, by their roles."""

from __future__ import annotations

from tercel.base.tuples import NamedTuple
from tercel.graph.ir import Node, Tensor

SEQUENCE_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"

# The positions of the inputs. Each group of four is in the order input, forget, cell, output.
INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIASES, NORMS = range(1, 5), range(5, 9), range(12, 16), range(20, 24)
PEEPHOLES = (9, 10, None, 11)
PROJECTION, PROJECTION_BIAS, OUTPUT_STATE, CELL_STATE = range(16, 20)

# The places of the gates in `Cell.gates`. The input gate is last, since a coupled cell has none.
FORGET_GATE, CELL_GATE, OUTPUT_GATE, INPUT_GATE = range(4)


class Gate(NamedTuple):
    number: int  # in TFLite's order
    input_weights: Tensor
    recurrent_weights: Tensor
    peephole: Tensor | None
    norm: Tensor | None  # the weights of its layer normalization, after which the bias is then added
    bias: Tensor


class Cell(NamedTuple):
    """The inputs of an LSTM by their roles. The operator updates the two states in place."""

    gates: tuple[Gate, ...]
    projection: Tensor | None
    projection_bias: Tensor | None
    output_state: Tensor
    cell_state: Tensor

    @classmethod
    def of(cls, node: Node) -> Cell:
        def gate(number: int) -> Gate:
            peephole = PEEPHOLES[number]
            return Gate(
                number,
                node.input(INPUT_WEIGHTS[number]),
                node.input(RECURRENT_WEIGHTS[number]),
                None if peephole is None else node.optional(peephole),
                node.optional(NORMS[number]),
                node.input(BIASES[number]),
            )

        gates = tuple(map(gate, (1, 2, 3, 0) if node.optional(INPUT_WEIGHTS[0]) else (1, 2, 3)))
        projection = node.optional(PROJECTION), node.optional(PROJECTION_BIAS)
        return cls(gates, *projection, node.input(OUTPUT_STATE), node.input(CELL_STATE))

    @property
    def cells(self) -> int:
        return self.gates[0].input_weights.shape[0]

    @property
    def features(self) -> int:
        return self.gates[0].input_weights.shape[1]

    @property
    def outputs(self) -> int:
        return self.gates[0].recurrent_weights.shape[1]


def is_time_major(node: Node) -> bool:
    """A single step counts as a sequence of one."""
    return node.op != SEQUENCE_LSTM or bool(node.attrs["time_major"])


def steps_and_batches(node: Node) -> tuple[int, int]:
    first, second = (1, *node.input().shape)[-3:-1]
    return (first, second) if is_time_major(node) else (second, first)
