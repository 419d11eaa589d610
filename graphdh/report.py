"""The JSON report of a run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from graphdh.ir.coverage import reason_for
from graphdh.ir.ops import Site
from graphdh.ir.passes.pipeline import optimize
from graphdh.ir.program import Program, walk
from graphdh.ir.receiving import trim_receives
from graphdh.ir.totals import totals

if TYPE_CHECKING:
    from graphdh.ir.checks.finding import Finding


def report(program: Program, findings: Iterable[Finding]) -> dict[str, Any]:
    """Under MPI the totals are rank 0's, and "ranks" lists those of every rank."""
    everyone = [_totals(each) for each in (program, *program.ranks)]
    unseen = dict.fromkeys((op.unseen, op.site) for op, _ in walk(program.body) if op.unseen)
    unrecorded = [_entry(reason_for(each), each.site) for each in program.unrecorded]
    return {
        "findings": [finding.as_dict() for finding in findings],
        **everyone[0],
        "fallbacks": [
            _entry(each.reason, each.site) | {"calls": each.calls} for each in program.fallbacks
        ],
        "unseen": [_entry(reason, site) for reason, site in unseen] + unrecorded,
    } | ({"ranks": everyone} if program.ranks else {})


def _totals(program: Program) -> dict[str, object]:
    recorded, ran, result = totals(program), dict(program.executed), optimize(program)
    optimized, skipped = result.program, [_entry(each.reason, each.site) for each in result.skipped]
    if any(buffer.block for buffer in program.buffers):
        optimized = trim_receives(optimized)
    return {
        "recorded": recorded,
        "optimized": totals(optimized),
        "executed": {"peak_bytes": recorded["peak_bytes"], **ran} if ran else {},
    } | ({"skipped": skipped} if skipped else {})


def _entry(reason: str | None, site: Site | None) -> dict[str, object]:
    return {"reason": reason, "file": site and site.file, "line": site and site.line}
