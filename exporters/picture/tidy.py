"""Two touches that `dot` cannot be asked for, made on its laid-out DOT text.

Sections get the width of the page, and each section's title moves aside from the arrows that
would cross it. User text has no quotation marks there, so it cannot pass for an attribute.
"""

from __future__ import annotations

import re
from itertools import pairwise
from typing import TypeAlias

Point: TypeAlias = tuple[float, float]

_SECTION = re.compile(r'(subgraph cluster_\w+ \{\s*graph \[)(bb=".*?)(\];)', re.DOTALL)
_NUMBER = r"-?[\d.]+(?:e[-+]?\d+)?"
_PADDING = 8
_POINTS_PER_INCH = 72


def tidied(laid_out: str) -> str:
    text = laid_out.replace("\\\r\n", "").replace("\\\n", "")
    arrows = [_points(pos) for pos in re.findall(r'pos="[se],\S+ ([^"]*)"', text)]
    page_left, _, page_right, _ = _numbers("bb", text)

    def placed(section: re.Match[str]) -> str:
        opening, attributes, closing = section.groups()
        _, bottom, _, top = _numbers("bb", attributes)
        indent = _PADDING * (1 + sum(_numbers("indent", attributes)))
        left, right = page_left + indent, page_right - indent
        y = _numbers("lp", attributes)[1]
        width = _numbers("lwidth", attributes)[0] * _POINTS_PER_INCH
        inset = _PADDING * ("id=whole" not in attributes)
        x = _first_gap(left + inset, right - inset, width, _crossings(arrows, y)) + width / 2
        attributes = re.sub(r'bb="[^"]*"', f'bb="{left},{bottom},{right},{top}"', attributes)
        return opening + re.sub(r'lp="[^"]*"', f'lp="{x:.2f},{y}"', attributes) + closing

    return _SECTION.sub(placed, text)


def _numbers(attribute: str, text: str) -> list[float]:
    found = re.search(rf'^\s*(?:graph \[)?{attribute}="?((?:{_NUMBER},?)+)', text, re.MULTILINE)
    return [float(number) for number in found[1].strip(",").split(",")] if found else []


def _points(pos: str) -> list[Point]:
    return [(float(x), float(y)) for x, y in re.findall(f"({_NUMBER}),({_NUMBER})", pos)]


def _crossings(arrows: list[list[Point]], y: float) -> list[float]:
    """Where the arrows pass the height `y`, taking each spline for its control polygon."""
    return sorted(
        x0 + (x1 - x0) * (y - y0) / (y1 - y0)
        for points in arrows
        for (x0, y0), (x1, y1) in pairwise(points)
        if min(y0, y1) <= y < max(y0, y1)
    )


def _first_gap(left: float, right: float, width: float, obstacles: list[float]) -> float:
    """The leftmost start of a free stretch of `width`; `left` if there is none."""
    start = left
    for x in obstacles:
        if start - _PADDING / 2 < x < start + width + _PADDING / 2:
            start = x + _PADDING
    return start if start + width <= right else left
