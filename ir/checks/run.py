"""Runs the checks, and turns what they sight into findings."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from graphdh.ir.checks.aliased_arguments import aliased_arguments
from graphdh.ir.checks.finding import ERRORS, NOTES, Finding, Findings
from graphdh.ir.checks.ghost_too_thin import ghost_too_thin
from graphdh.ir.checks.lost_write import lost_write
from graphdh.ir.checks.out_of_bounds import out_of_bounds
from graphdh.ir.checks.stale_binding import stale_binding
from graphdh.ir.checks.stale_ghost import stale_ghost
from graphdh.ir.checks.stale_side import stale_side
from graphdh.ir.checks.steps import Sighting, steps_of
from graphdh.ir.checks.uninitialized_read import uninitialized_read
from graphdh.ir.checks.unseen import unseen
from graphdh.ir.checks.unused_array import unused_array
from graphdh.ir.checks.waste import WASTE, waste
from graphdh.ir.checks.wrong_side_swap import wrong_side_swap
from graphdh.ir.errors import GraphdhError
from graphdh.ir.program import Program
from graphdh.ir.resolve import resolve

_CHECKS = (
    out_of_bounds,
    ghost_too_thin,
    aliased_arguments,
    wrong_side_swap,
    stale_binding,
    stale_side,
    lost_write,
    stale_ghost,
    uninitialized_read,
    unused_array,
    unseen,
)
_COMMENT = re.compile(r"#\s*graphdh:\s*ignore(?![\w-])\s*(?:\[(?P<entries>[^\]]*)\]?)?")


class UnknownCode(GraphdhError, ValueError):
    """An entry of `ignore` names no kind of finding."""


def check(program: Program, ignore: Collection[str] = ()) -> Findings:
    """Every mistake and all waste in the program, each once, with how often it happens.

    An entry of `ignore` is "code" or "code:array". A comment `# graphdh: ignore`, or
    `# graphdh: ignore[entry, ...]`, does the same for its own line.
    """
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    validate_ignore(ignore)
    program = resolve(program)
    steps = steps_of(program)
    findings = _merged(_roots([sighting for each in _CHECKS for sighting in each(steps)]))
    findings = [finding for finding in findings if not _is_silenced(finding, ignore)]

    if set(WASTE) <= set(ignore):
        return _in_order(findings)
    # On an array with a mistake, the call that looks needless is often the misplaced one.
    faulty = {finding.array for finding in findings if finding.severity == "error"}
    notes = (note for note in _merged(waste(program, bool(faulty))) if note.array not in faulty)
    findings += (note for note in notes if not _is_silenced(note, ignore))
    return _in_order(findings)


def _in_order(findings: list[Finding]) -> Findings:
    return Findings(sorted(findings, key=lambda f: (f.file or "", f.line or 0, f.array or "")))


def validate_ignore(ignore: Iterable[str]) -> None:
    """Raise `UnknownCode` unless each entry starts with a code."""
    for entry in ignore:
        if str(entry).partition(":")[0] not in ERRORS + NOTES:
            raise UnknownCode(f"cannot ignore {entry!r}: the codes are {', '.join(ERRORS + NOTES)}")


def _roots(sightings: list[Sighting]) -> list[Sighting]:
    """Without those that merely follow from another mistake."""
    explained = {
        (c, buffer) for each in sightings for c in each.explains for buffer in each.buffers
    }
    return [
        each
        for each in sightings
        if not any((each.finding.code, buffer) in explained for buffer in each.buffers)
    ]


def _merged(sightings: Iterable[Sighting]) -> list[Finding]:
    merged: dict[object, Finding] = {}
    for sighting in sightings:
        new = sighting.finding
        # Without a line, only the words tell two findings apart; and a line may hide two things.
        words = new.message if new.site is None or new.code == "unseen" else None
        key = new.code, new.array, new.file, new.line, words
        if old := merged.get(key):
            wasted = old.wasted_bytes + new.wasted_bytes
            new = replace(old, count=old.count + new.count, wasted_bytes=wasted)
        merged[key] = new
    return list(merged.values())


def _is_silenced(finding: Finding, ignore: list[str]) -> bool:
    comment = finding.site and _COMMENT.search(finding.site.text)
    if comment and comment["entries"] is None:
        return True
    entries = (
        ignore + [each.strip() for each in comment["entries"].split(",")] if comment else ignore
    )
    return finding.code in entries or f"{finding.code}:{finding.array}" in entries
