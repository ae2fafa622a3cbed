"""LayerSupport: the table that says whether a backend takes a node, and if not, why."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from tercel.graph.ir import Node, Tensor
from tercel.ops.forms import COMPLEX, INT16, Condition, Refusal, Row, accepts_types
from tercel.ops.operator import OPERATORS, blockwise_input_of


def _types_of(tensors: Sequence[Tensor | None]) -> str:
    return ", ".join(tensor.dtype if tensor else "none" for tensor in tensors)


class LayerSupport:
    def __init__(self, rows: Iterable[Row]) -> None:
        self.rows: dict[str, list[Row]] = {}
        for row in rows:
            self.rows.setdefault(row.op, []).append(row)

    def refusal(self, node: Node) -> Refusal | None:
        """Why the node is not supported, or None if it is."""
        if node.op not in self.rows:
            return Refusal("the operator is not supported", "operator")
        newest = OPERATORS[node.op].max_version if node.op in OPERATORS else node.version
        if node.version > newest:
            remedy = "convert the model without the feature that needs this version, or update tercel"
            return Refusal(f"version {node.version} is newer than the supported {newest}", "version", remedy)
        for tensor in (*node.reads(), *node.outputs):
            if tensor.encoding:
                remedy = "convert the model with dense weights, quantized by tensor or by channel"
                return Refusal(f"{tensor.encoding} tensors are not supported", "encoding", remedy)
            if tensor.block_size and tensor is not blockwise_input_of(node):
                remedy = "convert the model with this tensor quantized by tensor or by channel"
                return Refusal("blockwise quantized tensors are not supported", "encoding", remedy)
        reason = None
        types = [tuple([tensor and tensor.dtype for tensor in side]) for side in (node.inputs, node.outputs)]
        for row in self.rows[node.op]:
            is_accepted = accepts_types(row.signature, row.types, *types)
            conditions = (each for each in row.conditions if is_accepted or each.before_types)
            if failed := next((each for each in conditions if not each.holds(node)), None):
                reason = reason or failed.refusal()
            elif is_accepted:
                return None
        return reason or self._refuse_types(node)

    def _refuse_types(self, node: Node) -> Refusal:
        accepted = dict.fromkeys(row.signature.replace("T", "|".join(row.types)) for row in self.rows[node.op])
        text = f"the types ({_types_of(node.inputs)} -> {_types_of(node.outputs)}) are not supported"
        return Refusal(text, "types", f"convert the model so that its types are one of: {'; '.join(accepted)}")


def forms(
    ops: Collection[str] | None = None, *conditions: Condition, types: Collection[str] | None = None
) -> list[Row]:
    """The rows of these operators, or of all, with T narrowed to these types and with a backend's conditions added.

    The rows that compute in int16 or cast complex numbers are given only if `types` names that type, and none takes
    int4, which numpy lacks, or unpacks a table.
    """
    rows = [row for name, operator in OPERATORS.items() if ops is None or name in ops for row in operator.rows]
    rows = [row for row in rows if OPERATORS[row.op].table_input is None or "int4" not in row.dtypes]
    rows = [replace(row, signature=row.signature.replace("|int4", "")) for row in rows]
    if types is None:
        rows = [row for row in rows if row.types != INT16 and (row.op, row.types) != ("CAST", COMPLEX)]
    return narrowed(rows, conditions, types)


def narrowed(rows: Sequence[Row], conditions: Sequence[Condition], types: Collection[str] | None) -> list[Row]:
    if types is None and not conditions:
        return list(rows)
    pairs = ((row, tuple(dtype for dtype in row.types if types is None or dtype in types)) for row in rows)
    return [replace(row, types=kept, conditions=(*row.conditions, *conditions)) for row, kept in pairs if kept]
