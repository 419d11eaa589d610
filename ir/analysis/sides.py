"""The part of the validity analysis that compares the host's copy with the device's.

A buffer's *mate* is the copy on the other side that it was last in step with. Usually that is also
the buffer that bears its name there, `other_side`. A swap on one side parts the two:

    host      u: A   v: B                      u: A   v: B      A's mate is still C,
                 |      |      swap u, v             X          but the device's u is D
    device    u: C   v: D      on the device   u: D   v: C

That is no mistake yet: the host may swap too, or never use these arrays. So its buffers are only
marked as displaced, and the swap takes effect on one of them when it is next used.
"""

from __future__ import annotations

from collections import Counter
from itertools import count

from graphdh.ir import ops
from graphdh.ir.analysis.state import State, States
from graphdh.ir.buffer import Buffer, Name
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.resolve import Names


class Sides:
    """Keeps the fields of `states` from `mate` on."""

    def __init__(self, states: States) -> None:
        self._states = states
        self._names = Names()
        self._clock = count(1)
        self._written_at = Counter[Buffer]()
        self._excused_at = Counter[Buffer]()
        self._as_new_as: dict[Buffer, int] = {}
        """For a buffer that was just fetched, or that the script may have written: a swap on the
        other side outdates it only by bringing up something written later than this."""

    def rename(self, op: ops.Allocate | ops.Bind | ops.Swap) -> None:
        names = [op.first, op.second] if isinstance(op, ops.Swap) else [op.name]
        is_new = isinstance(op, ops.Allocate) or names[0] not in self._names.buffers
        self._names.apply(op)
        for buffer, other_side in map(self._pair, names):
            if buffer is None:
                continue
            if isinstance(op, ops.Allocate):
                self._states[buffer] = State(unwritten=buffer.cells - buffer.borrowed)
            if not is_new:
                self._displace(op, buffer, other_side)
            elif other_side:
                self._couple(buffer, other_side)

    def settle(self, buffer: Buffer) -> None:
        """Let a renaming on the other side take effect."""
        state = self._states[buffer]
        name = self._names.name_of(buffer) if state.displaced_by else None
        other_side = self._pair(name)[1] if name else None
        if other_side and other_side != state.mate:
            self._couple(buffer, other_side)
            self._compare(buffer, other_side)
            if self._states[other_side].displaced_by:
                self._compare(other_side, buffer)
        if state.displaced_by or state.just_renamed:
            self._states.change(buffer, displaced_by=None, just_renamed=False)

    def as_named(self, buffer: Buffer) -> State:
        """The state that an op finds under the name which the buffer bears now."""
        state = self._states[buffer]
        # Swapping a download out of the way keeps it as history: it is meant to fall behind.
        if state.behind and isinstance(state.behind_by, ops.Launch):
            other_side = self._names.other_side_of(buffer)
            if not other_side or other_side != state.mate:
                return state._replace(behind=EMPTY)
        return state

    def transfer(self, source: Buffer, target: Buffer) -> Region:
        """Give the target the source's state. Returns the cells in which they were equal before."""
        self._couple(source, target)
        state = self._states[source]
        equal = state.shared | (state.unwritten & self._states[target].unwritten)
        state = state._replace(shared=source.cells, behind=EMPTY, ahead=EMPTY, excused=False)
        self._states[source], self._states[target] = state, state._replace(mate=source)
        self._written_at[target] = self._as_new_as[target] = self._written_at[source]
        return equal

    def read(self, effect: ops.Effect, found: State) -> None:
        self._as_new_as.pop(effect.buffer, None)
        if effect.may_read and found.ahead and not found.consumed:
            self._states.change(effect.buffer, consumed=True)
        if found.mate and found.behind & effect.must_read & effect.buffer.inner:
            # The stale read is the finding; the transfer that follows it is no second one.
            self._excuse(effect.buffer, found.mate)

    def write(self, op: ops.Op, buffer: Buffer, must: Region, may: Region) -> None:
        state = self._states[buffer]
        if state.behind:
            self._states.change(buffer, behind=state.behind - may)
        if state.mate and may:
            mate = self._states[state.mate]
            self._states.change(
                state.mate,
                ahead=mate.ahead - may,
                behind=mate.behind | must,
                behind_by=op if must else mate.behind_by,
                excused=mate.excused and not must,
            )
        if must:
            self._written_at[buffer] = next(self._clock)
            self._states.change(buffer, ahead=state.ahead | must, ahead_by=op, consumed=False)

    def initialise(self, view: ops.View, buffer: Buffer) -> None:
        """Fresh memory may hold the very values that the script stores. Whatever the comparison
        saw, a mate that nothing wrote lacks those cells."""
        state = self._states[buffer]
        if state.mate and (lacking := state.unwritten & self._states[state.mate].unwritten):
            behind = self._states[state.mate].behind | lacking
            self._states.change(state.mate, behind=behind, behind_by=view)

    def rewrite(self, buffer: Buffer) -> None:
        """All of the buffer may have been written, unseen."""
        self._states.change(buffer, behind=EMPTY)
        self._as_new_as[buffer] = next(self._clock)
        self.doubt(buffer, strongly=True)

    def doubt(self, buffer: Buffer, *, strongly: bool) -> None:
        """The script may have stored values that were there already, and so superseded the other
        side's. If the doubt is weak, that is believed only once those have been read."""
        for other in filter(None, (self._states[buffer].mate, self._names.other_side_of(buffer))):
            if strongly or self._states[other].consumed:
                self._excuse(buffer, other)

    def match(self, buffer: Buffer, cells: Region) -> None:
        """The cells hold the same values on both sides, so neither side leads there."""
        for each in filter(None, (buffer, self._names.other_side_of(buffer))):
            state = self._states[each]
            self._states.change(each, behind=state.behind - cells, ahead=state.ahead - cells)

    def part(self, buffer: Buffer, cells: Region) -> None:
        """The cells may no longer equal the mate's."""
        state = self._states[buffer]
        if state.mate and state.shared & cells:
            for each in (buffer, state.mate):
                self._states.change(each, shared=state.shared - cells)

    def _displace(self, op: ops.Op, buffer: Buffer, other_side: Buffer | None) -> None:
        if buffer not in self._states:  # the script has put an array of its own in place
            self._written_at[buffer] = next(self._clock)
        self._states.change(buffer, displaced_by=None, just_renamed=True)
        if other_side is None:
            return
        self._states.change(other_side, displaced_by=op)
        if self._states[other_side].just_renamed:
            # Both sides swap. Unless that brings mates together again, neither is known to lead.
            self._states.change(buffer, displaced_by=op)
            self._as_new_as[buffer] = self._as_new_as[other_side] = next(self._clock)

    def _pair(self, name: Name) -> tuple[Buffer | None, Buffer | None]:
        buffer, other_side = map(self._names.buffers.get, (name, name.other_side))
        fits = buffer and other_side and other_side.cells is buffer.cells
        return buffer, other_side if fits else None

    def _compare(self, displaced: Buffer, other_side: Buffer) -> None:
        state, written_at = self._states[displaced], self._written_at[other_side]
        outdated = written_at > self._as_new_as.get(displaced, -1)
        self._states.change(
            displaced,
            behind=displaced.inner - self._states[other_side].unwritten if outdated else EMPTY,
            behind_by=state.displaced_by,
            excused=state.excused and written_at < self._excused_at[displaced],
            ahead=EMPTY if written_at > self._written_at[displaced] else state.ahead,
        )

    def _couple(self, first: Buffer, second: Buffer) -> None:
        for buffer, mate in ((first, second), (second, first)):
            former = self._states[buffer].mate
            if former != mate:
                if former:
                    self._states.change(former, mate=None, shared=EMPTY)
                self._states.change(buffer, mate=mate, shared=EMPTY)

    def _excuse(self, buffer: Buffer, other: Buffer) -> None:
        """A transfer from `buffer` to `other` will be no error."""
        self._excused_at[buffer] = next(self._clock)
        self._states.change(buffer, excused=True)
        self._states.change(other, ahead=EMPTY)
