"""Whether TFLite's own kernels would size a tensor at run time.

TFLite refuses to apply a delegate that needs real shapes to such a model, before the delegate is asked. A saved plan
must therefore know beforehand. What TFLite folds depends on its version, so doubt counts as yes.
"""

from __future__ import annotations

from tercel.graph.subgraph import Subgraph
from tercel.ops.builtins import BUILTIN_OPERATORS, SIZED_BY_SHAPES
from tercel.ops.families.detection import DETECTION
from tercel.ops.operator import OPERATORS


def why_dynamic(subgraph: Subgraph) -> str:
    """Empty if every tensor surely has its size once the inputs have theirs."""
    for index, node in subgraph.nodes.items():
        # For such a delegate TFLite first prepares its own kernels, and the C library has no other custom one.
        if node.op not in BUILTIN_OPERATORS and node.op != DETECTION:
            return f"operator {index} {node.op} may have no kernel in TFLite"
        sizing = OPERATORS[node.op].shape_inputs if node.op in OPERATORS else ()
        if (
            (node.op not in OPERATORS and node.op not in SIZED_BY_SHAPES)
            or any(
                tensor and not (tensor.constant and tensor.constant.in_model) for tensor in map(node.optional, sizing)
            )
            or any(tensor.dtype == "string" for tensor in node.outputs)
            or (node.op == "READ_VARIABLE" and not node.output.shape)
            or (node.op == "TOPK_V2" and any(-1 in subgraph.signatures.get(each.index, ()) for each in node.reads()))
        ):
            return f"operator {index} {node.op} sizes its output at run time"
    return ""
