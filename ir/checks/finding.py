"""Findings, and how they read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Literal, TypeAlias, get_args, overload

from graphdh.ir.ops import Site
from graphdh.ir.passes.changes import format_times
from graphdh.ir.printer import format_bytes, format_site
from graphdh.ir.words import ordinal

Severity: TypeAlias = Literal["error", "warning", "note"]
"""A certain mistake; an almost certain one; waste, or something that could not be seen."""
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

NOTHING_CHECKED = "no call was checked: following the arrays cell by cell takes too much work"


@dataclass(frozen=True)
class Finding:
    """One mistake or one piece of waste, at one line of the script."""

    code: str
    array: str | None
    site: Site | None
    message: str
    count: int = 1
    """How many executions of the line show it."""
    first_step: int | None = None
    """How often the line had made this call before it first showed."""
    cause: str | None = None
    cells: str | None = None
    help: str | None = None
    wasted_bytes: int = 0
    after: str | None = None
    """How far the run had got when it first showed, for a line that runs seldom."""
    severity: Severity = "note"
    ops: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """The ops that show it, as positions in the checked program. The first showed it first."""
    cause_ops: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """The ops that `cause` blames, such as the write that no exchange followed."""

    @property
    def file(self) -> str | None:
        return self.site.file if self.site else None

    @property
    def line(self) -> int | None:
        return self.site.line if self.site else None

    def as_dict(self) -> dict[str, str | int | None]:
        """The finding's entry in the report."""
        keys = ("code", "severity", "array", "file", "line", "count", "message")
        more = ("first_step", "cause", "cells", "help", "wasted_bytes")
        return {key: getattr(self, key) for key in keys + more}

    def __str__(self) -> str:
        when = format_times(self.count)
        if self.first_step is not None and (self.count > 1 or self.first_step):
            when += (
                f", {'first ' * (self.count > 1)}in its {ordinal(self.first_step + 1)} call here"
            )
        if self.after:
            when += f", after {self.after}"
        where = [format_site(self.site), self.site.text.strip()] if self.site else []
        lines = (
            "--> " + "   ".join(filter(None, [*where, f"({when})"])),
            self.cause,
            self.cells,
            self.wasted_bytes and f"wasted: {format_bytes(self.wasted_bytes)}",
            self.help and f"help: {self.help}",
        )
        head = f"{self.severity}[{self.code}]: {self.message}"
        return "\n  ".join([head, *(_printable(line) for line in lines if line)])


class Findings(Sequence[Finding]):
    """A read-only sequence: errors, warnings and then notes, each in the order given."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self._findings = tuple(sorted(findings, key=lambda each: SEVERITIES.index(each.severity)))

    @property
    def errors(self) -> Findings:
        return Findings(finding for finding in self if finding.severity == "error")

    @property
    def warnings(self) -> Findings:
        return Findings(finding for finding in self if finding.severity == "warning")

    @property
    def notes(self) -> Findings:
        return Findings(finding for finding in self if finding.severity == "note")

    def at_least(self, severity: Severity) -> Findings:
        """Those of this severity, and the graver ones."""
        grave = SEVERITIES[: SEVERITIES.index(severity) + 1]
        return Findings(finding for finding in self if finding.severity in grave)

    @property
    def over_budget(self) -> bool:
        """Whether the checks gave up, so that the lack of errors means nothing."""
        return any(finding.message == NOTHING_CHECKED for finding in self)

    @overload
    def __getitem__(self, index: int) -> Finding: ...
    @overload
    def __getitem__(self, index: slice) -> Findings: ...
    def __getitem__(self, index: int | slice) -> Finding | Findings:
        found = self._findings[index]
        return Findings(found) if isinstance(found, tuple) else found

    def __len__(self) -> int:
        return len(self._findings)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Findings | list | tuple):
            return NotImplemented
        return self._findings == tuple(other)

    def __hash__(self) -> int:
        return hash(self._findings)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self)) or "no findings"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        blocks = (
            f'<pre style="font-family: monospace; padding-left: 1em; '
            f'border-left: 4px solid {_COLOURS[finding.severity]}">'
            f"{escape(str(finding))}</pre>"
            for finding in self
        )
        return "".join(blocks) or "<p>no findings</p>"


_COLOURS = {"error": "#d1242f", "warning": "#bc4c00", "note": "#bf8700"}


def _printable(text: str) -> str:
    """A saved trace may come from anywhere, and must not drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
