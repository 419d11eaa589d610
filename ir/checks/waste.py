"""The notes on needless transfers, exchanges and kernel calls: whatever the passes remove."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from graphdh.ir.checks.finding import Finding
from graphdh.ir.checks.steps import Sighting
from graphdh.ir.passes.changes import WORTHWHILE, Change, Subject, format_times, is_library_call

WASTE = ("redundant-transfer", "redundant-exchange", "oversized-exchange", "dead-kernel")

REPEATED_WORK = ("redundant-transfers", "hoist-uploads", "redundant-exchanges", "hoist-exchanges")
"""The passes to ask about a program with an error, in which a result may go unread by mistake."""

_CODES = {
    "upload": "redundant-transfer",
    "download": "redundant-transfer",
    "exchange": "redundant-exchange",
    "kernel": "dead-kernel",
}


def waste(changes: Iterable[Change]) -> Iterator[Sighting]:
    removals: dict[Subject, list[Change]] = {}
    for change in changes:
        if change.times_after < change.times_before:
            removals.setdefault(change.subject, []).append(change)
        elif change.bytes_saved >= WORTHWHILE * change.bytes_before > 0:
            yield Sighting(_oversized(change))
    for subject, cuts in removals.items():
        saved = sum(change.bytes_saved for change in cuts)
        worthwhile = saved >= WORTHWHILE * cuts[0].bytes_before > 0
        if worthwhile and subject.kind in _CODES and not is_library_call(subject):
            yield Sighting(_needless(subject, cuts))


def _needless(subject: Subject, changes: list[Change]) -> Finding:
    made, needed = changes[0].times_before, changes[-1].times_after
    verdict = f"is needed {format_times(needed)}, not {made:,} times" if needed else "is not needed"
    return Finding(
        _CODES[subject.kind],
        subject.array,
        subject.site,
        f"{subject} {verdict}",
        count=made - needed,
        help=changes[-1].advice,
        wasted_bytes=sum(change.bytes_saved for change in changes),
    )


def _oversized(change: Change) -> Finding:
    unread = change.bytes_saved / change.bytes_before
    return Finding(
        "oversized-exchange",
        change.subject.array,
        change.site,
        f"{unread:.0%} of what {change.subject} copies is never read",
        count=change.times_before,
        help=change.advice,
        wasted_bytes=change.bytes_saved,
    )
