"""The picture as a Mermaid flowchart, which Markdown viewers draw from its text."""

from __future__ import annotations

import re
from collections.abc import Iterator

from graphdh.exporters.figure import WHOLE_RUN, Figure
from graphdh.exporters.picture import style
from graphdh.exporters.picture.captions import Caption
from graphdh.exporters.picture.cards import Card
from graphdh.exporters.picture.diagram import Diagram, Section, diagram_of
from graphdh.ir.program import Program

# Mermaid by default refuses more than 500 edges or 50,000 characters.
_MAX_CARDS = 80
_MAX_LINKS = 300
_LONGEST_LINK = 10
_OPENING = "---\nconfig: {flowchart: {wrappingWidth: 600}}\n---\nflowchart TB\n"

_MARKUP = re.compile(r"""[!"#$%&'*:;<=>?@\[\\\]^`{|}~]|(?<![^\W_])_|_(?![^\W_])""")
"""An underscore is markup unless it stands inside a word."""


def export(program: Program, figure: Figure = WHOLE_RUN) -> str:
    diagram = diagram_of(program, figure, max_cards=_MAX_CARDS, max_links=_MAX_LINKS)
    findings = (line.text for line in diagram.marks.lines)
    heading = _label(Caption(diagram.whole.title, (*diagram.notes, *findings)))
    lines = [f'heading["{heading}"]', *_declared(diagram, diagram.whole), *_links(diagram)]
    lines.append("style heading fill:none,stroke:none")
    for appearance in dict.fromkeys(map(style.appearance, diagram.captions)):
        paint = f"fill:{appearance.fill},color:{appearance.ink},stroke:{appearance.outline}"
        dashes = ",stroke-dasharray:4 3" * appearance.dashed
        width = f"stroke-width:{appearance.width}px"
        lines.append(f"classDef {_class(appearance)} {paint},{width}{dashes}")
    return _OPENING + "".join(f"  {line}\n" for line in lines)


def _declared(diagram: Diagram, section: Section) -> Iterator[str]:
    for part in section.parts:
        if not isinstance(part, Section):
            for card in part:
                caption, marks = diagram.captions[card], (m.text for m in diagram.marks.on(card))
                marked = caption._replace(mark=" · ".join(filter(None, (caption.mark, *marks))))
                yield diagram.ids[card] + _shape(card, marked)
            continue
        name, fill = diagram.ids[part], style.frame_appearance(part.kind).fill
        title = " · ".join(filter(None, (part.title, part.mark, *part.lines)))
        yield f'subgraph {name}["{_text(title)}"]'
        yield from (f"  {line}" for line in _declared(diagram, part))
        # Mermaid would break a cycle anywhere, so a carried array appears again at the loop's end.
        for card in _carried(diagram, part):
            again = Caption(diagram.captions[card].title, ("to the next iteration",))
            yield f"  {diagram.ids[card]}next{_shape(card, again)}"
        yield "end"
        yield f"style {name} fill:{fill},stroke:{style.RULE},color:{style.INK}"


def _links(diagram: Diagram) -> Iterator[str]:
    """Each is as long as the rows that it spans, which holds the cards in their rows."""
    ids, rows = diagram.ids, list(diagram.whole.rows())
    row_of = {card: number for number, row in enumerate(rows) for card in row}
    for link in diagram.links:
        label = link.label and f'|"{_text(link.label)}"|'
        if link.loop is None:
            span = min(row_of[link.head] - row_of[link.tail], _LONGEST_LINK)
            yield f"{ids[link.tail]} -{'-' * span}>{label} {ids[link.head]}"
        else:
            yield f"{ids[link.tail]} -.->{label} {ids[link.head]}next"
    yield from (f"heading ~~~ {ids[row[0]]}" for row in rows[:1])
    yield from (f"{ids[upper]} ~~~ {ids[lower]}" for upper, lower in diagram.spacers())
    for loop in diagram.whole.sections():
        below = row_of[list(loop.rows())[-1][0]] + 1
        carried = _carried(diagram, loop)
        yield from (f"{ids[c]}next ~~~ {ids[row[0]]}" for c in carried for row in rows[below:][:1])


def _carried(diagram: Diagram, section: Section) -> list[Card]:
    back = (link for link in diagram.links if link.loop is not None and link.loop == section.loop)
    return list(dict.fromkeys(link.head for link in back))


def _class(appearance: style.Appearance) -> str:
    return (appearance.meaning.replace(" ", "_") or "plain") + appearance.outline.replace("#", "_")


def _shape(card: Card, caption: Caption) -> str:
    appearance, label = style.appearance(card), _label(caption)
    return (f'("{label}")' if appearance.rounded else f'["{label}"]') + f":::{_class(appearance)}"


def _label(caption: Caption) -> str:
    title = [f"<b>{_text(caption.title)}</b>"] if caption.title else []
    mark = [f"<i>{_text(caption.mark)}</i>"] if caption.mark else []
    rows = (" · ".join(row) for row in caption.table)
    return "<br>".join([*title, *map(_text, (*caption.lines, *rows)), *mark])


def _text(text: str) -> str:
    """Labels are read as Mermaid, then as Markdown, then as HTML; an entity passes all three."""
    text = _MARKUP.sub(lambda sign: f"#{ord(sign[0])};", text)
    return text.replace("#36;", "#36;<span></span>")  # $$ would open a formula all the same
