"""Which cells of which copy hold the newest value.

Every region here is certain: a pass may rely on `mirrored` and `shared`, and an error may rest on
the others. A write that only may happen shrinks them all.

A buffer's *mate* is the copy on the other side that it was last in step with; its *twin* is the one
that bears its name there. A swap on one side parts the two. That is no mistake yet: the other side
may swap too, or never be looked at. So the buffers there are only marked as displaced, and the swap
takes effect on one of them when it is next used.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from graphdh.ir import ops
from graphdh.ir.analysis import sweep
from graphdh.ir.analysis.halo import (
    Halo,
    are_idle,
    carried,
    halo_of,
    images,
    mirrored_after,
    originals,
)
from graphdh.ir.buffer import Buffer, Name
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.resolve import Names


class State(NamedTuple):
    """What is certain of one buffer."""

    unwritten: Region = EMPTY
    """Cells that hold nothing that anything wrote."""
    unwritten_by: ops.Op | None = None
    """The kernel, if any, that computed some of them from other such cells."""
    stale: Region = EMPTY
    """Cells that are older than a periodic image of theirs."""
    stale_by: ops.Op | None = None
    mirrored: Region = EMPTY
    """Ghost cells that equal the cells they mirror."""

    mate: Buffer | None = None
    shared: Region = EMPTY
    """Cells that equal the mate's."""
    behind: Region = EMPTY
    """Cells for which the other side holds newer values."""
    behind_by: ops.Op | None = None
    excused: bool = False
    """Whether the script may have rewritten those cells, or has been seen to read them already."""
    ahead: Region = EMPTY
    """Cells written here since the last transfer, and not superseded on the other side."""
    ahead_by: ops.Op | None = None
    consumed: bool = False
    """Whether anything has read the buffer since `ahead_by`."""
    displaced_by: ops.Op | None = None
    just_renamed: bool = False
    """Whether nothing has used it since a swap renamed it."""


class Valid(NamedTuple):
    """What an op finds."""

    states: tuple[State, ...]
    """One for each effect."""
    redundant: bool = False
    """Whether it is a transfer or an exchange that stores only values that are there already."""


_NOTHING_KNOWN = State()
_ASSIGNS_ALL = re.compile(r"\[(\.\.\.|:(, *:)*)\] *=[^=]|\.fill\(|copyto\(")


class Validity:
    """Runs forward. Of a buffer that the program does not allocate, it knows nothing at first."""

    backward = False

    def __init__(self) -> None:
        self._states: dict[Buffer, State] = {}
        self._halos: dict[Buffer, Halo] = {}
        self._names = Names()
        self._clock = 0
        self._written_at = Counter[Buffer]()
        self._excused_at = Counter[Buffer]()
        self._as_new_as: dict[Buffer, int] = {}
        """For a buffer that was just fetched, or that the script may have written: a swap on the
        other side outdates it only by bringing up something written later than this."""

    def __getitem__(self, buffer: Buffer) -> State:
        return self._states.get(buffer, _NOTHING_KNOWN)

    def step(self, op: ops.Op) -> Valid:
        self._clock += 1
        if isinstance(op, ops.Allocate | ops.Bind | ops.Swap):
            self._rename(op)
            return Valid(())
        buffers = [effect.buffer for effect in op.effects]
        if not isinstance(op, ops.View) or op.changed or not (op.held or op.unseen):
            for buffer in buffers:
                self._settle(buffer)
        states = tuple(map(self._as_named, buffers))
        if isinstance(op, ops.Transfer):
            return Valid(states, self._transfer(op, *buffers))
        if isinstance(op, ops.Exchange):
            return Valid(states, self._exchange(op, *buffers))
        if isinstance(op, ops.View):
            self._view(op, *buffers)
        else:
            self._compute(op, states)
        return Valid(states)

    def _update(self, buffer: Buffer, **changes: object) -> None:
        self._states[buffer] = self[buffer]._replace(**changes)  # type: ignore[arg-type]

    def _halo(self, buffer: Buffer) -> Halo:
        if buffer not in self._halos:
            self._halos[buffer] = halo_of(buffer.mirrors)
        return self._halos[buffer]

    def _rename(self, op: ops.Allocate | ops.Bind | ops.Swap) -> None:
        names = [op.first, op.second] if isinstance(op, ops.Swap) else [op.name]
        is_new = isinstance(op, ops.Allocate) or names[0] not in self._names.buffers
        self._names.apply(op)
        for buffer, twin in map(self._pair, names):
            if buffer is None:
                continue
            if isinstance(op, ops.Allocate):
                self._states[buffer] = State(unwritten=buffer.cells)
            if not is_new:
                self._displace(op, buffer, twin)
            elif twin:
                self._couple(buffer, twin)

    def _displace(self, op: ops.Op, buffer: Buffer, twin: Buffer | None) -> None:
        if buffer not in self._states:  # the script has put an array of its own in place
            self._written_at[buffer] = self._clock
        follows = twin is not None and self[twin].just_renamed
        self._update(buffer, displaced_by=op if follows else None, just_renamed=not follows)
        if twin:
            self._update(twin, displaced_by=op, just_renamed=False)
        if twin and follows:  # both sides swap, so neither leads: only age tells them apart
            for each in (buffer, twin):
                self._as_new_as[each] = max(self._as_new_as.get(each, 0), self._written_at[each])

    def _pair(self, name: Name) -> tuple[Buffer | None, Buffer | None]:
        buffer, twin = map(self._names.buffers.get, (name, name.twin))
        return buffer, twin if buffer and twin and twin.cells is buffer.cells else None

    def _settle(self, buffer: Buffer) -> None:
        """Let a renaming on the other side take effect."""
        state = self[buffer]
        name = self._names.name_of(buffer) if state.displaced_by else None
        twin = self._pair(name)[1] if name else None
        if twin and twin != state.mate:
            self._couple(buffer, twin)
            self._compare(buffer, twin)
            if self[twin].displaced_by:
                self._compare(twin, buffer)
        if state.displaced_by or state.just_renamed:
            self._update(buffer, displaced_by=None, just_renamed=False)

    def _compare(self, displaced: Buffer, twin: Buffer) -> None:
        state, written_at = self[displaced], self._written_at[twin]
        outdated = written_at > self._as_new_as.get(displaced, -1)
        self._update(
            displaced,
            behind=displaced.inner - self[twin].unwritten if outdated else EMPTY,
            behind_by=state.displaced_by,
            excused=state.excused and written_at < self._excused_at[displaced],
            ahead=EMPTY if written_at > self._written_at[displaced] else state.ahead,
        )

    def _couple(self, first: Buffer, second: Buffer) -> None:
        for buffer, mate in ((first, second), (second, first)):
            former = self[buffer].mate
            if former != mate:
                if former:
                    self._update(former, mate=None, shared=EMPTY)
                self._update(buffer, mate=mate, shared=EMPTY)

    def _as_named(self, buffer: Buffer) -> State:
        state = self[buffer]
        # Swapping a download out of the way keeps it as history: it is meant to fall behind.
        if state.behind and isinstance(state.behind_by, ops.Launch):
            twin = self._names.twin_of(buffer)
            return state if twin and twin == state.mate else state._replace(behind=EMPTY)
        return state

    def _transfer(self, op: ops.Transfer, source: Buffer, target: Buffer) -> bool:
        if not source.cells is op.cells is target.cells:
            self._write(op, op.effects[1], EMPTY, target.cells)
            return False
        self._couple(source, target)
        old, new = self[target], self[source]
        redundant = op.cells <= new.shared | (old.unwritten & new.unwritten)
        new = new._replace(shared=op.cells, behind=EMPTY, ahead=EMPTY, excused=False)
        self._states[source], self._states[target] = new, new._replace(mate=source)
        if self._halo(source) is not self._halo(target):
            self._update(target, stale=EMPTY, mirrored=EMPTY)
        self._written_at[target] = self._as_new_as[target] = self._written_at[source]
        return redundant

    def _exchange(self, op: ops.Exchange, buffer: Buffer) -> bool:
        state, halo, written = self[buffer], self._halo(buffer), op.effects[0].may_write
        redundant = are_idle(halo, op.copies, state.mirrored)
        if not redundant:
            self._part(buffer, written)
        unwritten, stale, behind = (
            cells and carried(op.copies, cells)
            for cells in (state.unwritten, state.stale, state.behind)
        )
        self._update(
            buffer,
            unwritten=unwritten,
            stale=stale,
            behind=behind,
            mirrored=mirrored_after(halo, op.copies, state.mirrored),
            ahead=state.ahead - written,
        )
        return redundant

    def _view(self, op: ops.View, buffer: Buffer) -> None:
        if not op.writable:
            return
        changed = op.cells if op.changed is None else op.changed
        self._write(op, op.effects[0], op.changed or EMPTY, changed)
        state, everything = self[buffer], op.unseen or (assigns_all(op.site) and not op.held)
        self._update(
            buffer,
            unwritten=state.unwritten - op.cells,
            stale=state.stale - op.mirrored,
            behind=EMPTY if everything else state.behind,
        )
        if everything:
            self._as_new_as[buffer] = self._clock
        # Comparing values misses a store of what was there already. That may be all that a new
        # view was taken for, and beside any other it is the likely thing once the result is used.
        rewritten = everything or not (op.held or changed)
        for other in filter(None, (state.mate, self._names.twin_of(buffer))):
            if rewritten or self[other].consumed:
                self._excuse(buffer, other)

    def _excuse(self, buffer: Buffer, other: Buffer) -> None:
        """A transfer from `buffer` to `other` will be no error."""
        self._excused_at[buffer] = self._clock
        self._update(buffer, excused=True)
        self._update(other, ahead=EMPTY)

    def _compute(self, op: ops.Op, states: tuple[State, ...]) -> None:
        for effect, state in zip(op.effects, states, strict=True):
            self._as_new_as.pop(effect.buffer, None)
            if op.unseen and effect.may_write:
                self._as_new_as[effect.buffer] = self._clock
            if effect.may_read and state.ahead and not state.consumed:
                self._update(effect.buffer, consumed=True)
            if state.mate and state.behind & effect.must_read & effect.buffer.inner:
                # The stale read is the finding; the transfer that follows it is no second one.
                self._excuse(effect.buffer, state.mate)
        for effect in op.effects:
            if effect.may_write or op.unseen:
                self._write(op, effect, effect.must_write, effect.may_write)
        if isinstance(op, ops.Fill):
            buffer = op.effects[0].buffer
            alike = op.cells & images(self._halo(buffer), op.cells)
            self._update(buffer, mirrored=self[buffer].mirrored | alike)
        elif isinstance(op, ops.Launch) and any(e.must_write - e.buffer.inner for e in op.effects):
            self._spoil(op, states)

    def _spoil(self, launch: ops.Launch, states: tuple[State, ...]) -> None:
        """Ghost cells that are computed from bad ones are no better than those."""
        unwritten = sweep.spoiled_ghosts(launch, [s.unwritten - s.stale for s in states])
        stale = sweep.spoiled_ghosts(launch, [s.stale for s in states])
        for effect, garbage, old in zip(launch.effects, unwritten, stale, strict=True):
            state, old = self[effect.buffer], old & self._halo(effect.buffer).ghosts
            if garbage:
                self._update(
                    effect.buffer, unwritten=state.unwritten | garbage, unwritten_by=launch
                )
            if old:
                self._update(effect.buffer, stale=state.stale | old, stale_by=launch)

    def _write(self, op: ops.Op, effect: ops.Effect, must: Region, may: Region) -> None:
        """`must` certainly has new values, and the evidence about `may` is void."""
        buffer = effect.buffer
        halo = self._halo(buffer)
        touched = buffer.cells if op.unseen else effect.may_write
        self._part(buffer, touched)
        state = self[buffer]
        outdated = _outdated(op, effect, must, halo) - may
        self._update(
            buffer,
            unwritten=state.unwritten - may,
            stale=(state.stale - may) | outdated,
            stale_by=op if outdated else state.stale_by,
            mirrored=state.mirrored and state.mirrored - touched - images(halo, touched),
            behind=state.behind - may,
        )
        if state.mate and may:
            mate = self[state.mate]
            self._update(
                state.mate,
                ahead=mate.ahead - may,
                behind=mate.behind | must,
                behind_by=op if must else mate.behind_by,
                excused=mate.excused and not must,
            )
        if must:
            self._written_at[buffer] = self._clock
            self._update(buffer, ahead=state.ahead | must, ahead_by=op, consumed=False)

    def _part(self, buffer: Buffer, cells: Region) -> None:
        """The cells may no longer equal the mate's."""
        state = self[buffer]
        if state.mate and state.shared & cells:
            for each in (buffer, state.mate):
                self._update(each, shared=state.shared - cells)


def _outdated(op: ops.Op, effect: ops.Effect, written: Region, halo: Halo) -> Region:
    """The periodic images that a write leaves behind."""
    if not (written and halo.mirrors):
        return EMPTY
    if isinstance(op, ops.Launch):
        argument = next(argument for argument in op.arguments if argument.effect is effect)
        if op.space is None:  # a boundary kernel sets each image of a wall cell that it needs
            written -= sweep.obstacles(op, argument)
        elif written & halo.ghosts and sweep.scatters(op, argument):
            written |= originals(halo, written)
            return written | images(halo, written)
    return images(halo, written)


def assigns_all(site: ops.Site | None) -> bool:
    return bool(site and _ASSIGNS_ALL.search(site.text))
