"""The chain of callers of each card, as its tooltip in an SVG."""

from __future__ import annotations

import re
from html import escape

from graphdh.exporters.picture.cards import FOLD, Card
from graphdh.exporters.picture.diagram import Diagram
from graphdh.ir.ops import Site
from graphdh.ir.printer import format_site
from graphdh.ir.words import printable


def with_callers(svg: str, diagram: Diagram) -> str:
    sites = {diagram.ids[card]: _site(card) for card in diagram.captions}

    def titled(group: re.Match[str]) -> str:
        site = sites.get(group[1])
        return f"{group[0]}<title>{escape(_traceback(site))}</title>\n" if site else group[0]

    return re.sub(r'<g id="(card\d+)" class="node">\n', titled, svg)


def _site(card: Card) -> Site | None:
    if card.kind == FOLD:
        return None
    if card.boxes:
        return card.boxes[0].site
    return card.entries[0].place.leg.site if card.entries else None


def _traceback(site: Site) -> str:
    """Outermost first, as Python prints one."""
    lines = []
    for each in site.chain():
        function = f" in {each.function}" * bool(each.function)
        lines.append(printable(f"{format_site(each)}{function}:  {each.text}"))
    return "\n".join(lines)
