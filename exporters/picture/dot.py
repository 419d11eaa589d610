"""A sketch in Graphviz's DOT language. The rows are fixed here; Graphviz places cards in them."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from itertools import count

from graphviz import Digraph

from graphdh.exporters.picture import style
from graphdh.exporters.picture.captions import Caption
from graphdh.exporters.picture.cards import FOLD, Card
from graphdh.exporters.picture.sketch import Link, Section, Sketch

_FONT = "Arial,Helvetica,sans-serif"


def to_dot(sketch: Sketch, *, dpi: int | None = None) -> str:
    """In the SVG, the i-th card has the id `card{i}`, likewise links, and a loop `loop{number}`."""
    return _Writer(sketch).source(dpi)


class _Writer:
    def __init__(self, sketch: Sketch) -> None:
        self._sketch = sketch
        self._ids = {card: f"card{number}" for number, card in enumerate(sketch.captions)}
        self._stretches = count()

    def source(self, dpi: int | None) -> str:
        dot = Digraph("graphdh")
        dot.attr(fontname=_FONT, fontcolor=style.INK, bgcolor=style.PAPER, pad="0.1")
        dot.attr(newrank="true", ranksep="0.22", nodesep="0.3", dpi=dpi and str(dpi))
        dot.attr(label=_legend(self._sketch), labelloc="b")
        dot.attr("node", fontname=_FONT, fontsize="12", shape="box", margin="0.12,0.05")
        dot.attr("node", width="0.4", height="0.25")
        dot.attr("edge", fontname=_FONT, fontsize="10", arrowsize="0.65", penwidth="1.3")
        with dot.subgraph(name="cluster_whole") as whole:
            whole.attr(label=_heading(self._sketch), labelloc="t", labeljust="l", peripheries="0")
            whole.attr(margin="0", id="whole")
            self._fill(whole, self._sketch.whole, 0)
        for number, link in enumerate(self._sketch.links):
            self._link(dot, link, f"link{number}")
        for upper, lower in self._sketch.spacers():
            dot.edge(self._ids[upper], self._ids[lower], style="invis")
        return str(dot.source)

    def _fill(self, cluster: Digraph, section: Section, depth: int) -> None:
        for part in section.parts:
            if isinstance(part, Section):
                self._section(cluster, part, depth)
                continue
            with cluster.subgraph() as row:
                row.attr(rank="same")
                for card in part:
                    self._card(row, card)

    def _section(self, parent: Digraph, section: Section, depth: int) -> None:
        is_loop = section.loop is not None
        name = f"loop{section.loop}" if is_loop else f"stretch{next(self._stretches)}"
        with parent.subgraph(name=f"cluster_{name}") as cluster:
            cluster.attr(
                id=name,
                label=f"<{_text(section.title, 12, style.INK if is_loop else style.FAINT, 'b')}>",
                tooltip=section.title,
                style="rounded,filled",
                fillcolor=style.LOOP if is_loop else style.STRETCH,
                color=style.LOOP_RULE if is_loop else style.RULE,
                penwidth="1.5" if is_loop else "0.75",
                peripheries="1",
                margin="12",
                indent=str(depth),  # for `tidied`; Graphviz passes it through
            )
            self._fill(cluster, section, depth + 1)

    def _card(self, row: Digraph, card: Card) -> None:
        look = style.look(card)
        row.node(
            self._ids[card],
            _label(self._sketch.captions[card], look),
            id=self._ids[card],
            shape="box3d" if card.kind == FOLD else None,
            style="filled" + ",rounded" * look.rounded + ",dashed" * look.dashed,
            fillcolor=look.fill,
            color=look.outline,
            penwidth=str(look.width),
        )

    def _link(self, dot: Digraph, link: Link, name: str) -> None:
        colour = style.line_colour(link.side)
        label = f"<{_text(f' {link.label} ', 10, style.INK, 'i')}>" if link.label else None
        tail, head = self._ids[link.tail], self._ids[link.head]
        if link.loop is None:
            dot.edge(tail, head, label, id=name, color=colour, weight="12")
        else:  # written downwards, so that it does not fight the order of the rows
            dot.edge(head, tail, label, id=name, color=colour, dir="back", style="dashed")


def _text(text: str, size: float, colour: str, emphasis: str = "") -> str:
    # Graphviz reads backslashes as escapes even in an HTML label.
    text = escape(text).replace("\\", "\\\\") or " "
    text = f"<{emphasis}>{text}</{emphasis}>" if emphasis else text
    return f'<font point-size="{size}" color="{colour}">{text}</font>'


def _table(rows: Iterable[Iterable[str]], attributes: str = "", cell: str = "") -> str:
    body = "".join(f"<tr>{''.join(f'<td {cell}>{c}</td>' for c in row)}</tr>" for row in rows)
    attributes = attributes or 'border="0" cellspacing="0" cellpadding="1"'
    return f"<table {attributes}>{body}</table>"


def _label(caption: Caption, look: style.Look) -> str:
    rows = [[_text(caption.title, 12, look.ink, "b")]] if caption.title else []
    rows += [[_text(line, 9, look.faint)] for line in caption.lines]
    if caption.table:
        cells = (
            [_text(f"{name}  ", 10, style.INK), *(_text(f"{c}  ", 9, look.faint) for c in rest)]
            for name, *rest in caption.table
        )
        rows.append([_table(cells, cell='align="left"')])
    return f"<{_table(rows)}>"


def _heading(sketch: Sketch) -> str:
    rows = [[_text(sketch.whole.title, 15, style.INK, "b")]] if sketch.whole.title else []
    rows += [[_text(note, 10, style.FAINT)] for note in sketch.notes]
    rows.append([_text("", 3, style.FAINT)])
    return "<" + _table(rows, cell='align="left"') + ">"


def _legend(sketch: Sketch) -> str:
    looks = {style.look(card) for card in sketch.captions}
    swatches = {look.meaning: _swatch(look) for look in sorted(looks) if look.meaning}
    lines = ["Ops run from top to bottom. An arrow carries an array's values; sizes are per call."]
    if any(link.loop is not None for link in sketch.links):
        lines.append("A dashed arrow leads to the next iteration.")
    rows = [[_table([swatches.values()], 'border="0" cellspacing="3"')]] if swatches else []
    return f"<{_table(rows + [[_text(line, 9, style.FAINT)] for line in lines])}>"


def _swatch(look: style.Look) -> str:
    outline = 'style="rounded"' if look.rounded else 'style="dashed"' if look.dashed else ""
    attributes = f'border="{look.width:.0f}" cellborder="0" cellspacing="0" cellpadding="3"'
    colours = f'bgcolor="{look.fill}" color="{look.outline}"'
    return _table([[_text(look.meaning, 9, look.ink)]], f"{attributes} {colours} {outline}")
