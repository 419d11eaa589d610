"""Findings, the optimiser's changes and the ranking by time, each with its recorded ops."""

from __future__ import annotations

from collections.abc import Iterable

from graphdh.exporters.viewer.catalogue import Catalogue, Entry
from graphdh.exporters.viewer.listing import Listing
from graphdh.ir.checks.finding import Finding
from graphdh.ir.passes.changes import Change, format_times
from graphdh.ir.printer import format_bytes
from graphdh.ir.program import Program
from graphdh.ir.ranking import Row
from graphdh.ir.totals import totals


class Remarks:
    def __init__(self, catalogue: Catalogue, recorded: Listing) -> None:
        self._catalogue, self._recorded = catalogue, recorded

    def finding(self, finding: Finding) -> Entry:
        wasted = finding.wasted_bytes and f"wasted: {format_bytes(finding.wasted_bytes)}"
        seen = f"seen {format_times(finding.count)}"
        help_ = finding.help and f"help: {finding.help}"
        return {
            "severity": finding.severity,
            "code": finding.code,
            "message": finding.message,
            "lines": _said(finding.cause, help_, finding.cells, wasted, seen),
            "site": self._catalogue.site(finding.site),
            "ops": self._recorded.of(finding.ops),
            "causes": self._recorded.of(finding.cause_ops),
        }

    def change(self, change: Change) -> Entry:
        saved = change.bytes_saved > 0 and f"saves {format_bytes(change.bytes_saved)}"
        return {
            "severity": "change",
            "code": change.pass_name,
            "message": change.description,
            "lines": _said(saved, change.advice and f"help: {change.advice}"),
            "site": self._catalogue.site(change.site),
            "ops": self._recorded.of(change.ops),
        }

    def rank(self, row: Row) -> Entry:
        """Its slowest op comes first."""
        entries = self._recorded.entries
        ops = sorted(self._recorded.of(row.positions), key=lambda op: -entries[op]["seconds"])
        figures = {"seconds": row.seconds, "moved": row.moved_bytes, "cells": row.cells}
        return {"calls": row.calls, **figures, "ops": ops}


def totals_compared(recorded: Program, optimised: Program) -> list[tuple[str, str, str]]:
    """A row for each total that is not nought in both."""
    before, after = totals(recorded), totals(optimised)
    rows = []
    for key in (key for key in before if before[key] or after[key]):
        worded = format_bytes if key.endswith("bytes") else "{:,}".format
        rows.append((key.replace("_", " "), worded(before[key]), worded(after[key])))
    return rows


def _said(*lines: object) -> Iterable[object]:
    return [line for line in lines if line]
