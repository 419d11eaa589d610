"""One HTML file for exploring a program, which needs no network and no other file."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from dataclasses import replace
from html import escape
from importlib.resources import files
from itertools import accumulate

from graphdh.exporters import gantt
from graphdh.exporters.picture import style
from graphdh.exporters.picture.diagram import Diagram, diagram_of
from graphdh.exporters.picture.render import rendered
from graphdh.exporters.viewer.catalogue import Catalogue
from graphdh.exporters.viewer.remarks import Remarks, totals_compared
from graphdh.exporters.viewer.review import reviewing
from graphdh.ir.collector import without_collection
from graphdh.ir.errors import GraphdhError
from graphdh.ir.program import Program, walk
from graphdh.ir.words import printable

_MAX_SCHEDULED_OPS = 1000
_SCRIPTS = ("dom.js", "camera.js", "folding.js", "pane.js", "figures.js", "panel.js", "app.js")


@without_collection()
def export(program: Program) -> str:
    """The page. Where checking, optimising or scheduling is refused, it says why in that place."""
    with reviewing(program) as review:
        catalogue, recorded = Catalogue(), diagram_of(program)
        remarks = Remarks(recorded.graph)
        refused: dict[str, str] = {}
        data: dict[str, object] = {"recorded": catalogue.view(recorded), "refused": refused}
        parts = {"recorded": _inline_svg(recorded), "optimised": "", "schedule": _schedule(program)}
        result = review.optimised()
        if isinstance(result, str):
            refused["optimised"] = result
        elif result.changes:
            optimised = replace(result.program, title=f"{program.title} optimised".strip())
            diagram = diagram_of(optimised)
            parts["optimised"] = _inline_svg(diagram)
            parts["schedule"] += _schedule(optimised)
            data["optimised"] = catalogue.view(diagram)
            data["totals"] = totals_compared(program, optimised)
            data["changes"] = list(map(remarks.change, result.changes))
        elif result.skipped:
            refused["optimised"] = str(result)
        findings = review.findings()
        if isinstance(findings, str):
            refused["findings"] = findings
        else:
            data["findings"] = list(map(remarks.finding, findings))
    data["simulated"] = program.simulated
    parts.update(
        title=escape(printable(program.title or "graphdh")),
        style=_palette() + _asset("viewer.css"),
        script="\n".join(map(_asset, _SCRIPTS)),
        # Escaped, "<" can close no script element and open no comment.
        data=json.dumps(data | catalogue.tables(), separators=(",", ":")).replace("<", "\\u003c"),
    )
    return re.sub(r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], _asset("page.html"))


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _inline_svg(diagram: Diagram) -> str:
    """Without the prologue, and with ids that may recur in the page's other picture."""
    svg = rendered(diagram, "svg").decode()
    return re.sub(r"(<\w+) id=", r"\1 data-id=", svg[svg.index("<svg") :])


def _schedule(program: Program) -> str:
    """The Gantt chart; of the program's beginning, if it is too long for bars to be seen."""
    sizes = [sum(1 for _ in walk((node,))) for node in program.body]
    kept = bisect_right(list(accumulate(sizes)), _MAX_SCHEDULED_OPS)
    try:
        chart = (
            gantt.export(replace(program, body=program.body[:kept])) if kept or not sizes else ""
        )
    except GraphdhError as error:
        return _notice(str(error))
    if kept < len(sizes):
        part = f"Only the first {sum(sizes[:kept]):,} of {sum(sizes):,} ops are scheduled here"
        return _notice(f"{part}: export .schedule.svg or .perfetto.json for all.") + chart
    return chart


def _notice(text: str) -> str:
    return f'<p class="notice">{escape(printable(text))}</p>'


def _palette() -> str:
    """A CSS variable behind each of the pictures' colours, for the dark theme to redefine."""
    colours = {n.lower().replace("_", "-"): v for n, v in vars(style).items() if str(v)[:1] == "#"}
    rules = [":root {" + "".join(f" --{name}: {value};" for name, value in colours.items()) + " }"]
    for paint in ("fill", "stroke"):
        rules += (f'[{paint}="{v}"] {{ {paint}: var(--{n}); }}' for n, v in colours.items())
    return "\n".join(rules) + "\n"
