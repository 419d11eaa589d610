"""Which arrays the script can reach, and the `View` ops that say so in the trace."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING, Any
from weakref import ReferenceType, WeakSet, ref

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
    serial: int
    """Orders the loans by when they were opened."""
    fresh: bool = True
    """Whether no call was made since the script took the view."""
    lent: object = None
    """What the script last got, kept until the next call in case it changes a flag on that."""
    snapshot: Any = None
    watch: object = None
    """Kept alive so that it reports the end of one of the storage's leases."""

    def remember_values(self) -> None:
        if self.writable:
            self.snapshot = evidence.snapshot(self.storage)


class Loans(dict[Storage, Loan]):
    """The arrays that the script has, or has had since the last op on them.

    A sweep may keep thousands, so an op looks only at the loans on its own operands and at those
    that are *due*: the new ones, and those that have lost a lease.
    """

    def __init__(self) -> None:
        super().__init__()
        self._due: dict[ReferenceType[Storage], object] = {}
        self._of_handling: dict[int, WeakSet[Storage]] = {}
        self._serials = count()

    def open(self, storage: Storage, site: Site, writable: bool, check: bool) -> Loan:
        self._due[ref(storage)] = None
        loan = self.get(storage)
        if loan is None:
            loan = self[storage] = Loan(storage, site, writable, next(self._serials))
            if storage.buffer.handling not in self._of_handling:
                self._of_handling[storage.buffer.handling] = WeakSet()
            self._of_handling[storage.buffer.handling].add(storage)
        elif writable:
            # Views taken between two calls are one op. A line that stores it all says the most.
            keeps = check and loan.fresh and loan.writable and assigns_all(loan.site)
            loan.site, loan.writable, loan.fresh = loan.site if keeps else site, True, True
        if check and loan.snapshot is None:
            loan.remember_values()
        return loan

    def forget(self, handling: int) -> None:
        for storage in self._of_handling.pop(handling, ()):
            self.pop(storage, None)

    def spare(self, shelves: Shelves, calls: Sequence[Call]) -> bool:
        """Whether the calls, however often repeated, stay clear of every array on loan."""
        if not self:
            return True
        used = {shelves.storage(operand) for call in calls for operand in call.operands}
        used.update(call.swaps[0][name] for call in calls if call.swaps for name in call.swaps[1:])
        return not any(each in self or shelves.twin(each) in self for each in used if each)

    def settle(self, recorder: Recorder, operands: Iterable[Operand]) -> list[Loan]:
        """Record what the script may have done, before an op on `operands`.

        Returns the loans on those operands that stay open.
        """
        check = recorder.options.check
        touched = [each for each in map(recorder.shelves.storage, operands) if each]
        # For the checks, it matters whether the host or the device wrote first.
        twins = list(map(recorder.shelves.twin, touched)) if check else []
        loans = self._concerned([*touched, *twins])
        taken = [loan.storage for loan in loans if loan.fresh] if check else ()
        held = []
        for loan in loans:
            storage = loan.storage
            storage.adopt_read_only_flag()
            loan.lent = None
            leased = storage.leased
            used = leased and storage in touched
            # The op that lent a read-only view has said what that shows.
            needed = loan.writable if loan.fresh else not leased or used or storage in twins
            if needed:
                recorder.flush()
                recorder.journal.append(_view(recorder, loan, taken))
            loan.fresh = False
            if not leased:
                self.pop(storage, None)
                continue
            if ref(storage) in self._due:
                self._watch(loan)
            if used:
                held.append(loan)
            elif needed and loan.snapshot is not None:
                loan.remember_values()
        return held

    def _concerned(self, storages: list[Storage | None]) -> list[Loan]:
        """The loans on these storages and those that are due, oldest first."""
        for key in list(self._due):
            if (storage := key()) in self:
                storages.append(storage)
            else:
                self._due.pop(key, None)
        loans = [self[each] for each in set(storages) if each and each in self]
        return sorted(loans, key=attrgetter("serial"))

    def _watch(self, loan: Loan) -> None:
        """Leave the loan alone until a lease ends. If others live then, one of those is watched."""
        key = ref(loan.storage)
        self._due.pop(key, None)
        loan.watch = loan.storage.watch_lease(partial(self._due.__setitem__, key))
        if not loan.storage.leased:  # the last lease ended just now
            self._due[key] = None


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
