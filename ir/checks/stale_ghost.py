"""stale-ghost: a kernel reads ghost cells that are older than the cells they mirror.

A boundary kernel's stale read does no harm by itself: `force_on_boundary` runs all boundaries
without an exchange, and the next step runs them again. So the wall cells that it computes are only
marked, and the error is at the kernel that uses one of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphdh.ir import ops
from graphdh.ir.analysis import sweep
from graphdh.ir.analysis.halo import carried
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.reads import bad_reads, used_reads
from graphdh.ir.checks.wording import (
    actor,
    at,
    describe_cells,
    just_before,
    literal,
    runs_time_loop,
)
from graphdh.ir.checks.wrapping import wrap_again
from graphdh.ir.region import Region


class _StaleRead(NamedTuple):
    event: Event
    use: Use
    cells: Region


class _Walls(NamedTuple):
    """Cells that a boundary kernel has computed from a stale read."""

    cells: Region
    source: _StaleRead


@reports(errors=["stale-ghost"])
def stale_ghost(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    spoiled: dict[Buffer, list[_Walls]] = {}
    for event in events:
        if not isinstance(launch := event.op, ops.Launch):
            _carry(event, spoiled)
            continue
        reads = [
            (read.use, read.cells, read)
            for read in map(_StaleRead._make, bad_reads([event], lambda s: s.stale - s.behind))
        ]
        for index, use in enumerate(event.uses):
            for walls in spoiled.get(use.buffer, ()):
                if cells := used_reads(event, index, walls.cells):
                    reads.append((use, cells, walls.source))
        _carry(event, spoiled)
        if reads and sweep.is_boundary(launch):
            for use, cells, source in reads:
                for buffer, written in sweep.computed_from(launch, use.buffer, cells):
                    spoiled.setdefault(buffer, []).append(_Walls(written, source))
            continue
        reported: set[Buffer] = set()
        for use, _, source in reads:
            if use.buffer not in reported:
                reported.add(use.buffer)
                direct = source.event is event
                yield _direct(source, history) if direct else _indirect(event, use, source, history)


def _carry(event: Event, spoiled: dict[Buffer, list[_Walls]]) -> None:
    """Move the marks over one op."""
    op = event.op
    if isinstance(op, ops.Transfer):
        source, target = event.uses
        spoiled[target.buffer] = list(spoiled.get(source.buffer, ()))
        return
    for use in event.uses:
        if marked := spoiled.get(use.buffer):
            written = use.effect.may_write
            if isinstance(op, ops.View) and op.changed is not None:
                written = op.changed
            left = (
                (carried(op.copies, cells) if isinstance(op, ops.Exchange) else cells - written, by)
                for cells, by in marked
            )
            spoiled[use.buffer] = [_Walls(cells, by) for cells, by in left if cells]


def _direct(read: _StaleRead, history: History) -> Candidate:
    event, use, cells = read
    name = repr(use.array)
    message = f"reads ghost cells of {name} that are out of date"
    if inward := bool(cells & use.buffer.inner):
        message = f"reads cells of {name} whose new values went to the ghost layers"
    cause, fix, general_fix = _explained(read, history)
    finding = event.finding(
        "stale-ghost",
        use.array,
        f"{actor(event.op)} {message}",
        cause=cause,
        caused_by=use.state.stale_by,
        cells=f"stale cells read: {describe_cells(cells, use.buffer)}",
        help=fix,
    )
    # In-place streaming needs copies both ways, and an exchange would undo those inward.
    return Candidate(finding, (use.buffer,), general_help=general_fix or fix, decisive=inward)


def _indirect(event: Event, use: Use, source: _StaleRead, history: History) -> Candidate:
    boundary = source.event.op
    finding = event.finding(
        "stale-ghost",
        use.array,
        f"{actor(event.op)} reads wall cells of {use.array!r} that come from stale ghost cells",
        cause=f"{actor(boundary)} computed them {at(boundary)}, before {source.use.array!r} was "
        "exchanged",
        caused_by=boundary,
        cells=f"stale cells read there: {describe_cells(source.cells, source.use.buffer)}",
        help=_exchange_before(source, history),
    )
    return Candidate(finding, (use.buffer,), general_help=finding.help, decisive=True)


def _explained(read: _StaleRead, history: History) -> tuple[str, str, str | None]:
    """The cause, the least change that cures it, and one that cures other causes at that line."""
    event, use, cells = read
    buffer, name = use.buffer, repr(use.array)
    writer = history.event_of(use.state.stale_by, event)
    if cells & buffer.inner:
        writer = history.last_scatter(buffer, event) or writer
    last = "last " * (writer is history.last_write(buffer, event))
    where = history.written(writer.op if writer else None, buffer.side, use, event)
    cause = f"{name} was {last}written {where}"
    swap = history.last_swap(use, event, writer)
    written = writer and writer.use_of(buffer)

    own = history.last_exchange(buffer, event, writer)
    if buffer.patch:
        since = f"the periodic copies {at(own.op)} leave these cells out" if own else None
        since = since or "its periodic copies have not been made since"
        return f"{cause} and {since}", wrap_again(event, use, cells, history), None
    if own and written:
        exchanged = own.uses[0]
        if written.effect.must_write & exchanged.effect.must_write - buffer.inner:
            cause += f" and the exchange {at(own.op)} then overwrote its new ghost cells"
            if cells & buffer.inner or use.effect.must_read & exchanged.state.stale:
                return cause, _copy_inward(f"in place of the exchange {at(own.op)}"), None
            return cause, f"drop the exchange of {exchanged.array!r} {at(own.op)}", None

    side = buffer.side
    there = f" on the {side}" if buffer.handling in history.on_device else ""
    if cells & buffer.inner:
        cause += " and its ghost cells have not been copied inward since"
        return cause, _copy_inward(just_before(event.op)), None
    fix = _exchange_before(read, history)
    if own:
        return f"{cause} and the exchange {at(own.op)} leaves these cells out", fix, None
    cause += f" and has not been exchanged{there} since"
    if other := history.last_exchange_by_name(use, event, writer):
        if other.uses[0].buffer.side is not side:
            cause += f"; the exchange {at(other.op)} acts on the {side.other}"
        elif swap and other.position < swap.position:
            cause += f"; the exchange {at(other.op)} refreshed the buffer that the swap put away"
            if not (history.last_launch(swap, other) or runs_time_loop(other.op)):
                return cause, "move that exchange after the swap", fix
    return cause, fix, None


def _copy_inward(where: str) -> str:
    return (
        f"{where}, copy the new ghost cells to the inner cells that they mirror; for populations, "
        "call lbmpy's LBMPeriodicityHandling there"
    )


def _exchange_before(read: _StaleRead, history: History) -> str:
    op, use = read.event.op, read.use
    if use.buffer.patch:
        return wrap_again(*read, history)
    target = f", target=ps.Target.{'CPU' if use.buffer.side is Side.HOST else 'GPU'}"
    target *= use.buffer.handling in history.on_device
    handling = history.handling(op, use.buffer)
    bind = history.replacement(use, read.event)
    array = bind.name.array if bind else use.array
    function = f"{handling}.synchronization_function([{literal(array)}]{target})"
    if bind:  # from there on, an exchange by that name refreshes the new array
        return f"call {function}() {just_before(bind)}"
    if runs_time_loop(op):
        return (
            f"add {function} to the time loop, just before the call of {actor(op)} "
            f"that reads {use.array!r}"
        )
    writer = use.state.stale_by
    if isinstance(writer, ops.Launch) and writer.site == op.site and actor(writer) != actor(op):
        return f"call {function}() just before each call of {actor(op)} {at(op)}"
    return f"call {function}() {just_before(op)}"
