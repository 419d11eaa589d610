"""One HTML file for exploring a program, which needs no network and no other file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from html import escape
from importlib.resources import files
from typing import Any

from graphdh.exporters import gantt
from graphdh.exporters.picture import style
from graphdh.exporters.picture.captions import printable
from graphdh.exporters.picture.render import rendered
from graphdh.exporters.picture.sketch import Sketch, sketch_of
from graphdh.exporters.viewer.catalogue import Catalogue
from graphdh.exporters.viewer.remarks import Remarks, totals_compared
from graphdh.ir.checks.run import check
from graphdh.ir.errors import GraphdhError
from graphdh.ir.passes.pipeline import optimize
from graphdh.ir.program import Program

_SCRIPTS = ("dom.js", "camera.js", "folding.js", "pane.js", "figures.js", "panel.js", "app.js")


def export(program: Program) -> str:
    """The page. Where checking, optimising or scheduling is refused, it says why in that place."""
    catalogue, recorded = Catalogue(), sketch_of(program)
    remarks = Remarks(recorded.graph)
    data: dict[str, Any] = {"recorded": catalogue.view(recorded), "refused": {}}
    parts = {"recorded": _inline_svg(recorded), "optimised": "", "schedule": ""}

    def add_findings() -> None:
        data["findings"] = list(map(remarks.finding, check(program)))

    def add_optimised() -> None:
        result = optimize(program)
        if result.changes:
            optimised = sketch_of(result.program)
            parts["optimised"] = _inline_svg(optimised)
            data["optimised"] = catalogue.view(optimised)
            data["totals"] = totals_compared(program, result.program)
        data["changes"] = list(map(remarks.change, result.changes))

    def add_schedule() -> None:
        parts["schedule"] = gantt.export(program)

    steps: dict[str, Callable[[], None]] = {
        "findings": add_findings,
        "optimised": add_optimised,
        "schedule": add_schedule,
    }
    for name, step in steps.items():
        try:
            step()
        except GraphdhError as error:
            data["refused"][name] = str(error)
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


def _inline_svg(sketch: Sketch) -> str:
    """Without the prologue, and with ids that may recur in the page's other picture."""
    svg = rendered(sketch, "svg").decode()
    return re.sub(r"(<\w+) id=", r"\1 data-id=", svg[svg.index("<svg") :])


def _palette() -> str:
    """A CSS variable behind each of the pictures' colours, for the dark theme to redefine."""
    colours = {n.lower().replace("_", "-"): v for n, v in vars(style).items() if str(v)[:1] == "#"}
    rules = [":root {" + "".join(f" --{name}: {value};" for name, value in colours.items()) + " }"]
    for paint in ("fill", "stroke"):
        rules += (f'[{paint}="{v}"] {{ {paint}: var(--{n}); }}' for n, v in colours.items())
    return "\n".join(rules) + "\n"
