"""Draws speed-ups as groups of horizontal bars, in SVG."""

import math
from collections.abc import Mapping
from html import escape

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")  # told apart with any colour vision
_WIDTH, _LEFT, _RIGHT, _TOP = 760, 170, 50, 84
_BAR, _GAP = 15, 14


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def bar_chart(title: str, subtitle: str, groups: Mapping[str, Mapping[str, float | None]]) -> str:
    """Each group has a value for each series, or None where that did not run. A line marks 1."""
    series = list(next(iter(groups.values())))
    largest = max([1, *(value or 0 for group in groups.values() for value in group.values())])
    tick = 0.5 if largest <= 4 else math.ceil(largest / 8)
    ticks = math.ceil(largest / tick)
    scale = (_WIDTH - _LEFT - _RIGHT) / (ticks * tick)
    pitch = len(series) * _BAR + _GAP
    bottom = _TOP + len(groups) * pitch
    parts = [_box(0, 0, _WIDTH, bottom + 30, "white"), _text(12, 24, title, 'font-size="16" font-weight="bold"')]
    parts.append(_text(12, 43, subtitle, 'fill="#555"'))
    for number, (name, colour) in enumerate(zip(series, _COLOURS, strict=False)):
        parts += _box(_LEFT + 110 * number, 58, 12, 12, colour), _text(_LEFT + 110 * number + 18, 68.5, name)
    for value in (tick * number for number in range(ticks + 1)):
        parts.append(_box(_LEFT + value * scale - 0.5, _TOP, 1, bottom - _TOP, "#ddd"))
        parts.append(_text(_LEFT + value * scale, bottom + 17, f"{value:g}x", 'text-anchor="middle"'))
    parts.append(_box(_LEFT + scale - 0.75, _TOP, 1.5, bottom - _TOP, "#333"))
    halo = 'font-size="11" stroke="white" stroke-width="3" paint-order="stroke"'
    for position, (name, group) in enumerate(groups.items()):
        top = _TOP + position * pitch
        parts.append(_text(_LEFT - 8, top + pitch / 2 + 4, name, 'text-anchor="end"'))
        for number, value in enumerate(group.values()):
            y, width = top + _GAP / 2 + number * _BAR, (value or 0) * scale
            parts.append(_box(_LEFT, y, width, _BAR - 2, _COLOURS[number]))
            parts.append(_text(_LEFT + width + 5, y + 10.5, f"{value:.2f}" if value else "not run", halo))
    size = f'viewBox="0 0 {_WIDTH} {bottom + 30}" width="{_WIDTH}" height="{bottom + 30}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" role="img">'
    return "\n".join([head, f"<title>{escape(title)}</title>", *parts, "</svg>", ""])
