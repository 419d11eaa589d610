"""incomplete-restart: `load_all` found nothing for an array that the loop carries.

An array is carried if a kernel reads the values that it had at the restart, and a kernel then
replaces them. A coefficient is never replaced, and a scratch array is replaced unread. A file that
holds only arrays which no kernel replaces is input, such as a geometry, and no checkpoint.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphdh.ir import ops
from graphdh.ir.analysis.sweep import fills, obstacles
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.checks.events import Event
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor, at, just_after
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.resolve import Names


@reports(warnings=["incomplete-restart"])
def incomplete_restart(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    names, restarts = Names(), dict[int, _Restart]()
    for event in events:
        op = event.op
        if isinstance(op, ops.HostCall) and op.what == "load_all" and event.uses:
            handling = event.uses[0].buffer.handling
            if handling not in restarts or restarts[handling].has_run:
                yield from restarts[handling].candidates() if handling in restarts else ()
                restarts[handling] = _Restart(event, names)
            restarts[handling].load(event)
        for handling in {use.buffer.handling for use in event.uses} & restarts.keys():
            restarts[handling].step(event)
        names.apply(op)
    for restart in restarts.values():
        yield from restart.candidates()


class _Old(NamedTuple):
    """The values that an array had just after the restart."""

    array: str
    cells: Region
    """Those that a buffer still holds."""
    read: Region = EMPTY
    reader: ops.Launch | None = None


class _Restart:
    """One or more calls of `load_all` with no kernel between them, and what follows."""

    def __init__(self, event: Event, names: Names) -> None:
        self.has_run = False
        self._event, self._loaded = event, set[str]()
        self._old = {
            buffer: _Old(name.array, buffer.inner)
            for name, buffer in names.buffers.items()
            if name.handling == event.uses[0].buffer.handling and buffer.origin is Origin.HANDLING
        }
        self._carried: dict[str, tuple[Buffer, ops.Launch, ops.Launch]] = {}
        """With the kernel that read the old values, and the one that replaced them."""
        self._computed: set[str] = set()
        """The arrays that kernels have filled since."""

    def load(self, event: Event) -> None:
        self._event = event
        self._loaded.update(use.array for use in event.uses if use.effect.must_write)

    def step(self, event: Event) -> None:
        op = event.op
        if isinstance(op, ops.Launch) and not op.unseen:
            self.has_run = True
            self._launch(op)
        elif isinstance(op, ops.Transfer):
            source, target = (use.buffer for use in event.uses)
            if (old := self._old.get(source)) and not self._old.get(target, old).read:
                self._old[target] = old
            elif not old:
                self._old.pop(target, None)
        elif not (isinstance(op, ops.Exchange) or event is self._event):
            # The script may have restored it by hand, even with the values that were there.
            taken = isinstance(op, ops.View) and op.writable and not (op.held or self.has_run)
            for use in event.uses:
                replaced = 2 * use.effect.must_write.size > use.buffer.inner.size
                if (replaced or taken or op.unseen) and use.array not in self._loaded:
                    self._old.pop(use.buffer, None)

    def _launch(self, launch: ops.Launch) -> None:
        for argument in launch.arguments:
            if old := self._old.get(buffer := argument.effect.buffer):
                read = (old.cells & argument.effect.must_read) - obstacles(launch, argument)
                if read and launch.space:
                    self._old[buffer] = old._replace(read=old.read | read, reader=launch)
        for effect in launch.effects:
            if (old := self._old.get(effect.buffer)) and effect.may_write:
                if fills(effect):
                    self._computed.add(old.array)
                if old.reader and 2 * (old.read & effect.may_write).size > effect.buffer.inner.size:
                    self._carried.setdefault(old.array, (effect.buffer, old.reader, launch))
                self._old[effect.buffer] = old._replace(cells=old.cells - effect.may_write)

    def candidates(self) -> Iterator[Candidate]:
        op = self._event.op
        assert isinstance(op, ops.HostCall)
        is_input = self._loaded and not self._loaded & self._computed
        for array in () if is_input else sorted(self._carried.keys() - self._loaded):
            buffer, reader, writer = self._carried[array]
            finding = self._event.finding(
                "incomplete-restart",
                array,
                f"load_all finds nothing of the right shape for {array!r} in {op.file!r}, but the "
                "loop carries it from step to step",
                cause=f"{actor(reader)} {at(reader)} reads the values that it had before the "
                f"restart, and {actor(writer)} {at(writer)} later replaces them",
                caused_by=reader,
                help=f"save {array!r} in the checkpoint too, or set it {just_after(op)}",
            )
            yield Candidate(finding, (buffer,))
