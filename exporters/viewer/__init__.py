"""One HTML file for exploring a program, which needs no network and no other file.

The page gets the diagram as data and lays it out itself, so that any part can fold and unfold.

    Python                                      JavaScript, joined into one script
    board      sections, cards and links        model                      the data, linked up
    listing    the ops on the cards             outline, layout, routes    what goes where
    catalogue  arrays, kernels and lines        drawing, badges, camera    how it looks
    remarks    findings, changes and times      pane, schedule             a picture; the charts
                                                search, lists, rows        the panel's lists
                                                details, formula, figures  the panel's details
                                                app, controls              state; keys and buttons
"""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from dataclasses import replace
from html import escape
from importlib.resources import files
from itertools import accumulate

from graphdh.exporters import gantt
from graphdh.exporters.figure import WHOLE_RUN, Figure
from graphdh.exporters.picture import style
from graphdh.exporters.picture.diagram import diagram_of
from graphdh.exporters.review import reviewing
from graphdh.exporters.viewer.board import board
from graphdh.exporters.viewer.catalogue import Catalogue, Entry
from graphdh.exporters.viewer.listing import Listing
from graphdh.exporters.viewer.remarks import Remarks, totals_compared
from graphdh.ir.checks.run import is_silenced
from graphdh.ir.collector import without_collection
from graphdh.ir.errors import GraphdhError
from graphdh.ir.program import Program, numbered, walk
from graphdh.ir.ranking import ranking
from graphdh.ir.schedule import timetable
from graphdh.ir.words import printable

_MAX_SCHEDULED_OPS = 1000
_STYLES = ("page", "picture", "panel")
_SCRIPTS = (
    *("dom", "words", "model", "outline", "layout", "routes", "drawing", "badges", "camera"),
    *("pane", "schedule", "search", "lists", "rows", "formula", "figures", "details"),
    *("app", "controls"),
)


@without_collection()
def export(program: Program, figure: Figure = WHOLE_RUN) -> str:
    """The page. Where checking, optimising or scheduling is refused, it says why in that place."""
    program = numbered(program)
    catalogue = Catalogue(program)
    refused: dict[str, str] = {}
    data: Entry = {"findings": [], "changes": [], "refused": refused}
    with reviewing(program) as review:
        recorded, data["recorded"] = _pictured("recorded", program, catalogue)
        remarks = Remarks(catalogue, recorded)
        schedules = _schedule("recorded", program, recorded)
        result = review.optimised()
        if isinstance(result, str):
            refused["optimised"] = result
        elif result.changes:
            optimised = replace(result.program, title=f"{program.title} optimised".strip())
            listing, data["optimised"] = _pictured("optimised", optimised, catalogue)
            listing.lead_back(optimised, recorded)
            schedules += _schedule("optimised", optimised, listing)
            data["totals"] = totals_compared(program, optimised)
            data["changes"] = list(map(remarks.change, result.changes))
        elif result.skipped:
            refused["optimised"] = str(result)
        findings = review.findings()
    if isinstance(findings, str):
        refused["findings"] = findings
    else:
        data["findings"] = [
            remarks.finding(each) for each in findings if not is_silenced(each, list(figure.ignore))
        ]
    data.update(
        ranking=list(map(remarks.rank, ranking(program))),
        simulated=program.simulated,
    )
    return _page(program.title, data | catalogue.tables(), schedules)


def _pictured(name: str, program: Program, catalogue: Catalogue) -> tuple[Listing, Entry]:
    diagram = diagram_of(program, max_cards=None)
    listing = Listing(program, diagram, catalogue)
    return listing, {"name": name, "ops": listing.entries, **board(diagram, catalogue)}


def _page(title: str, data: Entry, schedules: str) -> str:
    text = json.dumps(data, separators=(",", ":"))
    parts = {
        "title": escape(printable(title or "graphdh")),
        "style": _palette() + "\n".join(_asset(f"{name}.css") for name in _STYLES),
        "script": "\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
        "schedule": schedules,
        # Escaped, "<" can close no script element and open no comment.
        "data": text.replace("<", "\\u003c"),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], _asset("page.html"))


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _schedule(name: str, program: Program, listing: Listing) -> str:
    """The Gantt chart; of the program's beginning, if it is too long for bars to be seen."""
    sizes = [sum(1 for _ in walk((node,))) for node in program.body]
    kept = bisect_right(list(accumulate(sizes)), _MAX_SCHEDULED_OPS)
    beginning = numbered(replace(program, body=program.body[:kept]))
    try:
        chart = gantt.chart(timetable(beginning), listing.ids) if kept or not sizes else ""
    except GraphdhError as error:
        return _notice(str(error))
    if kept < len(sizes):
        part = f"Only the first {sum(sizes[:kept]):,} of {sum(sizes):,} ops are scheduled here"
        chart = _notice(f"{part}: export .schedule.svg or .perfetto.json for all.") + chart
    return f'<div data-program="{name}">{chart}</div>'


def _notice(text: str) -> str:
    return f'<p class="notice">{escape(printable(text))}</p>'


def _palette() -> str:
    """A CSS variable behind each of the pictures' colours, for the dark theme to redefine."""
    colours = {n.lower().replace("_", "-"): v for n, v in vars(style).items() if str(v)[:1] == "#"}
    rules = [":root {" + "".join(f" --{name}: {value};" for name, value in colours.items()) + " }"]
    for paint in ("fill", "stroke"):
        rules += (f'[{paint}="{v}"] {{ {paint}: var(--{n}); }}' for n, v in colours.items())
    return "\n".join(rules) + "\n"
