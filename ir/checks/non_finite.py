"""non-finite: the state that a loop carries turns NaN or infinite.

Ops hold no values, so the run itself finds the origin: see graphdh/recording/non_finite/.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from textwrap import shorten

from graphdh.ir import ops
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.finding import Finding
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor
from graphdh.ir.observations import FailedPart, Fault, NonFinite
from graphdh.ir.printer import format_site
from graphdh.ir.words import counted

_MOST_READS = 10
_LONGEST_PART = 140
_UNSTABLE = 1e15
"""A value so large in a field is taken to have grown there, rather than to be meant."""


@reports(errors=["non-finite"], notes=["unseen"])
def non_finite(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    if why := history.observed.unwatched:
        yield Candidate(Finding("unseen", None, None, f"NaN and infinity are not traced: {why}"))
    if (origin := history.observed.non_finite) is None:
        return
    calls = [
        (event, use)
        for event in events
        if isinstance(event.op, ops.Launch)
        and (event.op.site, event.op.kernel.name) == (origin.site, origin.kernel)
        and (use := event.use_of(origin.buffer))
        and use.effect.may_write
    ]
    earlier = [each for each in calls if each[0].index <= origin.earlier_calls]
    for event, use in (earlier or calls)[-1:]:
        yield Candidate(_finding(origin, event, use), (use.buffer, *(u.buffer for u in event.uses)))


def _finding(origin: NonFinite, event: Event, use: Use) -> Finding:
    offset = use.buffer.block.offset if use.buffer.block else ()  # to the serial array's index
    hidden = (-below for below, _ in use.buffer.added_layers)
    index = map(sum, zip_longest(origin.cell, offset, hidden, fillvalue=0))
    cell = f"{use.array}[{', '.join(map(str, index))}]"
    others = f", and so are {counted(origin.cells - 1, 'other value')}" * (origin.cells > 1)
    when = " in its first call" * (not origin.earlier_calls)  # else the next line says which
    finding = event.finding(
        "non-finite",
        use.array,
        f"{actor(event.op)} makes {origin.value} in {use.array!r}{when}, and a loop carries it",
        cause=_cause(origin),
        cells=f"first cell: {cell} is {origin.value}{others}{_reads(origin)}",
        help=_remedy(origin, origin.part),
    )
    return replace(finding, count=1, first_step=origin.earlier_calls, after=None)


def _cause(origin: NonFinite) -> str:
    stops = (
        f"{name!r}" + (f" ({format_site(site)})" if site else "")
        for name, site in dict.fromkeys(origin.path)
    )
    path = f"it goes on through {', then '.join(stops)}"
    if (part := origin.part) is None:
        return path
    text = shorten(part.text, _LONGEST_PART, placeholder=" ...")
    return f"{text} fails first, as {part.with_values}; {path}"


def _reads(origin: NonFinite) -> str:
    shown = [f"{name} = {value:.6g}" for name, value in origin.reads[:_MOST_READS]]
    more = f" and {len(origin.reads) - _MOST_READS} more" * (len(origin.reads) > _MOST_READS)
    return f"; it was computed from {', '.join(shown)}{more}" * bool(shown)


def _remedy(origin: NonFinite, part: FailedPart | None) -> str:
    if any(abs(value) > _UNSTABLE for _, value in origin.reads):
        return (
            "the values were huge already, so the scheme is probably unstable: check its signs and "
            "its stability limit, such as that on the time step"
        )
    if part is None:
        return "look for a division by zero, an overflow or a root of a negative number there"
    if part.underflow and part.fault is not Fault.OVERFLOW:
        return f"{part.underflow} in {part.type}: use a larger constant there, or a wider type"
    return {
        Fault.DIVISION_BY_ZERO: "keep the divisor away from zero, or select another value there",
        Fault.DOMAIN: "keep the argument within the function's domain, as with Max; if it should "
        "never leave it, the scheme may be unstable",
        Fault.OVERFLOW: f"the result is too large for {part.type}: rescale it, or limit its input",
    }[part.fault]
