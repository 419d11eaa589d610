"""unseen: what the checks left out because an analysis ran out of its budget."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphdh.ir.checks.finding import NOTHING_CHECKED, Finding
from graphdh.ir.checks.protocol import Candidate
from graphdh.ir.ops import Site
from graphdh.ir.passes.pipeline import Skipped

_CAUSE = "the analysis ran out of its budget at this line"
_HELP = (
    "set scattered cells with one assignment to the array, not with a call for each; "
    "or check a shorter run"
)


def unchecked(site: Site | None) -> Finding:
    return Finding("unseen", None, site, NOTHING_CHECKED, cause=_CAUSE, help=_HELP)


def unsought_waste(skipped: Sequence[Skipped]) -> Iterator[Candidate]:
    if skipped:
        passes = ", ".join(each.pass_name for each in skipped)
        message = f"needless calls may go unreported, because these passes were skipped: {passes}"
        yield Candidate(Finding("unseen", None, skipped[0].site, message, cause=_CAUSE, help=_HELP))
