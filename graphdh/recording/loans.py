"""Which arrays the script can reach, and the `View` ops that say so in the trace."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphdh.ir.buffer import Name, Operand
from graphdh.ir.ops import Site, View, assigns_all
from graphdh.ir.region import EMPTY, Region
from graphdh.recording import evidence
from graphdh.recording.call import Call
from graphdh.recording.shelves import Shelves
from graphdh.recording.storage import Storage
from graphdh.records import HostAccess

if TYPE_CHECKING:
    from graphdh.recording.recorder import Recorder


@dataclass(slots=True)
class Loan:
    storage: Storage
    site: Site
    writable: bool
    fresh: bool = True
    """Whether no call was made since the script took the view."""
    snapshot: Any = None

    def remember_values(self) -> None:
        if self.writable:
            self.snapshot = evidence.snapshot(self.storage)


class Loans(dict[Storage, Loan]):
    """The arrays that the script has, or has had since the last op on them."""

    def open(self, storage: Storage, site: Site, writable: bool, check: bool) -> None:
        loan = self.get(storage)
        if loan is None:
            loan = self[storage] = Loan(storage, site, writable)
        elif writable:
            # Views taken between two calls are one op. A line that stores it all says the most.
            keeps = check and loan.fresh and loan.writable and assigns_all(loan.site)
            loan.site, loan.writable, loan.fresh = loan.site if keeps else site, True, True
        if check and loan.snapshot is None:
            loan.remember_values()

    def spare(self, shelves: Shelves, calls: Sequence[Call]) -> bool:
        """Whether the calls, however often repeated, stay clear of every array on loan."""
        if not self:
            return True
        used = {operand.array for call in calls for operand in call.operands}
        used.update(name for call in calls if call.swaps for name in call.swaps[1:])
        return not any(shelves.bearer(storage) in used for storage in self)

    def settle(self, recorder: Recorder, operands: Iterable[Operand]) -> list[Loan]:
        """Record what the script may have done, before an op on `operands`.

        Returns the loans on those operands that stay open.
        """
        touched: Sequence[Storage | None] | None = None
        twins: Sequence[Storage | None] = ()
        held = []
        taken = [s for s, loan in self.items() if loan.fresh] if recorder.options.check else ()
        for storage, loan in list(self.items()):
            leased = storage.leased
            if touched is None and leased:
                touched = [recorder.shelves.storage(operand) for operand in operands]
                if recorder.options.check:  # it matters whether the host or the device wrote first
                    twins = [recorder.shelves.twin(each) for each in touched if each]
            used = leased and storage in (touched or ())
            # The op that lent a read-only view has said what that shows.
            needed = loan.writable if loan.fresh else not leased or used or storage in twins
            if needed:
                recorder.flush()
                recorder.journal.append(_view(recorder, loan, taken))
            loan.fresh = False
            if not leased:
                del self[storage]
            elif used:
                held.append(loan)
            elif needed and loan.snapshot is not None:
                loan.remember_values()
        return held


def _view(recorder: Recorder, loan: Loan, taken: Sequence[Storage]) -> Call:
    """`taken` are the arrays that the script took since the last call."""
    if loan.snapshot is not None:
        return _new_view(recorder, loan, taken)
    storage = loan.storage
    key = id(loan.site), recorder.shelves.bearer(storage), loan.writable, loan.fresh
    if key not in storage.views:
        storage.views[key] = _new_view(recorder, loan, taken), loan.site
    call: Call = storage.views[key][0]
    return call


def _new_view(recorder: Recorder, loan: Loan, taken: Sequence[Storage]) -> Call:
    storage, writable, held = loan.storage, loan.writable, not loan.fresh
    buffer = storage.buffer
    name = recorder.shelves.name_of(storage)
    target: Operand = name if name and not held else buffer
    changed, mirrored, matched = None, EMPTY, EMPTY
    if loan.snapshot is not None:
        changed, mirrored = evidence.compare(storage, loan.snapshot)
        matched = _matched(storage, recorder.shelves.twin(storage), changed, taken)

    def build() -> Call:
        op = View(target, buffer.cells, writable, held, changed, mirrored, matched)
        field = recorder.shelves.field(name or Name(buffer.handling, buffer.array, buffer.side))
        record = HostAccess(field, "held view" if held else "view", writable)
        return Call(frozenset([buffer.handling]), (target,), lambda: op, lambda _: record)

    key = (View, target, name, buffer.cells, writable, held, changed, mirrored, matched)
    return recorder.intern(loan.site, key, build)


def _matched(
    storage: Storage, twin: Storage | None, changed: Region, taken: Sequence[Storage]
) -> Region:
    """The cells that the script may have transferred by hand.

    Unless it took both copies, a few equal values are chance, and would only blur a finding.
    """
    both = storage in taken and twin in taken
    return evidence.matching(storage, twin, partly=both) if twin and (both or changed) else EMPTY
