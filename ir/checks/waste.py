"""The notes on needless transfers, exchanges and kernel calls: whatever the passes remove."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from graphdh.ir import ops
from graphdh.ir.analysis import sweep
from graphdh.ir.buffer import Buffer
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.finding import Finding
from graphdh.ir.checks.protocol import Candidate
from graphdh.ir.passes.changes import WORTHWHILE, Change, Subject, format_times, is_library_call
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.words import counted

WASTE = ("redundant-transfer", "redundant-exchange", "oversized-exchange", "dead-kernel")

REPEATED_WORK = ("redundant-transfers", "hoist-uploads", "redundant-exchanges", "hoist-exchanges")
"""The passes to ask about a program with an error, in which a result may go unread by mistake."""

_CODES = {
    "upload": "redundant-transfer",
    "download": "redundant-transfer",
    "exchange": "redundant-exchange",
    "kernel": "dead-kernel",
}


def waste(changes: Iterable[Change], events: Sequence[Event], fast: bool) -> Iterator[Candidate]:
    """A `fast` run trims its exchanges by itself, so their size is no waste of the script's."""
    remedies = cache(lambda: _smaller_exchanges(events))
    removals: dict[Subject, list[Change]] = {}
    for change in changes:
        if change.times_after < change.times_before:
            removals.setdefault(change.subject, []).append(change)
        elif not fast and change.bytes_saved >= WORTHWHILE * change.bytes_before > 0:
            by_hand = remedies().get((change.site, change.subject.array))
            yield Candidate(_oversized(change, by_hand))
    for subject, cuts in removals.items():
        saved = sum(change.bytes_saved for change in cuts)
        worthwhile = saved >= WORTHWHILE * cuts[0].bytes_before > 0
        if worthwhile and subject.kind in _CODES and not is_library_call(subject):
            yield Candidate(_needless(subject, cuts))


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
        ops=tuple(sorted({number for change in changes for number in change.ops})),
    )


def _oversized(change: Change, by_hand: str | None) -> Finding:
    unread = change.bytes_saved / change.bytes_before
    return Finding(
        "oversized-exchange",
        change.subject.array,
        change.site,
        f"{unread:.0%} of what {change.subject} copies is never read",
        count=change.times_before,
        help="run with --fast, which copies only what is read"
        + (f"; or {by_hand}" if by_hand else ""),
        wasted_bytes=change.bytes_saved,
        ops=change.ops,
    )


def _smaller_exchanges(events: Sequence[Event]) -> dict[tuple[ops.Site | None, str], str | None]:
    """For each line's exchange of an array, how the script itself could make it fit."""
    reads: dict[Buffer, Region] = {}
    streamed: set[Buffer] = set()
    for event in events:
        if isinstance(launch := event.op, ops.Launch):
            for argument, use in zip(launch.arguments, event.uses, strict=True):
                reads[use.buffer] = reads.get(use.buffer, EMPTY) | use.effect.may_read
                if _streams(sweep.points(launch, argument, write=False)):
                    streamed.add(use.buffer)
    remedies: dict[tuple[ops.Site | None, str], str | None] = {}
    for event in events:
        if isinstance(op := event.op, ops.Exchange) and not (op.site and op.site.via == "lbmpy"):
            (use,) = event.uses
            if use.buffer in streamed:
                remedy = "exchange these populations with lbmpy's LBMPeriodicityHandling"
                remedies[op.site, use.array] = remedy
            elif (op.site, use.array) not in remedies:
                remedies[op.site, use.array] = _fewer_layers(use, reads.get(use.buffer, EMPTY))
    return remedies


def _streams(reads: sweep.Points) -> bool:
    """Whether each component is read from a direction of its own, as populations are."""
    components, offsets = {c for c, _ in reads}, {offset for _, offset in reads}
    return len(reads) == len(components) == len(offsets) >= 5


def _fewer_layers(use: Use, read: Region) -> str | None:
    buffer, copied = use.buffer, use.effect.may_write
    components, *axes = buffer.inner.bounds()
    for layers in range(1, buffer.ghost_layers):
        kept = Region.box(components, *(range(a.start - layers, a.stop + layers) for a in axes))
        if read <= kept and (read & copied).size > (1 - WORTHWHILE) * (kept & copied).size:
            return f"give the arrays and their kernels {counted(layers, 'ghost layer')}"
    return None
