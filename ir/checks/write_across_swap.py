"""New values go into an array that a swap makes the spare, and are overwritten unread.

    lost-write                          missing-swap

    field = dh.cpu_arrays["u"]          dh.run_kernel(smooth)           # u to v
    dh.swap("u", "v")                   dh.cpu_arrays["u"][8, 6] += 1
    field[8, 6] += 1                    dh.swap("u", "v")
    dh.run_kernel(smooth)               dh.run_kernel(smooth)

In both, the kernel that overwrites the values reads the array for which they were meant. Correct
scripts write the spare too: they set both arrays to be safe, clear the target before each step, or
use the old values' memory for a residual. None of those is reported.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphdh.ir import ops
from graphdh.ir.analysis.sweep import fills
from graphdh.ir.buffer import Buffer, Name, Origin
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor, at, describe_cells, just_after
from graphdh.ir.printer import format_site
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.resolve import Names


@dataclass(eq=False)
class _Write:
    """By the script or by a kernel. A transfer gives it to the other side's buffer too."""

    event: Event
    cells: Region
    meant: str
    """The name under which the array was taken."""
    taken: ops.View | None
    is_read: bool = False

    @property
    def is_held(self) -> bool:
        return isinstance(self.event.op, ops.View) and self.event.op.held

    @property
    def is_kept(self) -> bool:
        """Whether a swap came between taking the array and writing it."""
        return self.is_held and self.event.uses[0].array != self.meant


class _Attention(NamedTuple):
    """What a buffer has had since a step last filled it."""

    stored: Region = EMPTY
    """The cells into which the script may have stored."""
    is_taken: bool = False
    """Whether the script has had it, or read it."""
    kernel: str | None = None
    """The last that filled it."""


class _Loss(NamedTuple):
    write: _Write
    overwriter: Event
    use: Use
    is_renamed: bool


@reports(errors=["lost-write"], warnings=["missing-swap"])
def write_across_swap(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    writes = _Writes()
    for event in events:
        writes.step(event)
    losses = [loss for loss in writes.losses if not loss.write.is_read]
    # A script that loses its writes under the right name too does not count on them.
    careless = {e.use.buffer.handling for e in losses if e.write.is_held and not e.is_renamed}
    for loss in (each for each in losses if each.is_renamed):
        if not (loss.write.is_held and loss.use.buffer.handling in careless):
            yield _candidate(loss, history)


class _Writes:
    """Follows each write until something reads or overwrites it."""

    def __init__(self) -> None:
        self.losses: list[_Loss] = []
        self._names = Names()
        self._pending: dict[Buffer, _Write] = {}
        self._taken: dict[Buffer, tuple[str, ops.View]] = {}
        self._attention: dict[Buffer, _Attention] = {}
        self._targets: dict[tuple[Buffer, ops.Site], Region] = {}
        """The cells that each line has last changed through a kept array."""

    def step(self, event: Event) -> None:
        op = event.op
        if isinstance(op, ops.View):
            self._view(event, op, *event.uses)
        elif isinstance(op, ops.Transfer):
            source, target = (use.buffer for use in event.uses)
            self._attention[target] = self._attention.get(source, _Attention())
            self._pending.pop(target, None)
            if source in self._pending:
                self._pending[target] = self._pending[source]
        elif not (isinstance(op, ops.Exchange) or event.sets_walls):
            for use in event.uses:
                write = self._pending.get(use.buffer)
                if write and (op.unseen or write.cells & use.effect.may_read):
                    write.is_read = True
                if isinstance(op, ops.HostCall):
                    known = self._attention.get(use.buffer, _Attention())
                    self._attention[use.buffer] = known._replace(is_taken=True)
            for use in (each for each in event.uses if each.effect.may_write):
                self._overwrite(event, use)
        self._names.apply(op)

    def _view(self, event: Event, view: ops.View, use: Use) -> None:
        buffer, changed = use.buffer, (view.changed or EMPTY) & use.buffer.inner
        # Even an array that is merely kept shows the script a kernel's result.
        if (write := self._pending.get(buffer)) and not (view.held and write.event.op.external):
            write.is_read = True
        if view.writable and not (view.held and buffer in self._taken):
            self._taken[buffer] = use.array, view
        stored, _, kernel = self._attention.get(buffer, _Attention())
        unchanged_store = view.unseen or (view.stored is not ops.Stored.UNKNOWN and not changed)
        stored = buffer.cells if unchanged_store else stored | changed
        self._attention[buffer] = _Attention(stored, True, kernel)
        if view.held and (line := view.written_at):
            # A value that the line stores in every step is still there when the array is the spare.
            changed = changed or self._targets.get((buffer, line), EMPTY)
            self._targets[buffer, line] = changed
        if changed:
            self._pending[buffer] = _Write(event, changed, *self._taken[buffer])

    def _overwrite(self, event: Event, use: Use) -> None:
        buffer, op = use.buffer, event.op
        write = self._pending.pop(buffer, None)
        if write and not write.is_read and isinstance(op, ops.Launch):
            if 2 * (write.cells & use.effect.must_write).size > write.cells.size:
                self._lose(write, event, use)
            elif not write.cells & use.effect.may_write:
                self._pending[buffer] = write
        if isinstance(op, ops.Launch) and fills(use.effect):
            self._attention[buffer] = _Attention(kernel=op.kernel.name)
            if buffer.origin is Origin.HANDLING and sum(map(fills, op.effects)) == 1:
                cells = use.effect.must_write & buffer.inner
                self._pending[buffer] = _Write(event, cells, use.array, None)

    def _lose(self, write: _Write, event: Event, use: Use) -> None:
        buffer, writer = use.buffer, write.event.op
        partner = self._names.buffers.get(Name(buffer.handling, write.meant, buffer.side))
        if partner is None or partner == buffer:
            self.losses.append(_Loss(write, event, use, is_renamed=False))
            return
        stored, is_taken, kernel = self._attention.get(partner, _Attention())
        is_alike = isinstance(writer, ops.Launch) and kernel == writer.kernel.name
        has_its_own = write.cells & stored or (is_taken and not write.is_kept) or is_alike
        if any(each.buffer == partner for each in event.uses) and not has_its_own:
            self.losses.append(_Loss(write, event, use, is_renamed=True))


def _candidate(loss: _Loss, history: History) -> Candidate:
    write, swap = loss.write, history.last_swap(loss.use, loss.overwriter)
    blamed = swap.op if swap else None
    renamed = f"the swap {at(blamed)} has made that array {loss.use.array!r}"
    if write.is_kept and write.taken:
        # Views between two calls are one op, and a line that stores at once kept nothing.
        site = None if write.taken.stored_at_site else write.taken.site
        where = f" at {format_site(site)}" if site else ""
        cause = f"the script took it as {write.meant!r}{where}, but {renamed}"
        remedy = f"take {write.meant!r} from its container anew for each write"
    else:
        cause = f"before anything reads it, {renamed}"
        remedy = f"swap {just_after(loss.overwriter.op)} instead, before any further write"
    kernel = loss.overwriter.op
    finding = write.event.finding(
        "lost-write" if write.is_kept else "missing-swap",
        write.meant,
        f"what {actor(write.event.op)} writes for {write.meant!r} is overwritten unread, by "
        f"{actor(kernel)} {at(kernel)}",
        cause=cause,
        caused_by=blamed,
        cells=f"cells lost: {describe_cells(write.cells, loss.use.buffer)}",
        help=remedy,
    )
    return Candidate(finding, (loss.use.buffer,))
