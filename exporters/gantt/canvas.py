"""Writing SVG elements, and fitting text without a font at hand."""

from __future__ import annotations

import unicodedata
from xml.sax.saxutils import escape, quoteattr

from graphdh.exporters.picture.style import INK, PAPER
from graphdh.ir.words import printable

FONT = "Helvetica, Arial, 'Liberation Sans', sans-serif"


class Canvas:
    """A page of fixed width that is filled from the top. `y` is where the next thing goes."""

    def __init__(self, width: int) -> None:
        self.width, self.y = width, 0.0
        self._elements: list[str] = []

    def add(self, tag: str, tip: str = "", /, **attributes: object) -> None:
        self._elements.append(_element(tag, tip and _element("title", _text(tip)), attributes))

    def text(self, x: float, y: float, text: str, size: float = 11, **attributes: object) -> None:
        placed = {"x": x, "y": y, "font_size": size, "fill": INK, "pointer_events": "none"}
        self._elements.append(_element("text", _text(text), placed | attributes))

    def path(self, *steps: str | float, **attributes: object) -> None:
        self.add("path", "", **{"d": " ".join(map(_value, steps)), "fill": "none"} | attributes)

    def svg(self, description: str) -> str:
        size = {"width": self.width, "height": round(self.y)}
        root = {
            "xmlns": "http://www.w3.org/2000/svg",
            **size,
            "viewBox": f"0 0 {self.width} {round(self.y)}",
            "font_family": FONT,
            "role": "img",
            "aria_label": printable(description),
        }
        paper = _element("rect", "", {**size, "fill": PAPER})
        return _element("svg", "\n".join(("", paper, *self._elements, "")), root) + "\n"


def text_width(text: str, size: float = 11) -> float:
    """Close to Helvetica's, and seldom less."""
    return size * sum(map(_advance, printable(text)))


def fitted(text: str, room: float, size: float = 11) -> str:
    """The text, shortened to the room; empty if too little of it would be left to read."""
    if text_width(text, size) <= room:
        return text
    text = text[: int(4 * max(room, 0) / size)]
    while text and text_width(text + "…", size) > room:
        text = text[:-1]
    return text.rstrip() + "…" if len(text) >= 4 else ""


def wrapped(text: str, room: float, size: float = 11) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and text_width(f"{lines[-1]} {word}", size) <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _advance(character: str) -> float:
    if character in "mwMW…@%" or unicodedata.east_asian_width(character) in "WF":
        return 1.0 if character.isupper() or not character.isascii() else 0.85
    if character in "fijlrt.,:;'()[] I-":
        return 0.3
    return 0.72 if character.isupper() else 0.57


def _text(text: str) -> str:
    return escape(printable(text))


def _value(value: object) -> str:
    return f"{round(value, 2):g}" if isinstance(value, float) else str(value)


def _element(tag: str, content: str, attributes: dict[str, object] | None = None) -> str:
    listed = "".join(
        f" {name.replace('_', '-')}={quoteattr(_value(value))}"
        for name, value in (attributes or {}).items()
        if value is not None
    )
    return f"<{tag}{listed}>{content}</{tag}>" if content else f"<{tag}{listed}/>"
