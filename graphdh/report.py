"""The JSON report of a run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from graphdh.ir.ops import Site
from graphdh.ir.passes.pipeline import optimize
from graphdh.ir.program import Program, walk
from graphdh.ir.totals import totals

if TYPE_CHECKING:
    from graphdh.ir.checks.finding import Finding


def report(program: Program, findings: Iterable[Finding]) -> dict[str, Any]:
    recorded = totals(program)
    ran = dict(program.executed)
    unseen = dict.fromkeys((op.unseen, op.site) for op, _ in walk(program.body) if op.unseen)
    return {
        "findings": [finding.as_dict() for finding in findings],
        "recorded": recorded,
        "optimized": totals(optimize(program).program),
        "executed": {"peak_bytes": recorded["peak_bytes"], **ran} if ran else {},
        "fallbacks": [_entry(each.reason, each.site) for each in program.fallbacks],
        "unseen": [_entry(reason, site) for reason, site in unseen],
    }


def _entry(reason: str | None, site: Site | None) -> dict[str, Any]:
    return {"reason": reason, "file": site and site.file, "line": site and site.line}
