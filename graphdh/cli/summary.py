"""Prints what graphdh says about a run when it ends."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from graphdh.cli.messages import say
from graphdh.ir.coverage import Coverage
from graphdh.ir.program import Program
from graphdh.ir.words import counted
from graphdh.options import Options
from graphdh.summary.replay import Replay
from graphdh.summary.text import summary

if TYPE_CHECKING:
    from graphdh.ir.checks.finding import Findings


def summarize(program: Program, replay: Replay | None, options: Options) -> None:
    # For an empty run a check, or --strict, goes on to give the reason itself.
    if program.body or not (options.check or options.strict):
        say(summary(program, replay, options))
    if options.verify and not program.body:
        say("--verify compared nothing")


def say_findings(findings: Findings, covered: Coverage) -> None:
    for finding in findings:
        print(f"\n{finding}", file=sys.stderr)
    print(end="\n" * bool(findings), file=sys.stderr)
    say(verdict(findings, covered))


def verdict(findings: Findings, covered: Coverage) -> str:
    """The last line of a check. It does not say "0 errors" of a run without a kernel call."""
    if covered.is_empty and not findings.errors:
        return f"no verdict, since 0 kernel calls were checked: {covered.why_empty}"
    if findings.over_budget and not findings.errors:
        return "no verdict, since the checks ran out of their budget"
    unseen = sum(finding.code == "unseen" for finding in findings)
    warnings = f"{counted(len(findings.warnings), 'warning')}, " * bool(findings.warnings)
    text = f"{counted(len(findings.errors), 'error')}, {warnings}"
    text += counted(len(findings.notes), "note")
    return f"{text}; {covered}" + f"; {counted(unseen, 'place')} could not be seen" * bool(unseen)
