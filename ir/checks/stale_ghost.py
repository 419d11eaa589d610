"""stale-ghost: a kernel uses ghost cells that are older than the cells they mirror.

A wall kernel's stale read does no harm by itself: `force_on_boundary` runs all boundaries without
an exchange, and the next step runs them again. So the error is at the kernel that computes the
domain from such a value, however many kernels have passed it on.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from graphdh.ir import ops
from graphdh.ir.analysis import sweep
from graphdh.ir.analysis.halo import halo_of, images, originals
from graphdh.ir.analysis.populations import picks_populations
from graphdh.ir.analysis.taint import Flaw
from graphdh.ir.analysis.updates import choices
from graphdh.ir.buffer import Origin, Side
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.reads import FlawedRead, Read, flawed_reads
from graphdh.ir.checks.unseen import MAY_READ_STALE
from graphdh.ir.checks.wording import (
    actor,
    at,
    describe_cells,
    just_before,
    literal,
    runs_time_loop,
)
from graphdh.ir.checks.wrapping import is_wrapped_by_hand, wrap_again
from graphdh.ir.dependences.liveness import is_dead
from graphdh.ir.region import EMPTY, Region


@reports(errors=["stale-ghost"], notes=["unseen"])
def stale_ghost(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    for event in events:
        if not isinstance(launch := event.op, ops.Launch):
            continue
        reads = {e.used.use.buffer: e for e in flawed_reads(event, Flaw.STALE_GHOST, history)}
        for read in reads.values():
            _, use, cells = read.used
            if not read.chain:
                yield _direct(read.used, use.state.stale_by, history)
            elif cells <= halo_of(use.buffer.mirrors).ghosts and not _is_wall(read, history):
                # They are as stale as any other ghost cell, and an exchange of them cures it.
                yield _direct(read.used, read.chain[-1], history)
            else:
                yield _indirect(read, history)
        if not (reads or event.sets_walls):
            yield from _under_selects(event, launch, history)


def _is_wall(read: FlawedRead, history: History) -> bool:
    writer = history.event_of(read.chain[-1], read.used.event)
    return bool(writer and writer.sets_walls)


def _under_selects(event: Event, launch: ops.Launch, history: History) -> Iterator[Candidate]:
    """Which branch of a select counts depends on the values. But if both read stale cells, as an
    upwind scheme's do, the kernel was written for ghost cells that are current."""
    if all(each.certain for each in launch.kernel.stencil):
        return
    if is_dead(launch, tuple(use.lasting for use in event.uses)):
        return
    for index, (argument, use) in enumerate(zip(launch.arguments, event.uses, strict=True)):
        stale = Flaw.STALE_GHOST.cells(use.state, ()) & use.effect.may_read - use.effect.must_read
        visits = sweep.domain_visits(launch, argument) if stale and launch.space else EMPTY
        branches = [
            [stale & sweep.reached(reads[index], visits) for reads in choice]
            for choice in (choices(launch) if visits else ())
        ]
        if cells := Region.union(a | b for a, b in branches if a and b):
            yield _direct(Read(event, use, cells), use.state.stale_by, history)
        elif cells := Region.union(a | b for a, b in branches):
            cause, fix, _ = _explained(Read(event, use, cells), use.state.stale_by, history)
            finding = event.finding(
                "unseen",
                use.array,
                f"{actor(launch)} has stale ghost cells of {use.array!r} in one branch of a "
                f"select, {MAY_READ_STALE}",
                cause=cause,
                cells=f"stale cells: {describe_cells(cells, use.buffer)}",
                help=f"if it does, {fix}",
            )
            yield Candidate(finding, (use.buffer,), suspicious=True)


def _direct(read: Read, by: ops.Op | None, history: History) -> Candidate:
    event, use, cells = read
    name = repr(use.array)
    message = f"reads ghost cells of {name} that are out of date"
    if inward := bool(cells & use.buffer.inner):
        message = f"reads cells of {name} whose new values went to the ghost layers"
    cause, fix, general_fix = _explained(read, by, history)
    finding = event.finding(
        "stale-ghost",
        use.array,
        f"{actor(event.op)} {message}",
        cause=cause,
        caused_by=by,
        cells=f"stale cells read: {describe_cells(cells, use.buffer)}",
        help=fix,
    )
    # In-place streaming needs copies both ways, and an exchange would undo those inward.
    general_fix, role = general_fix or fix, role_of(event, use, history)
    return Candidate(finding, (use.buffer,), general_help=general_fix, decisive=inward, role=role)


def _indirect(read: FlawedRead, history: History) -> Candidate:
    (event, use, _), (_, source, cells) = read.used, read.first
    finding = event.finding(
        "stale-ghost",
        use.array,
        f"{actor(event.op)} reads wall cells of {use.array!r} that come from stale ghost cells",
        cause=f"{read.path()}, before {source.array!r} was exchanged",
        caused_by=read.chain[0],
        cells=f"stale cells read there: {describe_cells(cells, source.buffer)}",
        help=exchange_before(read.first, history),
    )
    role = role_of(event, use, history)
    return Candidate(finding, (use.buffer,), general_help=finding.help, decisive=True, role=role)


def role_of(event: Event, use: Use, history: History) -> Hashable:
    """A handling's arrays each need an exchange by their own name, and so a finding."""
    return history.role(event, use) if use.buffer.origin is Origin.FOREIGN else None


def _explained(read: Read, by: ops.Op | None, history: History) -> tuple[str, str, str | None]:
    """The cause, the least change that cures it, and one that cures other causes at that line."""
    event, use, cells = read
    buffer, name = use.buffer, repr(use.array)
    writer = _outdating_write(read, by, history)
    sweeping = history.event_of(use.walls.behind_by, event)
    last = "last " * (writer in (history.last_write(buffer, event), sweeping))
    where = history.written(writer.op if writer else None, buffer.side, use, event)
    cause = f"{name} was {last}written {where}"
    swap = history.last_swap(use, event, writer)
    written = writer and writer.use_of(buffer)

    own = history.last_exchange(buffer, event, writer)
    if own and (advice := _for_this_parity(use, cells, own)):
        return f"{cause} and the exchange {at(own.op)} copies other populations", advice, None
    if is_wrapped_by_hand(buffer, history):
        since = f"the periodic copies {at(own.op)} leave these cells out" if own else None
        since = since or "its periodic copies have not been made since"
        return f"{cause} and {since}", wrap_again(event, use, cells, history), None
    if own and writer and written:
        exchanged = own.uses[0]
        if written.effect.must_write & exchanged.effect.must_write - buffer.inner:
            cause += f" and the exchange {at(own.op)} then overwrote its new ghost cells"
            if cells & buffer.inner or use.effect.must_read & exchanged.state.stale:
                return cause, _copy_inward(f"in place of the exchange {at(own.op)}"), None
            exchange = f"the exchange of {exchanged.array!r} {at(own.op)}"
            if history.calls(own.op) > history.calls(writer.op):  # Other writes may need it.
                return cause, f"skip {exchange} only where it follows that write", None
            return cause, f"drop {exchange}", None

    side = buffer.side
    there = f" on the {side}" if buffer.handling in history.on_device else ""
    if cells & buffer.inner:
        cause += " and its ghost cells have not been copied inward since"
        return cause, _copy_inward(just_before(event.op)), None
    fix = exchange_before(read, history)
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


def _outdating_write(read: Read, by: ops.Op | None, history: History) -> Event | None:
    """A wall's kernel outdates the images of the few cells that it writes. But if more are stale
    than those, the cause is the update of the domain before it."""
    event, use, cells = read
    writer, halo = history.event_of(by, event), halo_of(use.buffer.mirrors)
    own = writer and writer.use_of(use.buffer)
    written = own.effect.must_write if own else EMPTY
    written |= originals(halo, written)
    if isinstance(by, ops.Launch) and not cells <= written | images(halo, written):
        return history.event_of(use.walls.behind_by, event) or writer
    return writer


def _for_this_parity(use: Use, cells: Region, exchange: Event) -> str | None:
    """The advice if the exchange picks single populations, and has picked others."""
    effect = exchange.uses[0].effect
    # If it leaves out whole sides, it is an exchange along another axis that is missing.
    near = (effect.must_read | effect.must_write).projected()
    stale = cells.projected()
    if not picks_populations(effect.must_write) or 2 * (stale & near).size <= stale.size:
        return None
    if use.buffer.patch:
        return f"call Advance before the periodic copies {at(exchange.op)}, and not after them"
    return (
        f"give the exchange {at(exchange.op)} the kernel's streaming_pattern, and the parity of "
        "the update that ran last"
    )


def _copy_inward(where: str) -> str:
    return (
        f"{where}, copy the new ghost cells to the inner cells that they mirror; for populations, "
        "call lbmpy's LBMPeriodicityHandling there"
    )


def exchange_before(read: Read, history: History) -> str:
    """The advice to refresh the ghost cells in time for this read."""
    op, use = read.event.op, read.use
    if is_wrapped_by_hand(use.buffer, history):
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
