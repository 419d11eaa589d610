"""stale-binding: a kernel's arguments were looked up before their names got other arrays.

After a swap, the kernel overwrites its own result. After the script has replaced an array, the
kernel reads the old one, which no exchange, fill or transfer reaches any more.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.reads import bad_reads
from graphdh.ir.checks.wording import actor, at, just_before, literal, runs_time_loop

_CONSEQUENCES = "stale-ghost", "uninitialized-read", "missing-swap"


class _Call(NamedTuple):
    """The kernel call that last wrote a buffer."""

    launch: ops.Launch
    arrays: tuple[str, ...]
    """The names that its arguments bore."""
    versions: tuple[int, ...]
    reported_as: str | None = None


@reports(errors=["stale-binding"])
def stale_binding(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    yield from _after_swaps(events)
    yield from _after_replacements(events, history)


def _after_replacements(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    """A script may keep the old array on purpose, so it takes a read of bad cells to be an error,
    and a kernel that is given the new array as well is taken to mean both."""
    on_old = (each for each in events if any(history.replacement(use, each) for use in each.uses))
    for event, use, _ in bad_reads(on_old, lambda state: state.stale | state.unwritten):
        op, bind = event.op, history.replacement(use, event)
        if not (bind and bind.buffer) or (event.use_of(bind.buffer) and not runs_time_loop(op)):
            continue
        array = bind.name.array
        table = "cpu_arrays" if bind.name.side is Side.HOST else "gpu_arrays"
        entry = f"{history.handling(bind, use.buffer)}.{table}[{literal(array)}]"
        holder, anew = (
            ("the time loop holds the arrays that it was built with", "build the time loop anew")
            if runs_time_loop(op)
            else ("its arguments were looked up earlier", "look the arguments up again")
        )
        finding = event.finding(
            "stale-binding",
            array,
            f"{actor(op)} still reads the old array of {array!r}, which the script has replaced",
            cause=f"{array!r} was replaced in {table} {at(bind)}, but {holder}; "
            "exchanges, fills and transfers reach only the new array",
            caused_by=bind,
            help=f"assign to {entry}[...] {at(bind)}, which keeps the array, "
            f"or {anew} after that line",
        )
        yield Candidate(finding, (use.buffer,), explains=_CONSEQUENCES)


def _after_swaps(events: Sequence[Event]) -> Iterator[Candidate]:
    versions = Counter[Buffer]()
    calls: dict[Buffer, _Call] = {}
    swaps: dict[tuple[int, str], ops.Swap] = {}
    for event in events:
        op = event.op
        if isinstance(op, ops.Swap):
            swaps.update({(name.handling, name.array): op for name in (op.first, op.second)})
        for index, use in enumerate(event.uses):
            if not _replaces(op, use):
                continue
            earlier = calls.pop(use.buffer, None)
            versions[use.buffer] += 1
            if not isinstance(op, ops.Launch):
                continue
            arrays = tuple(each.array for each in event.uses)
            call = _Call(op, arrays, tuple(versions[each.buffer] for each in event.uses))
            swap = swaps.get((use.buffer.handling, use.array))
            if earlier and op.arguments[index].pinned and _repeats(earlier, call, event):
                if swap and earlier.arrays[index] != use.array and use.effect.must_write:
                    earlier = earlier._replace(reported_as=earlier.reported_as or use.array)
                    yield _candidate(event, use, earlier, swap)
                call = earlier
            calls[use.buffer] = call


def _replaces(op: ops.Op, use: Use) -> bool:
    """Whether the op gives the buffer new contents, rather than touching up what it holds."""
    effect = use.effect
    if op.unseen:
        return bool(effect.may_write)
    written = effect.must_write if isinstance(op, ops.View) else effect.may_write
    in_place = effect.may_read and not isinstance(op, ops.View)
    return not in_place and 2 * (written & use.buffer.inner).size >= use.buffer.inner.size > 0


def _repeats(earlier: _Call, call: _Call, event: Event) -> bool:
    """Whether it is the same call, on an input that has been renamed but holds what it held."""
    if (earlier.launch.kernel, earlier.launch.effects) != (call.launch.kernel, call.launch.effects):
        return False
    return any(
        use.effect.may_read and earlier.versions[index] == call.versions[index]
        for index, use in enumerate(event.uses)
        if earlier.arrays[index] != use.array or earlier.reported_as
    )


def _candidate(event: Event, use: Use, earlier: _Call, swap: ops.Swap) -> Candidate:
    finding = event.finding(
        "stale-binding",
        earlier.reported_as,
        f"{actor(event.op)} overwrites {use.array!r}, its own last result, instead of reading it",
        cause=f"its arguments were looked up before the swap {at(swap)}",
        caused_by=swap,
        help=f"look the arguments up again {just_before(event.op)}, or use run_kernel there"
        if not runs_time_loop(event.op)
        else "build the time loop anew after that swap; if the loop itself swaps, let it call a "
        "function that uses run_kernel, in place of the kernel",
    )
    buffers = use.buffer, *(each.buffer for each in event.uses)
    return Candidate(finding, buffers, explains=_CONSEQUENCES)
