"""Findings and the optimiser's changes, each tied to the recorded ops that it is about."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from graphdh.ir.checks.finding import Finding
from graphdh.ir.dataflow import Graph
from graphdh.ir.ops import Op, Site
from graphdh.ir.passes.changes import Change, format_times
from graphdh.ir.printer import format_bytes, format_site
from graphdh.ir.program import Program
from graphdh.ir.renaming import renamed
from graphdh.ir.totals import totals

_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_READERS = "kernel", "host call", "view"
_TRANSFERS = "upload", "download"

# One line may make many ops: lbmpy's `run` makes them all. A code not listed is about a kernel.
_KINDS = {
    "stale-host": _READERS,
    "uninitialized-read": _READERS,
    "lost-write": _TRANSFERS,
    "redundant-transfer": _TRANSFERS,
    "redundant-exchange": ("exchange",),
    "oversized-exchange": ("exchange",),
    "wrong-side-swap": ("swap",),
    "unused-array": ("allocate",),
    "unseen": ("opaque", "view", "kernel"),
    "allocation": ("allocate",),
    "access": ("view", "host call"),
}


class Remarks:
    def __init__(self, graph: Graph) -> None:
        self._at: defaultdict[tuple[str, int] | None, list[dict[str, Any]]] = defaultdict(list)
        self._suspects: dict[Hashable, defaultdict[str, list[int]]] = {}
        for node in graph.nodes.values():
            if node["kind"] != "data":
                self._at[_line(node["op"].site)].append(node)

    def finding(self, finding: Finding) -> dict[str, object]:
        wasted = finding.wasted_bytes and f"wasted: {format_bytes(finding.wasted_bytes)}"
        help_ = finding.help and f"help: {finding.help}"
        lines = f"seen {format_times(finding.count)}", finding.cause, finding.cells, wasted, help_
        kinds = _KINDS.get(finding.code, ("kernel",))
        return {
            "severity": finding.severity,
            **_words(finding.code, finding.message, lines, finding.site),
            "ops": self._ops(finding.site, kinds, finding.array, finding.message),
        }

    def change(self, change: Change) -> dict[str, object]:
        saved = change.bytes_saved > 0 and f"saves {format_bytes(change.bytes_saved)}"
        lines = saved, change.advice and f"help: {change.advice}"
        kinds = _KINDS.get(change.subject.kind, (change.subject.kind,))
        return {
            "severity": "change",
            **_words(change.pass_name, change.description, lines, change.site),
            "ops": self._ops(change.site, kinds, change.subject.array, change.description),
        }

    def _ops(
        self, site: Site | None, kinds: tuple[str, ...], array: str | None, message: str
    ) -> list[int]:
        """The ops of that line, narrowed by each clue that leaves any."""
        key = _line(site), kinds, array
        if key not in self._suspects:
            nodes = self._at[_line(site)]
            nodes = [node for node in nodes if node["kind"] in kinds] or nodes
            nodes = [node for node in nodes if array in _arrays(node["op"])] or nodes
            by_label = self._suspects[key] = defaultdict(list)
            for node in nodes:
                by_label[repr(node["label"])].append(node["index"])
        by_label = self._suspects[key]
        named = [label for label in _QUOTED.findall(message) if label in by_label]
        return sorted({index for label in named or by_label for index in by_label[label]})


def totals_compared(recorded: Program, optimised: Program) -> list[tuple[str, str, str]]:
    """A row for each total that is not nought in both."""
    before, after = totals(recorded), totals(optimised)
    rows = []
    for key in (key for key in before if before[key] or after[key]):
        worded = format_bytes if key.endswith("bytes") else "{:,}".format
        rows.append((key.replace("_", " "), worded(before[key]), worded(after[key])))
    return rows


def _words(
    code: str, message: str, lines: Iterable[object], site: Site | None
) -> dict[str, object]:
    said = [line for line in lines if line]
    return {"code": code, "message": message, "lines": said, "site": site and format_site(site)}


def _arrays(op: Op) -> list[str]:
    return [each.array for each in (*(effect.operand for effect in op.effects), *renamed(op))]


def _line(site: Site | None) -> tuple[str, int] | None:
    return (site.file, site.line) if site else None
