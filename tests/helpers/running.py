"""Runs a model on TFLite's reference kernels and through the delegate, on whichever runtime is installed.

A model is a Network or the bytes of a .tflite file. Options are those of load_delegate.
"""

from pathlib import Path

import numpy as np

import tercel
from tercel.harness.runtime import load_runtime
from tercel.numerics.contract import TOLERANCE, WINOGRAD_TOLERANCE
from tercel.testing.comparison import assert_close, assert_within_steps, run

ROOT = Path(__file__).parents[2]  # of the project
RUNTIME = load_runtime()
Interpreter = RUNTIME.Interpreter
OpResolverType = RUNTIME.OpResolverType
load_delegate = RUNTIME.load_delegate

FUSED_ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6")
# On both sides of each vector width, and of the tiles made of several vectors.
CHANNEL_COUNTS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 129)


def noise(shape, seed=0, dtype="float32"):
    """Normal values for a float or complex type, the whole range for any other."""
    generator = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return np.asarray(generator.standard_normal(shape), dtype)
    if np.dtype(dtype).kind == "c":
        return np.asarray(generator.standard_normal(shape) + 1j * generator.standard_normal(shape), dtype)
    low, high = (0, 1) if np.dtype(dtype).kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return generator.integers(low, high, shape, dtype, endpoint=True)


def seeded_inputs(interpreter, seed=0):
    return [
        noise(tuple(detail["shape"]), 1000 * (seed + 1) + position, detail["dtype"])
        for position, detail in enumerate(interpreter.get_input_details())
    ]


def single_operator(op, *operands, input_dtype="float32", **attrs):
    """A Network of one operator. A tuple is the shape of a model input; any other operand is constant or None."""
    network = tercel.Network()
    inputs = [network.input(operand, input_dtype) if isinstance(operand, tuple) else operand for operand in operands]
    network.output(network.op(op, *inputs, **attrs))
    return network


def _content(model):
    return model if isinstance(model, bytes) else model.to_bytes()


def _on_reference_kernels(content, **arguments):
    """The older runtimes have no reference kernel for a few operators, such as ELU. Their builtin ones stand in."""
    try:
        resolver = OpResolverType.BUILTIN_REF
        return Interpreter(model_content=content, experimental_op_resolver_type=resolver, **arguments)
    except ValueError as error:
        if "Didn't find op for builtin opcode" not in str(error) or RUNTIME.name == "ai-edge-litert":
            raise
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(model_content=content, experimental_op_resolver_type=resolver, **arguments)


def reference(model):
    """An interpreter on the reference kernels."""
    return _on_reference_kernels(_content(model))


def delegated(model, options=None, **arguments):
    """An interpreter with the delegate. The reference kernels run the rest, so every DELEGATE node is ours.

    Models in tests are small, so scraps are claimed too unless the options say otherwise.
    """
    delegate = load_delegate(tercel.library_path(), {"claim-all": True} | (options or {}))
    if "experimental_op_resolver_type" not in arguments:
        return _on_reference_kernels(_content(model), experimental_delegates=[delegate], **arguments)
    return Interpreter(model_content=_content(model), experimental_delegates=[delegate], **arguments)


def unclaimed(interpreter):
    """The names, in model order, of the operators that the outputs need and that TFLite still runs itself."""
    # DELEGATE nodes are listed after the nodes that they replace, and so take their place here.
    producers = {tensor: node for node in interpreter._get_ops_details() for tensor in node["outputs"]}
    needed = {}
    tensors = [detail["index"] for detail in interpreter.get_output_details()]
    while tensors:
        node = producers.get(tensors.pop())
        if node is not None and node["index"] not in needed:
            needed[node["index"]] = node["op_name"]
            tensors.extend(node["inputs"])
    return [name for _, name in sorted(needed.items()) if name != "DELEGATE"]


def assert_claimed(interpreter):
    left = unclaimed(interpreter)
    assert not left, f"the delegate declined {', '.join(left)}"


def assert_same_bits(actual, expected):
    """Two lists of outputs are identical."""
    for left, right in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(left, right)
        assert left.tobytes() == right.tobytes(), "the values are equal, but their types or bits are not"


def _tolerance(interpreter, options):
    convolves = any(node["op_name"] == "CONV_2D" for node in interpreter._get_ops_details())
    direct = options.get("winograd") == "off" or options.get("backends") == "CpuRef"
    return WINOGRAD_TOLERANCE if convolves and not direct else TOLERANCE


def run_claimed(model, options, inputs=None):
    """The delegate's outputs, for a model that it claims whole. The inputs are seeded noise unless given."""
    interpreter = delegated(model, options)
    assert_claimed(interpreter)
    return run(interpreter, seeded_inputs(interpreter) if inputs is None else inputs)


def check(model, options=None, inputs=None, *, tolerance=None, steps=0, declined=()):
    """Asserts that the delegate claims all but the `declined` operators and agrees with the reference kernels.

    The inputs are seeded noise unless given. Quantized outputs may be off by `steps`. Returns the delegate's outputs.
    """
    content = _content(model)
    oracle = reference(content)
    inputs = seeded_inputs(oracle) if inputs is None else inputs
    expected = run(oracle, inputs)
    interpreter = delegated(content, options)
    left = unclaimed(interpreter)
    assert left == list(declined), f"the delegate declined {left}, and should have declined {list(declined)}"
    outputs = run(interpreter, inputs)
    tolerance = _tolerance(oracle, options or {}) if tolerance is None else tolerance
    for actual, wanted in zip(outputs, expected, strict=True):
        if steps and actual.dtype == wanted.dtype and actual.dtype.name in ("int8", "uint8", "int16"):
            assert_within_steps(actual, wanted, steps)
        else:
            assert_close(actual, wanted, tolerance)
    return outputs


def check_thread_counts(model, options):
    """Asserts that the model is right, with the same bits on every run and with any number of threads."""
    content = _content(model)
    expected = check(content, {**options, "number-of-threads": 1})
    for threads in (2, 3, 7):
        interpreter = delegated(content, {**options, "number-of-threads": threads})
        for _ in range(2):
            assert_same_bits(run(interpreter, seeded_inputs(interpreter)), expected)
