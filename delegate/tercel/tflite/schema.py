"""TFLite's schema by name: operators, types, and the attributes in option tables."""

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np

import tflite
from tercel.base.errors import TercelError
from tercel.graph.types import TYPES
from tercel.ops.builtins import BUILTIN_OPERATORS
from tercel.ops.operator import OPERATORS
from tercel.tflite.tables import Table, enum_members, fields, pack, text

CUSTOM_OPTIONS = "custom_options"  # the attribute that holds a custom operator's bytes


def _squash(name: str) -> str:
    return name.replace("_", "").lower()


BUILTIN_CODES = {name: code for code, name in enumerate(BUILTIN_OPERATORS)}
TENSOR_TYPES = {name: row.schema_code for name, row in TYPES.items() if row.schema_code is not None}

_TABLES = {
    _squash(table.removesuffix("Options")): table
    for union in (tflite.BuiltinOptions, tflite.BuiltinOptions2)
    for table in enum_members(union)
}
# The operators whose option table is not named after them.
_IRREGULAR_TABLES = {
    "Pool2DOptions": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "ReducerOptions": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "MaximumMinimumOptions": "MAXIMUM MINIMUM",
    "L2NormOptions": "L2_NORMALIZATION",
    "SequenceRNNOptions": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Conv3DOptions": "CONV_3D_TRANSPOSE",
    "RandomOptions": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM MULTINOMIAL",
}
_TABLES.update({_squash(op): table for table, ops in _IRREGULAR_TABLES.items() for op in ops.split()})

_VECTOR_TYPES = {"boundaries": np.float32, "composite_attributes": np.uint8}  # the others hold integers
_TYPE_FIELDS = "quantized_bias_type output_type out_type in_data_type out_data_type idx_out_type key_dtype value_dtype"
_ENUM_FIELDS = {
    "padding": enum_members(tflite.Padding),
    "fused_activation_function": enum_members(tflite.ActivationFunctionType),
    "weights_format": enum_members(tflite.FullyConnectedOptionsWeightsFormat),
    "kernel_type": enum_members(tflite.LSTMKernelType),
    "combiner": enum_members(tflite.CombinerType),
    "mode": enum_members(tflite.MirrorPadMode),
    "type": enum_members(tflite.LSHProjectionType),
    **{field: {name.upper(): code for name, code in TENSOR_TYPES.items()} for field in _TYPE_FIELDS.split()},
}


def suggestion(name: str, choices: Iterable[str]) -> str:
    """The end of a message about a misspelt name."""
    by_key = {_squash(choice): choice for choice in choices}
    matches = difflib.get_close_matches(_squash(name), by_key, n=1, cutoff=0.75)
    return f"; did you mean {by_key[matches[0]]}?" if matches else ""


def options_table(op: str) -> str | None:
    """The name of the table that holds a builtin operator's attributes."""
    return _TABLES.get(_squash(op))


def default_attributes(op: str) -> dict[str, Any]:
    """Those of the operator's that a file can hold."""
    defaults = OPERATORS[op].defaults() if op in OPERATORS else {}
    return {name: value for name, value in defaults.items() if name in fields(options_table(op))}


def _members(table: str, name: str) -> dict[str, int]:
    """Empty unless the field is an enum."""
    return {} if table.startswith("Stablehlo") and name == "padding" else _ENUM_FIELDS.get(name, {})


def decode_attribute(table: str, name: str, value: Any) -> Any:
    if members := _members(table, name):
        return next((member for member, code in members.items() if code == value), f"unknown ({value})")
    if isinstance(value, np.ndarray):
        return tuple(value.tolist())
    return text(value) if isinstance(value, bytes) else value


def encode_attribute(op: str, name: str, value: Any) -> Any:
    """An attribute as a `Table` holds it. Raises if the schema has no such field, or the value does not fit it."""
    table = options_table(op)
    if table is None or name not in fields(table):
        raise TercelError(f"{op} has no attribute {name!r}; it has {', '.join(fields(table)) or 'none'}")
    if members := _members(table, name):
        if not isinstance(value, str) or value.upper() not in members:
            raise TercelError(f"{op}: {name} is {value!r}, but must be one of {', '.join(members)}")
        return members[value.upper()]
    try:
        if hasattr(tflite, f"{table}Start{fields(table)[name]}Vector"):
            wide = np.int64 if table.startswith("Stablehlo") else np.int32
            value = np.array(list(value), _VECTOR_TYPES.get(name, wide))
        elif isinstance(value, np.generic):
            value = value.item()
        elif isinstance(value, str) and op in ("STABLEHLO_COMPOSITE", "VAR_HANDLE"):
            value = value.encode()
        elif not isinstance(value, int | float):
            raise TypeError
        pack(Table(table, **{name: value}))
    except Exception as error:  # flatbuffers raises whatever its packing does
        raise TercelError(f"{op}: {value!r} is not a valid {name}") from error
    return value


def spelling(name: str, value: Any) -> Any:
    """An attribute's value, with an enum's name in the schema's upper case."""
    return value.upper() if name in _ENUM_FIELDS and isinstance(value, str) else value
