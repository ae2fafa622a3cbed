"""Attention over a language model's cache: most keys are masked, and several heads have the same ones."""

import numpy as np
import pytest

from helpers.compiling import compiled_plans
from helpers.graphs import Compiled, Net
from helpers.host_models import assert_agrees
from helpers.running import assert_close, check, check_thread_counts, delegated, noise, run_claimed

KEYS = 333
FILLS = (-np.inf, np.finfo(np.float32).min, -1e9, -1e4)
AT = np.arange(KEYS)
# Which keys the query at a position sees.
PATTERNS = {
    "causal": lambda position: position >= AT,
    "window": lambda position: (position + 150 >= AT) & (position + 120 < AT),
    "window and sinks": lambda position: (AT < 2) | (position + 250 == AT),
    "the last": lambda position: AT == KEYS - 1,
}


def attend(net, q, k, v, mask, v_is_transposed=False):
    scores = net.op("BATCH_MATMUL", q, k, adj_y=True)
    if mask.dtype == "bool":
        scores = net.op("SELECT_V2", mask, scores, np.float32(-1e30))
    else:
        scores = net.op("ADD", scores, mask)
    return net.op("BATCH_MATMUL", net.op("SOFTMAX", scores, beta=1.0), v, adj_y=v_is_transposed)


def cached(queries, mask_dtype="float32", v_is_transposed=False, sharers=1, width=20):
    """The model, and values for its Q, K and V."""
    net = Net()
    shapes = (2, sharers, queries, 12), (2, 1, KEYS, 12), (2, 1, *((width, KEYS) if v_is_transposed else (KEYS, width)))
    q, k, v = map(net.input, shapes)
    net.output(attend(net, q, k, v, net.input((queries, KEYS), mask_dtype), v_is_transposed))
    return net, [noise(shape, seed) for seed, shape in enumerate(shapes)]


def mask_of(pattern, queries, fill):
    shown = np.array([PATTERNS[pattern](position) for position in range(queries)])
    return shown if fill is None else np.where(shown, noise(shown.shape), fill).astype(np.float32)


@pytest.mark.parametrize("v_is_transposed", [False, True])
@pytest.mark.parametrize(("queries", "sharers"), [(1, 1), (1, 3), (2, 1), (1, 7), (2, 4), (5, 3), (70, 2), (1, 30)])
def test_any_mask_gives_the_same_answers(cpu_acc, queries, sharers, v_is_transposed):
    for pattern, fill, width in zip((*PATTERNS, "window"), (*FILLS, None), (20, 67, 1, 130, 64), strict=True):
        net, values = cached(queries, "bool" if fill is None else "float32", v_is_transposed, sharers, width)
        check(net, cpu_acc, [*values, mask_of(pattern, queries, fill)])


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("fill", [*FILLS[:3], None])
def test_a_block_that_is_masked_is_not_read(cpu_acc, queries, fill):
    net, (q, k, v) = cached(queries, "bool" if fill is None else "float32")
    mask = mask_of("window and sinks", queries, fill)
    expected = check(net, cpu_acc, [q, k, v, mask])
    k[:, :, 64:192] = v[:, :, 64:192] = np.nan
    assert_close(run_claimed(net, cpu_acc, [q, k, v, mask])[0], expected[0])
    assert np.isnan(run_claimed(net, cpu_acc | {"disabled-optimizations": "skipped-keys"}, [q, k, v, mask])[0]).all()


@pytest.mark.parametrize("queries", [3, 30])
@pytest.mark.parametrize("fill", [FILLS[1], None])
def test_a_query_that_sees_no_key_comes_out_as_in_tflite(cpu_acc, queries, fill):
    net, values = cached(queries, "bool" if fill is None else "float32")
    mask = mask_of("causal", queries, fill)
    mask[1] = fill or False
    check(net, cpu_acc, [*values, mask])
    mask[:] = fill or False
    check(net, cpu_acc, [*values, mask])


def test_a_query_with_only_minus_infinity_is_nan_as_in_stock():
    net, values = cached(3)
    mask = mask_of("causal", 3, -np.inf)
    mask[1] = -np.inf
    assert np.isnan(run_claimed(net, {}, [*values, mask])[0]).mean((0, 1, 3)).tolist() == [0, 1, 0]


def test_an_earlier_mask_may_hide_all_that_the_last_one_shows():
    net = Net()
    q, k, v = (net.input((rows, 8)) for rows in (2, KEYS, KEYS))
    scores = net.op("BATCH_MATMUL", q, k, adj_y=True)
    for shown, fill in ((AT > 200, -np.inf), (AT < 10, -1e30)):
        scores = net.op("ADD", scores, np.where(shown, 0, fill).astype(np.float32))
    Compiled(net, net.op("BATCH_MATMUL", net.op("SOFTMAX", scores, beta=1.0), v))


def test_layers_share_one_reading_of_their_mask():
    net = Net()
    x, k, mask = net.input((2, 3, 8)), net.input((2, KEYS, 8)), net.input((3, KEYS))
    for _ in range(3):
        x = attend(net, x, k, k, mask)
    steps = [step for step in Compiled(net, x).steps if step.sources]
    assert [step.kernel.split("_")[0] for step in steps] == ["visible", *["attention"] * 3]


@pytest.mark.parametrize("op", ["BROADCAST_TO", "TILE"])
@pytest.mark.parametrize("queries", [1, 11])
def test_keys_are_not_repeated_for_the_heads_that_share_them(cpu_acc, op, queries):
    net = Net()

    def repeated(x):
        x = net.op("RESHAPE", net.op("TRANSPOSE", x, [0, 2, 1, 3]), [2, 3, 1, 9, 5])
        x = net.op(op, x, [2, 3, 4, 9, 5] if op == "BROADCAST_TO" else [1, 1, 4, 1, 1])
        return net.op("RESHAPE", x, [2, 12, 9, 5])

    q, k, v = net.input((2, 12, queries, 5)), net.input((2, 9, 3, 5)), net.input((2, 9, 3, 5))
    k = net.op("MUL", repeated(k), np.float32(0.5))
    steps = Compiled(net, attend(net, q, k, repeated(v), net.input((12, 1, 9))), options=cpu_acc).steps
    assert [step.remark for step in steps if step.sources] == ["24 heads in 6 groups add"]


def test_keys_that_are_tiled_in_turn_are_not_copied_either():
    net = Net()
    q, k, v = net.input((6, 2, 5)), net.input((3, 9, 5)), net.input((1, 9, 5))
    assert len(Compiled(net, attend(net, q, net.op("TILE", k, [2, 1, 1]), v, net.input((9,)))).groups) == 1


def test_threads_give_the_same_bits(cpu_acc):
    net = Net()
    q, k, v = net.input((3, 70, 16)), net.input((KEYS, 16)), net.input((KEYS, 16))
    net.output(attend(net, q, k, v, net.constant(mask_of("window and sinks", 70, -np.inf))))
    check_thread_counts(net, cpu_acc)


def test_one_plan_serves_a_cache_that_grows():
    model = cached(1, sharers=3)[0].to_bytes()
    with compiled_plans() as plans:
        interpreter = delegated(model)
        for keys in (KEYS, 300, 257, 256, 401):
            mask = np.where(np.arange(keys) > keys - 40, 0, -np.inf).astype(np.float32)[None]
            values = [noise(shape) for shape in ((2, 3, 1, 12), (2, 1, keys, 12), (2, 1, keys, 20))]
            assert_agrees(interpreter, model, [*values, mask])
    assert len(plans) == 2
