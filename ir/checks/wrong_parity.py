"""wrong-parity: an in-place streaming update runs twice in a row for one parity.

Such an update overwrites the slots that it has read, and the populations move only because the next
one takes other slots for the same cell. So the same kernel must not run again on a buffer until one
with other slots has.

The even step of the AA pattern keeps to the visited cell, just as a plain collision does. It counts
as streaming where the rest of the program shows the pattern: the odd step, or boundaries and
exchanges that set single populations which no kernel ever fetches from a neighbour.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphdh.ir import ops
from graphdh.ir.analysis.populations import in_place_slots, picks_populations
from graphdh.ir.analysis.sweep import Points
from graphdh.ir.analysis.updates import updates
from graphdh.ir.buffer import Buffer
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor, at

_CONSEQUENCES = "stale-ghost", "stale-boundary", "open-boundary", "uninitialized-read"


class _Parity(NamedTuple):
    """The slots in which a buffer was last updated, and the calls made since it had others."""

    slots: Points
    launches: dict[object, ops.Launch]


@reports(errors=["wrong-parity"])
def wrong_parity(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    alternating = _streamed_in_place(events)
    parities: dict[Buffer, _Parity] = {}
    for event in events:
        op = event.op
        if isinstance(op, ops.Transfer):
            source, target = (use.buffer for use in event.uses)
            parities.pop(target, None)
            if known := parities.get(source):
                parities[target] = known._replace(launches=dict(known.launches))
            continue
        for index, use in enumerate(event.uses):
            if use.buffer not in alternating:
                continue
            if isinstance(op, ops.Launch) and (slots := _streamed_slots(event, index)):
                known = parities.get(use.buffer)
                if known is None or known.slots != slots:
                    known = parities[use.buffer] = _Parity(slots, {})
                earlier = known.launches.get(key := (op.kernel, op.space))
                if earlier and use.effect.must_write & use.lasting:
                    yield _candidate(event, use, earlier)
                known.launches[key] = op
            elif _starts_anew(op, use):
                parities.pop(use.buffer, None)


def _streamed_slots(event: Event, index: int) -> Points:
    """Those of an in-place update that sweeps the domain and computes populations from others."""
    launch, use = event.op, event.uses[index]
    if not isinstance(launch, ops.Launch) or launch.space is None or event.sets_walls:
        return ()
    slots = in_place_slots(launch, launch.arguments[index])
    if not slots or 2 * use.effect.must_write.size < use.buffer.inner.size:
        return ()
    mixes = (
        e.writes[index] and set(e.reads[index]) - set(e.writes[index]) for e in updates(launch)
    )
    collides = (len(each.writes[index]) > 1 for each in updates(launch) if each.reads[index])
    return slots if any(mixes) or any(collides) else ()


def _streamed_in_place(events: Sequence[Event]) -> set[Buffer]:
    streamed, by_population, fetched = set[Buffer](), set[Buffer](), set[Buffer]()
    for event in events:
        op = event.op
        for index, use in enumerate(event.uses):
            written = use.effect.must_write
            if event.sets_walls or isinstance(op, ops.Exchange):
                if picks_populations(written):
                    by_population.add(use.buffer)
            elif isinstance(op, ops.Launch):
                field = op.arguments[index].field
                moves = (
                    a.offset != (0,) * len(use.buffer.shape)
                    for a in op.kernel.stencil
                    if a.field == field
                )
                if op.unseen or any(moves):
                    (streamed if _streamed_slots(event, index) else fetched).add(use.buffer)
    return streamed | (by_population - fetched)


def _starts_anew(op: ops.Op, use: Use) -> bool:
    """Whether something else rewrites the populations, as after a warm-up."""
    written = use.effect.may_write
    if isinstance(op, ops.View) and op.changed is not None:
        written = use.buffer.cells if op.overwrites(use.buffer.inner) else op.changed
    return 2 * written.size > use.buffer.inner.size and not isinstance(op, ops.Exchange)


def _candidate(event: Event, use: Use, earlier: ops.Launch) -> Candidate:
    fix = "alternate between the kernels for the even and the odd time step"
    if use.buffer.patch:
        fix = f"advance the lattice once after each update: call Advance({use.array})(data)"
    finding = event.finding(
        "wrong-parity",
        use.array,
        f"{actor(event.op)} updates {use.array!r} in place twice in a row for the same parity",
        cause=f"no update for the other parity has run since its last call {at(earlier)}, so the "
        "populations have not moved",
        caused_by=earlier,
        help=fix,
    )
    return Candidate(finding, (use.buffer,), explains=_CONSEQUENCES)
