"""Resource variables, which a model reads and assigns through a VAR_HANDLE. Tercel keeps the values of those it takes.

TFLite's own copy of such a variable stays as it began, so nothing that TFLite runs may use it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection

from tercel.base.tuples import NamedTuple
from tercel.compiler.analysis.unpacking import unpack_constants
from tercel.graph.ir import Node, Tensor
from tercel.graph.subgraph import Subgraph
from tercel.ops.forms import FIXED_SIZE, Refusal

STATE_OPS = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")
SHARED = Refusal(
    "its variable is shared with another signature, a subgraph, or an operator that TFLite runs",
    "variable",
    "convert each signature with variables of its own, and use them outside loops",
)
_NO_START = Refusal(
    "its variable does not begin as a constant that CALL_ONCE assigns, or this runtime does not show that",
    "variable",
    "give the variable a constant as its first value",
)
_CHANGES = Refusal(
    "its variable does not keep one type and shape", "variable", "assign the variable only tensors of its first shape"
)
_OTHER_WORK = Refusal(
    "it also sets up something that TFLite keeps", "variable", "get the operators of every variable claimed"
)


class Resources(NamedTuple):
    starts: dict[Tensor, Tensor]  # for the handle of each variable that is taken, its first value
    refusals: dict[Node, Refusal]  # for the other nodes of STATE_OPS
    initializer: Subgraph | None = None  # the subgraph of CALL_ONCE, if nothing is left for that to do


def _users_of_handles(subgraph: Subgraph) -> dict[Node, list[Node]]:
    handles = {node.output: node for node in subgraph.nodes.values() if node.op == "VAR_HANDLE" and node.outputs}
    users: dict[Node, list[Node]] = {node: [] for node in handles.values()}
    for node in subgraph.nodes.values():
        for tensor in handles.keys() & node.reads():
            users[handles[tensor]].append(node)
    return users


def _is_access(node: Node, handle: Tensor) -> bool:
    counts = {"ASSIGN_VARIABLE": (2, 0), "READ_VARIABLE": (1, 1)}.get(node.op)
    return (len(node.reads()), len(node.outputs)) == counts and node.inputs[0] is handle and node.version == 1


def _first_values(initializer: Subgraph) -> dict[str, Tensor]:
    unpack_constants(initializer)
    uses: defaultdict[str, list[Tensor | None]] = defaultdict(list)
    for maker, users in _users_of_handles(initializer).items():
        for node in users:
            value = node.optional(1) if _is_access(node, maker.output) else None
            uses[maker.attrs.get("variable", "")].append(value if value and value.constant else None)
    return {name: values[0] for name, values in uses.items() if len(values) == 1 and values[0]}


def _names_in_callees(subgraph: Subgraph, passed_over: Collection[int]) -> set[str]:
    seen, names, pending = set(passed_over), set(), [subgraph]
    for caller in pending:
        for node in caller.nodes.values():
            names.add(node.attrs.get("variable", "") if caller is not subgraph else "")
            numbers = [number for number in node.attrs.get("callees", ()) if number not in seen]
            pending += filter(None, map(subgraph.open_callee, numbers))
            seen.update(numbers)
    return names


def _keeps_its_form(subgraph: Subgraph, start: Tensor, users: list[Node]) -> bool:
    values = [node.output if node.outputs else node.input(1) for node in users]
    return (
        start.dtype in FIXED_SIZE
        and start.size > 0
        and all((each.dtype, each.shape, each.encoding) == (start.dtype, start.shape, "") for each in (start, *values))
        and not any(-1 in subgraph.signatures.get(node.output.index, ()) for node in users if node.outputs)
    )


def find_resources(subgraph: Subgraph, kept: Collection[Tensor]) -> Resources:
    nodes = [node for node in subgraph.nodes.values() if node.op in STATE_OPS]
    if not nodes:
        return Resources({}, {})
    calls = [node for node in nodes if node.op == "CALL_ONCE"]
    if not (calls or subgraph.is_main):  # it sets up or uses the variables of its caller
        return Resources({}, dict.fromkeys(nodes, SHARED))
    numbers = calls[0].attrs.get("callees", []) if calls == nodes[:1] else []
    initializer = subgraph.open_callee(numbers[0]) if numbers else None
    first_values = _first_values(initializer) if initializer else {}
    shared = subgraph.shared_variables | _names_in_callees(subgraph, numbers)
    shared |= _names_in_callees(initializer, numbers) if initializer else set()

    makers = _users_of_handles(subgraph)
    handles = Counter(maker.attrs.get("variable", "") for maker in makers)
    starts, refusals = (
        {},
        dict.fromkeys(nodes, SHARED) | dict.fromkeys(calls, _OTHER_WORK if initializer else _NO_START),
    )
    for maker, users in makers.items():
        name, handle = maker.attrs.get("variable", ""), maker.output
        is_private = name not in shared and handles[name] == 1 and all(_is_access(node, handle) for node in users)
        if not is_private or handle in kept or handle.index in subgraph.outputs:
            continue
        if name in first_values and _keeps_its_form(subgraph, first_values[name], users):
            starts[handle] = first_values.pop(name)
            for node in (maker, *users):
                del refusals[node]
        else:
            refusals |= dict.fromkeys((maker, *users), _CHANGES if name in first_values else _NO_START)
    assigned = Counter(node.op for node in initializer.nodes.values() if not node.only_unpacks) if initializer else None
    if (
        not assigned
        or assigned.keys() - {"VAR_HANDLE", "ASSIGN_VARIABLE"}
        or assigned["ASSIGN_VARIABLE"] != len(starts)
    ):
        return Resources(starts, refusals)
    del refusals[calls[0]]
    return Resources(starts, refusals, initializer)
