"""A diagram in Graphviz's DOT language. The rows are fixed here; Graphviz places cards in them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from html import escape
from itertools import pairwise
from typing import TypeAlias

from graphviz import Digraph

from graphdh.exporters.picture import style
from graphdh.exporters.picture.captions import Caption
from graphdh.exporters.picture.cards import FOLD, Card
from graphdh.exporters.picture.diagram import Diagram, Section
from graphdh.exporters.picture.layout import PADDING, title_height
from graphdh.exporters.picture.marks import Mark

Places: TypeAlias = Mapping[str, Mapping[str, str]]
"""The attributes that say where a thing is, by its id."""

_FONT = "Arial,Helvetica,sans-serif"
_RANK_POINTS = 16
"""From one rank to the next, at the least."""


def to_dot(diagram: Diagram) -> str:
    """The picture for `dot` to lay out on its own, with sections as clusters."""
    dot = _framed(diagram, defaultdict(dict))
    for upper, lower in diagram.spacers():
        dot.edge(diagram.ids[upper], diagram.ids[lower], style="invis")
    return str(dot.source)


def unframed(diagram: Diagram) -> str:
    """The picture with gaps in place of frames, and with its titles as loose nodes, to measure."""
    ids, gaps = diagram.ids, _gaps(diagram)
    row_of = {card: number for number, row in enumerate(diagram.whole.rows()) for card in row}
    lengths = defaultdict[str, dict[str, str]](dict)
    for link in diagram.links:
        if row_of[link.head] == row_of[link.tail] + 1:
            lengths[ids[link]]["minlen"] = gaps[row_of[link.head]]
    dot = _linked(diagram, lengths)
    for row in diagram.whole.rows():
        _add_row(dot, diagram, row, lengths)
    for upper, lower in diagram.spacers():
        dot.edge(ids[upper], ids[lower], style="invis", minlen=gaps[row_of[lower]])
    titles = {ids[section]: _title(section) for section in diagram.whole.sections()}
    with dot.subgraph(graph_attr={"rank": "source"}) as aside:
        for owner, title in (
            titles | {"whole": _heading(diagram), "page": _legend(diagram)}
        ).items():
            aside.node(f"title_of_{owner}", title, shape="plain")
    return str(dot.source)


def _gaps(diagram: Diagram) -> list[str]:
    """How many ranks each row lies below the one before, to leave room for the frames."""
    room = Counter[Card]()  # the points that frames take above the row that a card begins
    rows = list(diagram.whole.rows())
    below = {upper[0]: lower[0] for upper, lower in pairwise(rows)}
    for section in diagram.whole.sections():
        inside = list(section.rows())
        room[inside[0][0]] += PADDING + title_height(section)
        if inside[-1][0] in below:
            room[below[inside[-1][0]]] += PADDING
    return [str(1 + math.ceil(room[row[0]] / _RANK_POINTS - 0.4)) for row in rows]


def positioned(diagram: Diagram, places: Places, dpi: int | None) -> str:
    """The picture with everything in its place, for Graphviz merely to paint."""
    dot = _framed(diagram, places)
    dot.attr(dpi=dpi and str(dpi))
    return str(dot.source)


def _linked(diagram: Diagram, places: Places) -> Digraph:
    dot = Digraph("graphdh")
    dot.attr(fontname=_FONT, bgcolor=style.PAPER, pad="0.15")
    dot.attr(newrank="true", ranksep=f"{_RANK_POINTS / 72:.3f}", nodesep="0.3")
    dot.attr("node", fontname=_FONT, shape="box", margin="0.12,0.05", width="0.4", height="0.25")
    dot.attr("edge", fontname=_FONT, arrowsize="0.65", penwidth="1.3")
    for card in diagram.captions:  # first, since ties in a row go to the order of appearance
        dot.node(diagram.ids[card])
    for link in diagram.links:
        name = diagram.ids[link]
        label = f"<{_text(f'  {link.label} ', 10, style.INK, 'i')}>" if link.label else None
        shared = {"id": name, "color": style.line_colour(link.side), **places[name]}
        tail, head = diagram.ids[link.tail], diagram.ids[link.head]
        if link.loop is None:
            dot.edge(tail, head, label, weight="4", **shared)
        else:  # written downwards, so that it does not fight the order of the rows
            dot.edge(head, tail, label, dir="back", style="dashed", **shared)
    return dot


def _framed(diagram: Diagram, places: Places) -> Digraph:
    def fill(cluster: Digraph, section: Section) -> None:
        for part in section.parts:
            if not isinstance(part, Section):
                _add_row(cluster, diagram, part, places)
                continue
            name, appearance = diagram.ids[part], style.frame_appearance(part.kind)
            with cluster.subgraph(name=f"cluster_{name}") as frame:
                frame.attr(id=name, label=_title(part), peripheries="1", **places[name])
                frame.attr(**_painted(appearance))
                fill(frame, part)

    dot = _linked(diagram, places)
    dot.attr(label=_legend(diagram), labelloc="b", **places["page"])
    with dot.subgraph(name="cluster_whole") as whole:
        whole.attr(label=_heading(diagram), labelloc="t", labeljust="l", **places["whole"])
        whole.attr(peripheries="0")
        fill(whole, diagram.whole)
    return dot


def _add_row(parent: Digraph, diagram: Diagram, cards: list[Card], places: Places) -> None:
    with parent.subgraph(graph_attr={"rank": "same"}) as row:
        for card in cards:
            name, appearance = diagram.ids[card], style.appearance(card)
            marks, paint = diagram.marks.on(card), _painted(appearance)
            if grave := next((m for m in marks if m.severity != "note" and not m.is_cause), None):
                paint.update(color=style.SEVERITIES[grave.severity], penwidth="3.5")
            label = _label(diagram.captions[card], appearance, marks)
            shape = "box3d" if card.kind == FOLD else None
            row.node(name, label, id=name, shape=shape, **paint, **places[name])


def _painted(appearance: style.Appearance) -> dict[str, str]:
    return {
        "style": "filled" + ",rounded" * appearance.rounded + ",dashed" * appearance.dashed,
        "fillcolor": appearance.fill,
        "color": appearance.outline,
        "penwidth": str(appearance.width),
    }


def _title(section: Section) -> str:
    appearance = style.frame_appearance(section.kind)
    rows = [[_text(section.title, 12, appearance.ink, "b")]] if section.title else []
    rows += [[_text(section.mark, 10, style.SOMETIMES, "b")]] if section.mark else []
    rows += [[_text(line, 9, style.FAINT)] for line in section.lines]
    tight = 'border="0" cellspacing="0" cellpadding="0"'
    return "<" + _table(rows, tight, 'align="left"') + ">"


def _tag(text: str, ink: str, fill: str) -> str:
    """A few words on a ground of their own, which can be read on any card."""
    attributes = f'border="0" cellspacing="0" cellpadding="1" bgcolor="{fill}"'
    return _table([[_text(f" {text} ", 9, ink, "b")]], attributes)


def _text(text: str, size: float, colour: str, emphasis: str = "") -> str:
    # Graphviz reads backslashes as escapes even in an HTML label.
    text = escape(text).replace("\\", "\\\\") or " "
    text = f"<{emphasis}>{text}</{emphasis}>" if emphasis else text
    return f'<font point-size="{size}" color="{colour}">{text}</font>'


def _table(rows: Iterable[Iterable[str]], attributes: str = "", cell: str = "") -> str:
    body = "".join(f"<tr>{''.join(f'<td {cell}>{c}</td>' for c in row)}</tr>" for row in rows)
    attributes = attributes or 'border="0" cellspacing="0" cellpadding="1"'
    return f"<table {attributes}>{body}</table>"


def _label(caption: Caption, appearance: style.Appearance, marks: Iterable[Mark]) -> str:
    rows = [
        [_text(caption.title, 10 if appearance.ink == style.FAINT else 12, appearance.ink, "b")]
    ]
    rows += [[_text(line, 9, appearance.faint)] for line in caption.lines]
    if caption.table:
        cells = (
            [
                _text(f"{name}    ", 10, style.INK),
                *(_text(f"{c}  ", 9, appearance.faint) for c in rest),
            ]
            for name, *rest in caption.table
        )
        rows.append([_table(cells, cell='align="left"')])
    if caption.mark:
        rows.append([_tag(caption.mark, style.SOMETIMES, style.SOMETIMES_TINT)])
    for mark in marks:
        colours = style.PAPER, style.SEVERITIES[mark.severity]
        is_loud = mark.severity != "note" and not mark.is_cause
        rows.append([_tag(mark.text, *(colours if is_loud else colours[::-1]))])
    return f"<{_table(rows)}>"


def _heading(diagram: Diagram) -> str:
    rows = [[_text(diagram.whole.title, 15, style.INK, "b")]] if diagram.whole.title else []
    rows += [[_text(note, 10, style.FAINT)] for note in diagram.notes]
    rows += [[_text(m.text, 10, style.SEVERITIES[m.severity])] for m in diagram.marks.lines]
    return "<" + _table(rows or [[" "]], cell='align="left"') + ">"


def _legend(diagram: Diagram) -> str:
    appearances = {style.appearance(card) for card in diagram.captions}
    swatches = {
        appearance.meaning: _swatch(appearance)
        for appearance in sorted(appearances)
        if appearance.meaning
    }
    lines = ["Ops run from top to bottom. An arrow carries an array's values; sizes are per call."]
    if any(link.loop is not None for link in diagram.links):
        lines.append("A dashed arrow leads to the next iteration.")
    margin = [" "] * max(4 - len(swatches), 0)  # Graphviz stretches all cells to the text's width.
    cells = [*margin, *swatches.values(), *margin]
    rows = [[_table([cells], 'border="0" cellspacing="3"')]] if swatches else []
    return f"<{_table(rows + [[_text(line, 9, style.FAINT)] for line in lines])}>"


def _swatch(appearance: style.Appearance) -> str:
    outline = (
        'style="rounded"' if appearance.rounded else 'style="dashed"' if appearance.dashed else ""
    )
    attributes = f'border="{appearance.width:.0f}" cellborder="0" cellspacing="0" cellpadding="3"'
    colours = f'bgcolor="{appearance.fill}" color="{appearance.outline}"'
    return _table(
        [[_text(appearance.meaning, 9, appearance.ink)]], f"{attributes} {colours} {outline}"
    )
