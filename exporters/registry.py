"""Which exporter serves which suffix."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from graphdh.exporters.files import write_atomically
from graphdh.ir.errors import GraphdhError
from graphdh.ir.program import Program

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


class UnknownSuffix(GraphdhError, ValueError):
    pass


def exporter_for(path: str | os.PathLike[str]) -> Exporter:
    """The exporter with the longest suffix that ends the file's name, in any case."""
    from importlib.metadata import EntryPoint, entry_points  # slow to import

    known = {name: EntryPoint(name, value, ENTRY_POINT_GROUP) for name, value in _BUILT_IN.items()}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        known.setdefault("." + entry.name.lstrip(".").lower(), entry)
    name = Path(path).name
    matches = [suffix for suffix in known if name.lower().endswith(suffix)]
    if not matches:
        raise UnknownSuffix(f"cannot tell the format of {name!r}: use one of {' '.join(known)}")
    entry = known[max(matches, key=len)]
    if entry.name in _DRAWN_BY_GRAPHVIZ:  # known now, rather than after a long run
        from graphdh.exporters.picture.render import require_graphviz  # slow to import

        require_graphviz()
    try:
        exporter: Exporter = entry.load()
    except (ImportError, AttributeError) as error:
        raise GraphdhError(f"cannot load {entry.value}, which writes {name!r}: {error}") from error
    return exporter


def export(program: Program, path: str | os.PathLike[str]) -> None:
    """Write the file whole, or leave what was there."""
    write_atomically(path, exporter_for(path)(program))
