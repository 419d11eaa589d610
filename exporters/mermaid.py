"""The picture as a Mermaid flowchart, which Markdown viewers draw from its text."""

from __future__ import annotations

import re
from collections.abc import Iterator

from graphdh.exporters.picture import style
from graphdh.exporters.picture.captions import Caption
from graphdh.exporters.picture.cards import Card
from graphdh.exporters.picture.sketch import Section, sketch_of
from graphdh.ir.program import Program

# Mermaid by default refuses more than 500 edges or 50,000 characters.
_MAX_CARDS = 80
_MAX_LINKS = 300

_MARKUP = re.compile(r"""[!"#$%&'*:;<=>?@\[\\\]^`{|}~]|(?<![^\W_])_|_(?![^\W_])""")
"""An underscore is markup unless it stands inside a word."""


def export(program: Program) -> str:
    drawing = sketch_of(program, max_cards=_MAX_CARDS, max_links=_MAX_LINKS)
    ids, cards = drawing.ids, list(drawing.captions)
    looks = {look: f"look{n}" for n, look in enumerate(dict.fromkeys(map(style.look, cards)))}

    def declared(section: Section, indent: str) -> Iterator[str]:
        for part in section.parts:
            if isinstance(part, Section):
                name = ids[part]
                fill = style.STRETCH if part.loop is None else style.LOOP
                yield f'{indent}subgraph {name}["{_text(part.title)}"]'
                yield from declared(part, indent + "  ")
                yield f"{indent}end"
                yield f"{indent}style {name} fill:{fill},stroke:{style.RULE},color:{style.INK}"
            else:
                for card in part:
                    shape = _shape(card, drawing.captions[card])
                    yield f"{indent}{ids[card]}{shape}:::{looks[style.look(card)]}"

    lines = ["flowchart TB", f'  heading["{_label(Caption(drawing.whole.title, drawing.notes))}"]']
    lines += declared(drawing.whole, "  ")
    for link in drawing.links:
        label = link.label if link.loop is None else f"{link.label} next iteration".strip()
        arrow = ("-->" if link.loop is None else "-.->") + (label and f'|"{_text(label)}"|')
        lines.append(f"  {ids[link.tail]} {arrow} {ids[link.head]}")
    lines += [f"  heading ~~~ {ids[first]}" for first in cards[:1]]
    lines += [f"  {ids[upper]} ~~~ {ids[lower]}" for upper, lower in drawing.spacers()]
    lines.append("  style heading fill:none,stroke:none")
    for look, name in looks.items():
        outline = f"stroke:{look.outline},stroke-width:{look.width}px"
        dashes = ",stroke-dasharray:4 3" * look.dashed
        lines.append(f"  classDef {name} fill:{look.fill},color:{look.ink},{outline}{dashes}")
    return "\n".join(lines) + "\n"


def _shape(card: Card, caption: Caption) -> str:
    return f'("{_label(caption)}")' if style.look(card).rounded else f'["{_label(caption)}"]'


def _label(caption: Caption) -> str:
    title = [f"<b>{_text(caption.title)}</b>"] if caption.title else []
    rows = (" · ".join(row) for row in caption.table)
    return "<br>".join([*title, *map(_text, (*caption.lines, *rows))])


def _text(text: str) -> str:
    """Labels are read as Mermaid, then as Markdown, then as HTML; an entity passes all three."""
    text = _MARKUP.sub(lambda sign: f"#{ord(sign[0])};", text)
    return text.replace("#36;", "#36;<span></span>")  # $$ would open a formula all the same
