"""Which cells of which copy hold the newest value. `state` says what is known of each buffer."""

from __future__ import annotations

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
from graphdh.ir.analysis.sides import Sides
from graphdh.ir.analysis.state import State, States
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.region import EMPTY, Region


class Valid(NamedTuple):
    """What an op finds."""

    states: tuple[State, ...]
    """One for each effect."""
    redundant: bool = False
    """Whether it is a transfer or an exchange that stores only values that are there already."""


class Validity:
    """Runs forward. Of a buffer that the program does not allocate, it knows nothing at first."""

    backward = False

    def __init__(self) -> None:
        self._states = States()
        self._sides = Sides(self._states)
        self._halos: dict[Buffer, Halo] = {}

    def __getitem__(self, buffer: Buffer) -> State:
        return self._states[buffer]

    def step(self, op: ops.Op) -> Valid:
        if isinstance(op, ops.Allocate | ops.Bind | ops.Swap):
            self._sides.rename(op)
            return Valid(())
        buffers = [effect.buffer for effect in op.effects]
        # A view that is merely there may stand between the swaps of the two sides.
        if not isinstance(op, ops.View) or op.changed or not (op.held or op.unseen):
            for buffer in buffers:
                self._sides.settle(buffer)
        states = tuple(map(self._sides.as_named, buffers))
        if isinstance(op, ops.Transfer):
            return Valid(states, self._transfer(op, *buffers))
        if isinstance(op, ops.Exchange):
            return Valid(states, self._exchange(op, *buffers))
        if isinstance(op, ops.View):
            self._view(op, *buffers)
        else:
            self._compute(op, states)
        return Valid(states)

    def _halo(self, buffer: Buffer) -> Halo:
        if buffer not in self._halos:
            self._halos[buffer] = halo_of(buffer.mirrors)
        return self._halos[buffer]

    def _transfer(self, op: ops.Transfer, source: Buffer, target: Buffer) -> bool:
        if not source.cells is op.cells is target.cells:
            self._write(op, op.effects[1], EMPTY, target.cells)
            return False
        equal = self._sides.transfer(source, target)
        if self._halo(source) is not self._halo(target):
            self._states.change(target, stale=EMPTY, mirrored=EMPTY)
        return op.cells <= equal

    def _exchange(self, op: ops.Exchange, buffer: Buffer) -> bool:
        state, halo, written = self[buffer], self._halo(buffer), op.effects[0].may_write
        redundant = are_idle(halo, op.copies, state.mirrored)
        if not redundant:
            self._sides.part(buffer, written)
        unwritten, stale, behind = (
            cells and carried(op.copies, cells)
            for cells in (state.unwritten, state.stale, state.behind)
        )
        self._states.change(
            buffer,
            unwritten=unwritten,
            stale=stale,
            walls=state.walls - written,
            behind=behind,
            mirrored=mirrored_after(halo, op.copies, state.mirrored),
            ahead=state.ahead - written,
        )
        return redundant

    def _view(self, op: ops.View, buffer: Buffer) -> None:
        if not op.writable:
            return
        if op.changed is not None and buffer.side is Side.HOST:
            self._sides.initialise(op, buffer)
        changed = op.cells if op.changed is None else op.changed
        if op.overwrites(buffer.cells) or changed - buffer.inner:
            # It stores ghost cells too, and fresh memory may have held some of those very values.
            changed |= self[buffer].unwritten
        self._write(op, op.effects[0], op.changed or EMPTY, changed)
        state = self[buffer]
        walls = state.walls
        if op.changed and op.stored is not ops.Stored.ALL:
            walls |= op.changed - buffer.inner - op.mirrored
        # Storing the same wall values again changes nothing, and so cannot be seen.
        renewed = op.mirrored if op.held else op.mirrored | walls
        unwritten = state.unwritten - (buffer.inner if op.spares_ghosts else op.cells)
        self._states.change(buffer, unwritten=unwritten, stale=state.stale - renewed, walls=walls)
        # Comparing values misses a store of what was there already, which may be all that a new
        # view was taken for.
        if op.unseen or op.overwrites(buffer.inner):
            self._sides.rewrite(buffer)
        else:
            self._sides.doubt(buffer, strongly=not (op.held or op.changed))
        if op.matched:
            self._sides.match(buffer, op.matched)

    def _compute(self, op: ops.Op, states: tuple[State, ...]) -> None:
        for effect, state in zip(op.effects, states, strict=True):
            self._sides.read(effect, state)
        for effect in op.effects:
            if effect.may_write or op.unseen:
                self._write(op, effect, effect.must_write, effect.may_write)
            if effect.may_write and op.unseen:
                self._sides.rewrite(effect.buffer)
        if isinstance(op, ops.Fill):
            buffer = op.effects[0].buffer
            alike = op.cells & images(self._halo(buffer), op.cells)
            self._states.change(buffer, mirrored=self[buffer].mirrored | alike)

    def _write(self, op: ops.Op, effect: ops.Effect, must: Region, may: Region) -> None:
        """`must` certainly has new values, and the evidence about `may` is void."""
        buffer = effect.buffer
        halo = self._halo(buffer)
        touched = buffer.cells if op.unseen else effect.may_write
        self._sides.part(buffer, touched)
        state = self[buffer]
        outdated = _outdated(op, effect, must, halo) - may
        self._states.change(
            buffer,
            unwritten=state.unwritten - may,
            stale=(state.stale - may) | outdated,
            stale_by=op if outdated else state.stale_by,
            mirrored=state.mirrored and state.mirrored - touched - images(halo, touched),
        )
        self._sides.write(op, buffer, must, may)


def _outdated(op: ops.Op, effect: ops.Effect, written: Region, halo: Halo) -> Region:
    """The periodic images that a write leaves behind."""
    if not (written and halo.mirrors):
        return EMPTY
    if isinstance(op, ops.Launch):
        argument = next(argument for argument in op.arguments if argument.effect is effect)
        if op.space is None:  # a boundary kernel sets each image of a wall cell that it needs
            written -= sweep.obstacles(op, argument)
            if argument.points:  # and a peer's list is not this rank's, mirrored
                halo = halo_of(tuple(copy for copy in halo.mirrors if copy.peer is None))
        elif written & halo.ghosts and sweep.scatters(op, argument):
            written |= originals(halo, written)
            return written | images(halo, written)
    return images(halo, written)
