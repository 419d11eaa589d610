"""Which exporter serves which suffix."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from graphdh.exporters.figure import WHOLE_RUN, BadFigure, Figure
from graphdh.exporters.files import write_atomically
from graphdh.ir.errors import GraphdhError
from graphdh.ir.program import Program

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Exporter: TypeAlias = Callable[[Program], bytes | str]
"""Gives the whole file; text is written as UTF-8."""

ENTRY_POINT_GROUP = "graphdh.exporters"

# Named rather than imported, so that a command pays only for the formats it writes.
_BUILT_IN = {
    ".json": "graphdh.ir.trace_file:encode",
    ".txt": "graphdh.exporters.text:export",
    ".dot": "graphdh.exporters.picture:export_dot",
    ".svg": "graphdh.exporters.picture:export_svg",
    ".png": "graphdh.exporters.picture:export_png",
    ".pdf": "graphdh.exporters.picture:export_pdf",
    ".html": "graphdh.exporters.viewer:export",
    ".mmd": "graphdh.exporters.mermaid:export",
    ".graphml": "graphdh.exporters.graphml:export",
    ".csv": "graphdh.exporters.table:export",
    ".schedule.svg": "graphdh.exporters.gantt:export",
    ".perfetto.json": "graphdh.exporters.perfetto:export",
    ".cpp": "graphdh.exporters.cpp:export",
    ".cu": "graphdh.exporters.cuda:export",
}
_DRAWN_BY_GRAPHVIZ = (".svg", ".png", ".pdf", ".html")
_FIGURES = (".svg", ".png", ".pdf", ".dot", ".mmd", ".txt")
"""The formats whose exporters take a `Figure`."""


class UnknownSuffix(GraphdhError, ValueError):
    pass


def _entry_for(path: str | os.PathLike[str]) -> EntryPoint:
    """The one with the longest suffix that ends the file's name, in any case."""
    from importlib.metadata import EntryPoint, entry_points  # slow to import

    known = {name: EntryPoint(name, value, ENTRY_POINT_GROUP) for name, value in _BUILT_IN.items()}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        known.setdefault("." + entry.name.lstrip(".").lower(), entry)
    name = Path(path).name
    matches = [suffix for suffix in known if name.lower().endswith(suffix)]
    if not matches:
        raise UnknownSuffix(f"cannot tell the format of {name!r}: use one of {' '.join(known)}")
    return known[max(matches, key=len)]


def exporter_for(path: str | os.PathLike[str], figure: Figure = WHOLE_RUN) -> Exporter:
    """Only pictures and the listing go by the `figure`, and the viewer by its `ignore`."""
    entry, name = _entry_for(path), Path(path).name
    if entry.name in _DRAWN_BY_GRAPHVIZ:  # known now, rather than after a long run
        from graphdh.exporters.picture.render import require_graphviz  # slow to import

        require_graphviz()
    try:
        exporter: Callable[..., bytes | str] = entry.load()
    except (ImportError, AttributeError) as error:
        raise GraphdhError(f"cannot load {entry.value}, which writes {name!r}: {error}") from error
    chooses = entry.name in (*_FIGURES, ".html") and figure != WHOLE_RUN
    return partial(exporter, figure=figure) if chooses else exporter


def require_figure(paths: Iterable[str | os.PathLike[str]], figure: Figure) -> None:
    """Refuse a choice of what to show that none of these files would go by."""
    if figure != WHOLE_RUN and not any(_entry_for(path).name in _FIGURES for path in paths):
        raise BadFigure(
            "a view, and hiding ops or lines, need a picture or a listing to write: "
            f"use one of {' '.join(_FIGURES)}"
        )


def export(program: Program, path: str | os.PathLike[str], figure: Figure = WHOLE_RUN) -> None:
    """Write the file whole, or leave what was there."""
    require_figure([path], figure)
    write_atomically(path, exporter_for(path, figure)(program))
