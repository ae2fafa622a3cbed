"""Plans, scratch and temporaries do not grow with a very long axis, or with very many matrices."""

import numpy as np
import pytest

import tercel
from helpers.layers import convolution
from helpers.lstm_states import ARITHMETICS
from helpers.quantized_models import Operand, operator
from helpers.running import assert_close, delegated, noise, run, seeded_inputs, single_operator
from tercel.backends.cpu_acc.recurrent import cells
from tercel.graph.ir import Graph
from tercel.plan.builder import PlanBuilder
from tercel.reports.observing import observe
from tercel.testing.lstm import Cell

LONG = 3_000_000
RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
# Nothing is run, so no page of these tensors is ever touched.
HUGE = {
    "mirror": lambda: single_operator("MIRROR_PAD", (1, LONG), [[0, 0], [LONG // 2, 200]], mode="REFLECT"),
    "bilinear": lambda: single_operator(RESIZES[0], (1, 2, 1000, 1), [3, LONG]),
    "nearest": lambda: single_operator(RESIZES[1], (1, 1000, 1, 1), [LONG, 1]),
    "batch to space": lambda: single_operator("BATCH_TO_SPACE_ND", (2, LONG, 1), [2], [[1, 0]]),
    "matrices": lambda: single_operator("BATCH_MATMUL", (2000, 1, 2, 2), (1, 1500, 2, 2)),
    "images": lambda: convolution((LONG // 4, 2, 2, 4), 4, groups=2),
    "planes": lambda: single_operator("CONV_3D", (1, LONG, 2, 2, 1), noise((2, 2, 1, 1, 2)), None, padding="VALID"),
    "rows": lambda: convolution((1, 2, LONG, 1), 4, size=(2, 5)),
    "softmax": lambda: operator("SOFTMAX", "int8", Operand((1, LONG))),
    "deep product": lambda: operator("BATCH_MATMUL", "int8", Operand((2, 50_000)), Operand((50_000, 2))),
    "window": lambda: operator(
        "AVERAGE_POOL_2D", "int8", Operand((1, 3, LONG, 1)), filter_height=3, filter_width=LONG, padding="VALID"
    ),
}


@pytest.mark.parametrize("name", HUGE)
def test_the_plan_is_native_and_small(name):
    with observe() as reports:
        delegated(HUGE[name]()).allocate_tensors()
    plan = reports[0].partitions[0].plan
    assert {step.backend for step in plan.steps} == {"CpuAcc"}
    assert plan.words.nbytes + sum(packed.memory.size for packed in plan.own_constants) < 20_000
    assert plan.words[2] < 1 << 20  # the scratch


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("gate_bytes", [1000, 2000])
def test_a_long_sequence_is_taken_in_stretches(arithmetic, time_major, gate_bytes, monkeypatch):
    cell, network = Cell(arithmetic, 5, 16, 7, 5, time_major=time_major), tercel.Network()
    network.output(cell.add(network, cell.operands(network, cell.input(network))))

    def twice():
        with observe() as reports:
            interpreter = delegated(network)
        outputs = [run(interpreter, seeded_inputs(interpreter, seed))[0] for seed in range(2)]
        return outputs, reports[0].partitions[0].plan.arena_bytes

    whole, whole_bytes = twice()
    monkeypatch.setattr(cells, "_MOST_GATE_BYTES", gate_bytes)
    stretched, stretched_bytes = twice()
    assert_close(np.stack(stretched), np.stack(whole))
    assert stretched_bytes < whole_bytes * 0.6


def test_a_large_array_is_no_part_of_the_words():
    plan, values = PlanBuilder(Graph([], [], [])), np.arange(100_000)
    plan.array(values)
    result = plan.finish({}, 1, ())
    assert result.words.size < 100
    assert result.own_constants[0].memory.tobytes() == values.tobytes()
