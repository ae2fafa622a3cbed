"""Fills the manual's generated parts from the tables in the code: python docs/generate.py

A part lies between the lines `<!-- generated: NAME -->` and `<!-- end -->`, and NAME is a key of PARTS.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tercel.backends.cpu_acc import CpuAcc
from tercel.backends.gpu_acc import GpuAcc
from tercel.commands.compile.targets import CPUS
from tercel.compiler.analysis.calls import CALLS, COMPOSITE
from tercel.compiler.analysis.resources import STATE_OPS
from tercel.graph.types import STORED_RANGES
from tercel.ops.forms import FIXED_SIZE, FLOAT, Row
from tercel.ops.operator import KNOWN_SIZES, OPERATORS, Operator, Trait
from tercel.options.table import NO_EFFECT, OPTIMIZATIONS, OPTIONS, RETIRED_OPTIMIZATIONS
from tercel.options.tuning.choices import CHOICES

PAGES = sorted(Path(__file__).parent.glob("*.md"))
_PART = re.compile(r"^(<!-- generated: (\S+) -->\n).*?^(<!-- end -->)$", re.M | re.S)

# The table's own words for these depend on the CPU, or repeat another table.
_VALUES = {
    "isa": "auto, or an [instruction set](hardware.md#instruction-sets)",
    "disabled-optimizations": "[names](#optimizations), with commas",
}

# An operator stands under the first heading that fits it.
_HEADINGS: dict[str, Callable[[Operator], object]] = {
    "Layers with weights": lambda operator: operator.multiply_adds or operator.traits & Trait.RECURRENT,
    "Elementwise operators": lambda operator: operator.traits & Trait.POINTWISE,
    "Operators that move values": lambda operator: operator.rows[0].types == FIXED_SIZE,
    "Pooling, reductions and the rest": lambda operator: True,
}
# One condition is so common that the tables call it by a name which the page explains.
_SHORT = {"the same scale and zero point on its inputs and outputs": "unchanged quantization"}
# The runtime itself runs these, so no backend has a row for them.
_FLOW = {
    CALLS: "Subgraphs whose operators are all claimed. See [loops and branches](dynamic.md#loops-and-branches).",
    (COMPOSITE,): "A decomposition whose operators are all claimed. See [composites](dynamic.md#composites).",
    STATE_OPS: "A constant first value, one shape and one signature. See [variables](dynamic.md#variables).",
}
_MOST_REPEATS = 12  # any other condition on scales that more forms have is stated once, below the tables

_ROWS = [row for rows in CpuAcc.support.rows.values() for row in rows]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _code(*names: str) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}." if text else ""


def options() -> str:
    rows = (
        (_code(name), _VALUES.get(name, option.values), option.default and _code(option.default), option.description)
        for name, option in sorted(OPTIONS.items())
    )
    return _table(("Option", "Values", "Default", "Effect"), rows)


def optimizations() -> str:
    table = _table(("Name", "What it does"), ((_code(name), text) for name, text in OPTIMIZATIONS.items()))
    return f"{table}\nThese names of earlier releases are accepted and do nothing: {_code(*RETIRED_OPTIMIZATIONS)}.\n"


def armnn() -> str:
    names = defaultdict(list)
    for name, reason in NO_EFFECT.items():
        names[reason].append(name)
    return _table(("Option", "Why"), ((_code(*group), _sentence(reason)) for reason, group in names.items()))


def choices() -> str:
    rows = (
        (_code(name), choice.layers, choice.description, "yes" if choice.changes_bits else "no")
        for name, choice in CHOICES.items()
    )
    return _table(("Choice", "Layers", "What it decides", "Can change float rounding"), rows)


def _conditions(row: Row) -> list[str]:
    """Without that on sizes, which the CPU's backends meet by waiting for them."""
    return list(dict.fromkeys(condition.text for condition in row.conditions if condition.text != KNOWN_SIZES))


def _rules_for_scales() -> list[str]:
    users = defaultdict(list)
    for row in _ROWS:
        for text in _conditions(row):
            users[text].append(row)
    return [
        text
        for text, rows in users.items()
        if len(rows) > _MOST_REPEATS and text not in _SHORT and all(row.dtypes & set(STORED_RANGES) for row in rows)
    ]


def scales() -> str:
    return "".join(f"- {_sentence(text)}\n" for text in _rules_for_scales())


def _types(types: Iterable[str]) -> str:
    names = list(dict.fromkeys(types))
    return "any fixed size" if set(names) == set(FIXED_SIZE) else ", ".join(names)


def _signature(row: Row) -> str:
    """Runs of one type are counted, since an LSTM has 24 inputs."""
    sides = []
    for side in row.signature.split(" -> "):
        runs = [(name, len(list(run))) for name, run in itertools.groupby(side.split(", "))]
        sides.append(", ".join(f"{count} x {name}" if count > 2 else ", ".join([name] * count) for name, count in runs))
    return " -> ".join(sides).replace("|", "/")


def _forms(rows: Sequence[Row]) -> str:
    types = defaultdict(list)
    for row in rows:
        types[_signature(row)] += row.types
    return "<br>".join(f"`{signature}` for {_types(names)}" for signature, names in types.items())


def _case(row: Row) -> str:
    """What sets this form apart from the operator's others."""
    return "dynamic range" if row.types == FLOAT and "int8" in row.dtypes else _types(row.types)


def _needs(rows: Sequence[Row]) -> str:
    stated_once = _rules_for_scales()
    cases = defaultdict(list)
    for row in rows:
        for text in _conditions(row):
            if text not in stated_once:
                cases[_SHORT.get(text, text)].append(_case(row))
    texts = defaultdict(list)
    for text, names in sorted(cases.items(), key=lambda item: -len(item[1])):
        texts["" if len(names) == len(rows) else f"for {', '.join(dict.fromkeys(names))}: "].append(text)
    return "<br>".join(_sentence(case + "; ".join(group)) for case, group in texts.items())


def _on_gpu(op: str) -> str:
    rows = GpuAcc.support.rows.get(op, [])
    known = {text for row in CpuAcc.support.rows[op] for text in _conditions(row)}
    more = dict.fromkeys(text for row in rows for text in _conditions(row) if text not in known)
    return ", with ".join(filter(None, [_types(dtype for row in rows for dtype in row.types), *more]))


def operators() -> str:
    """Operators of which the same can be said share a row."""
    sections: dict[str, dict[tuple[str, ...], list[str]]] = {heading: defaultdict(list) for heading in _HEADINGS}
    for op in sorted(CpuAcc.support.rows, key=str.upper):
        rows, operator = CpuAcc.support.rows[op], OPERATORS[op]
        heading = next(name for name, fits in _HEADINGS.items() if fits(operator))
        sections[heading][_forms(rows), _needs(rows), _on_gpu(op)].append(f"{op} ({operator.max_version})")
    count = len(CpuAcc.support.rows) + sum(map(len, _FLOW))
    text = f'There are {count} operators. "Any fixed size" means {", ".join(FIXED_SIZE)}.\n'
    for heading, groups in sections.items():
        lines = ((", ".join(names), *cells) for cells, names in groups.items())
        text += f"\n## {heading}\n\n{_table(('Operators', 'Forms', 'Needs', 'On a GPU'), lines)}"
    flow = _table(("Operators", "Needs"), ((", ".join(names), needs) for names, needs in _FLOW.items()))
    return f"{text}\n## Loops, branches and variables\n\n{flow}"


def targets() -> str:
    rows = (
        (f"`{name}`", cpu.architecture, f"`{cpu.instruction_set}`", ", ".join(f"`{each}`" for each in cpu.boards))
        for name, cpu in CPUS.items()
    )
    return _table(("Target", "Architecture", "Kernels", "Other names"), rows)


PARTS = {part.__name__: part for part in (options, optimizations, armnn, choices, operators, scales, targets)}


def filled(page: Path) -> str:
    return _PART.sub(lambda found: f"{found[1]}\n{PARTS[found[2]]()}\n{found[3]}", page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page))
