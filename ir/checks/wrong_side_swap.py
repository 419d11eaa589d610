"""wrong-side-swap: a swap acts on the side that the kernels do not use.

Such a swap is right if the other side swaps too, or if its result is carried over. So it is only a
suspect, until the kernel writes the same array again or the program ends.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Name, Side
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.finding import Finding
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor, at

_EXPLAINS = (
    "stale-host",
    "stale-device",
    "lost-write",
    "uninitialized-read",
    "stale-ghost",
    "missing-swap",
)


@reports(errors=["wrong-side-swap"])
def wrong_side_swap(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    watch = _Watch()
    for event in events:
        names = [Name(use.buffer.handling, use.array, use.buffer.side) for use in event.uses]
        for name, use in zip(names, event.uses, strict=True):
            watch.buffers.setdefault(name, set()).add(use.buffer)
            if use.effect.must_write:
                watch.feed(name)
            if isinstance(event.op, ops.Launch):
                if use.state.behind & use.effect.must_read:
                    yield from watch.stale_read(event, event.op, use.state.behind_by)
                yield from watch.launch(event, event.op, name, writes=bool(use.effect.must_write))
            elif use.effect.must_write and not isinstance(event.op, ops.Exchange | ops.Transfer):
                watch.results.pop(name.other_side, None)
        if isinstance(event.op, ops.Swap):
            watch.swap(event, (event.op.first, event.op.second))
        elif isinstance(event.op, ops.Transfer):
            watch.transfer(*names)
    yield from watch.end()


class _Watch:
    def __init__(self) -> None:
        self.buffers: dict[Name, set[Buffer]] = {}
        self.results: dict[Name, ops.Launch] = {}
        """What has written a name since that name was last swapped."""
        self._used: set[Name] = set()
        """For each array, the side on which a kernel last used it."""
        self._shipped: set[Name] = set()
        """The results that were transferred before any swap on the other side."""
        self._suspects: dict[Name, _Suspect] = {}
        self._fed: set[Name] = set()
        """The names that have got values since kernels began to use the other side."""
        self._idle: dict[int, Event] = {}
        """By `id` of the op: swaps of names that have not, such as one of a rotation of three."""
        self._guilty: set[tuple[Name, Name]] = set()

    def feed(self, name: Name) -> None:
        if name.other_side in self._used:
            self._fed.add(name)

    def stale_read(self, event: Event, op: ops.Launch, by: ops.Op | None) -> Iterator[Candidate]:
        if isinstance(by, ops.Swap) and (swap := self._idle.pop(id(by), None)):
            self._guilty.add((by.first, by.second))
            suspect = _Suspect(swap, (by.first, by.second), {by.first.other_side: op})
            yield self._candidate(suspect, event.times)

    def swap(self, event: Event, pair: tuple[Name, Name]) -> None:
        answered = [self._drop(each) for name in pair for each in (name, name.other_side)]
        opposite = [name.other_side for name in pair]
        writers = {other: self.results[other] for other in opposite if other in self.results}
        if writers and not any(answered) and self._used.issuperset(opposite):
            shipped = not self._shipped.isdisjoint(writers)
            self._suspects |= dict.fromkeys(pair, _Suspect(event, pair, writers, shipped))
        elif self._used.issuperset(opposite) and (
            pair in self._guilty or self._fed.isdisjoint(pair)
        ):
            self._idle[id(event.op)] = event
        for name in pair:
            self.results.pop(name, None)

    def transfer(self, source: Name, target: Name) -> None:
        self._drop(source)
        self.results.pop(target, None)
        if target not in self._suspects:
            self._shipped.add(source)

    def launch(
        self, event: Event, op: ops.Launch, name: Name, *, writes: bool
    ) -> Iterator[Candidate]:
        self._used.add(name)
        self._used.discard(name.other_side)
        self._drop(name)
        if writes:
            suspect = self._suspects.get(name.other_side)
            if suspect and name in suspect.writers and suspect.writers[name].kernel == op.kernel:
                self._drop(name.other_side)
                yield self._candidate(suspect, event.times)
            self.results[name] = op
            self._shipped.discard(name)

    def end(self) -> Iterator[Candidate]:
        for suspect in dict.fromkeys(self._suspects.values()):
            if not suspect.shipped:
                yield self._candidate(suspect, 1)

    def _drop(self, name: Name) -> _Suspect | None:
        suspect = self._suspects.get(name)
        for each in suspect.names if suspect else ():
            self._suspects.pop(each, None)
        return suspect

    def _candidate(self, suspect: _Suspect, times: int) -> Candidate:
        names = (each for name in suspect.names for each in (name, name.other_side))
        buffers = tuple(buffer for name in names for buffer in self.buffers.get(name, ()))
        return Candidate(replace(_finding(suspect), count=times), buffers, _EXPLAINS)


@dataclass(frozen=True, eq=False)
class _Suspect:
    event: Event
    names: tuple[Name, Name]
    writers: dict[Name, ops.Launch]
    shipped: bool = False
    """Whether a result had reached the side of the swap, which then had a use for it."""


def _finding(suspect: _Suspect) -> Finding:
    (first, second), writer = suspect.names, next(iter(suspect.writers.values()))
    return suspect.event.finding(
        "wrong-side-swap",
        first.array,
        f"{first.array!r} and {second.array!r} are swapped on the {first.side}, "
        f"but the kernels use them on the {first.side.other}",
        cause=f"{actor(writer)}, called {at(writer)}, keeps the arrays it had",
        help=f"give this swap gpu={first.side is Side.HOST}",
    )
