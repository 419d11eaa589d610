"""What the script may have done through its leases, as `View` ops in the trace.

An op is preceded by a `View` of every buffer that the script could have touched since the last op
on it. Where the watcher can tell nothing, that is at any time:

    u = dh.cpu_arrays["u"]
    dh.run_kernel(k)          view u,       kernel k
    dh.run_kernel(k)          held view @u, kernel k
    del u
    dh.run_kernel(k)          held view @u, kernel k     it may have been used before it ended
    dh.run_kernel(k)                        kernel k

Where it can, a held buffer gets one `View` after each access, and is quiet until the next.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from operator import attrgetter
from types import FrameType
from weakref import ReferenceType, ref

from graphdh.arrays import HostArray, in_host_memory
from graphdh.ir.buffer import Name, Operand, Origin
from graphdh.ir.ops import Site, Stored, View, Window
from graphdh.ir.program import Fallback
from graphdh.ir.region import EMPTY
from graphdh.recording import evidence, ghost_marks
from graphdh.recording.buffers import Buffers
from graphdh.recording.call import Call, KnownCalls
from graphdh.recording.call_log import CallLog
from graphdh.recording.hand_wraps import NOT_COMPARED, HandWraps
from graphdh.recording.held import QuietArrays
from graphdh.recording.memory import BufferMemory, Taken
from graphdh.recording.sites import current_site, user_frame
from graphdh.recording.stores import Ahead, StoreLog, StoresAhead
from graphdh.recording.watching.watcher import WATCHER

_FEW = 16


class Taking:
    """One instruction of the script's taking one view. It is made while that instruction runs."""

    __slots__ = ("is_followed", "is_whole", "stores", "taken", "times")

    def __init__(self, name: str, window: Window | None, writable: bool) -> None:
        site = current_site()
        self.taken = Taken(name, site, writable)
        self.times = 0
        """How often a gate could have learnt it."""
        self.is_whole = writable and not window
        self.is_followed = False
        """Whether the watcher was asked to report the stores of its function."""
        self.stores = StoresAhead(user_frame()) if writable and not site.via else None


@dataclass(slots=True)
class Leased:
    """A buffer that the script can see, or could since the last op on it."""

    memory: BufferMemory
    site: Site
    writable: bool
    serial: int
    """Orders these by when the script first took them."""
    stores: StoreLog
    stored_at_site: bool = False
    fresh: bool = True
    """Whether no call was made since the script took a view."""
    last_given: object = None
    """Kept until the next call, in case the script changes a flag on it."""
    values: HostArray | None = None
    """Under `check`: a copy from when the script could last not have written."""
    accessed: bool = False
    """Whether the watcher has reported an access that the next op must record, whatever it uses."""
    is_idle: bool = False
    """Whether no op used it while the last proof held."""
    watch: object = None
    """Kept alive so that it reports the end of one of the leases."""

    def take(self, site: Site, ahead: Ahead, check: bool) -> None:
        """Views taken between two calls are one op, whose site is that of the last. But a line
        that has stored everything says more than a later one that may only read."""
        keeps = check and self.stored_at_site and self.stores.stored is not Stored.SOME
        for store, cells in ahead.stores:
            self.stores.note(store, cells)
        if ahead.stores or not keeps:
            self.site, self.stored_at_site = site, ahead.at_once
        self.writable = self.fresh = True

    def copy_values(self) -> None:
        if self.writable:
            self.values = evidence.snapshot(self.memory)


class Leases:
    """The buffers that the script can see.

    A sweep may keep thousands, so an op considers only its own operands and those that are *due*:
    the new ones, and those that have lost a lease.
    """

    def __init__(
        self, buffers: Buffers, calls: KnownCalls, log: CallLog, quiet: QuietArrays
    ) -> None:
        self._buffers, self._calls, self._log, self._quiet = buffers, calls, log, quiet
        self.open: dict[BufferMemory, Leased] = {}
        self._due: dict[ReferenceType[BufferMemory], object] = {}
        self._serials = count()
        self._wraps = HandWraps()
        self._views: dict[Hashable, tuple[Call, object]] = {}

    def take_over(
        self,
        memory: BufferMemory,
        taking: Taking,
        ahead: Ahead,
        values: Mapping[BufferMemory, HostArray] | None,
    ) -> None:
        """Follow a lease that the script has been given.

        Under `check` its writes are found by comparing. `values` then has a copy of each array from
        when it was given, unless the script cannot have used it yet.
        """
        self._due[ref(memory)] = None
        leased = self._taken(self.open.get(memory), memory, taking, ahead, values)
        self.open[memory] = leased
        if values is not None and leased.values is None:
            leased.copy_values()
        if taking.is_whole:
            leased.last_given = memory.whole_lease

    def follow_stores(self, taking: Taking) -> None:
        """Under `check`: have the watcher report the stores of the function that takes a view."""
        taking.is_followed = True
        WATCHER.report_stores(self._note_store, user_frame().f_code)

    def merged(
        self, ended: Iterable[tuple[BufferMemory, Taking, Ahead]], check: bool
    ) -> list[Leased]:
        """What needs a `View`, of leases that began and ended since the last op."""
        found: dict[BufferMemory, Leased] = {}
        for memory, taking, ahead in ended:
            found[memory] = self._taken(
                found.get(memory), memory, taking, ahead, {} if check else None
            )
        return [leased for leased in found.values() if leased.writable]

    def view_of_ended(self, leased: Leased, values: HostArray | None) -> Call:
        """What `settle` would record. Under `check`, `values` are those from before the lease."""
        leased.values = values
        try:
            return self._view(leased, ())
        finally:
            leased.values = None

    def _taken(
        self,
        leased: Leased | None,
        memory: BufferMemory,
        taking: Taking,
        ahead: Ahead,
        values: Mapping[BufferMemory, HostArray] | None,
    ) -> Leased:
        _, site, writable = taking.taken
        if leased is None:
            stores = StoreLog(memory.buffer, memory.array)
            leased = Leased(memory, site, writable, next(self._serials), stores)
        if writable:
            leased.take(site, ahead, check=values is not None)
        if values and leased.values is None:
            leased.values = values.get(memory)
        return leased

    def settle(
        self, operands: Iterable[Operand], check: bool, flush: Callable[[], None], watch: bool
    ) -> list[BufferMemory]:
        """Record what the script may have done, before an op on `operands`.

        Returns the memories among those that the script still holds, and may use at any time. With
        `watch`, the op is one that a proof can begin at.
        """
        touched = [*filter(None, map(self._buffers.memory, operands))]
        # For the checks, it matters whether the host or the device wrote first.
        opposite = [*map(self._buffers.on_other_side, touched)] if check else []
        quiet = self._quiet.arrays
        if unproven := [each for each in touched if each in self.open and not quiet.get(each)]:
            if not all(each.is_private for each in unproven):
                WATCHER.stop()  # It may be a quiet array under another name.
                quiet, watch = self._quiet.arrays, False
        elif not self._due and all(each in quiet or each not in self.open for each in opposite):
            return []
        concerned = self._concerned(touched + opposite)
        kept = watch and [e.memory for e in concerned if e.memory.leased and e.memory.is_private]
        proven = kept if kept and self._quiet.watch() else []
        if proven and not quiet and len(self.open) <= _FEW:
            proven += self._likely_used()
            concerned = self._concerned([*touched, *opposite, *proven])
            if check:
                WATCHER.report_stores(self._note_store)
        just_taken = [each.memory for each in concerned if each.fresh] if check else ()
        held = []
        for leased in concerned:
            memory = leased.memory
            memory.adopt_read_only_flag()
            leased.last_given = None
            lives = memory.leased
            used = lives and memory in touched
            # The op that gave a read-only view has said what that shows.
            matters = leased.accessed or not lives or used or memory in opposite
            needed = leased.writable if leased.fresh else matters and memory not in quiet
            if needed:
                flush()
                if check and leased.writable:
                    leased.stores.look_back()
                self._log.append(self._view(leased, just_taken))
                leased.stores.clear()
                leased.stored_at_site = False
            leased.fresh = leased.accessed = False
            if not lives:
                self.open.pop(memory, None)
                self._due.pop(ref(memory), None)
                continue
            if self._due and ref(memory) in self._due:
                self._watch(leased)
            if memory in proven and memory.is_private and (needed or used):
                quiet.setdefault(memory, None)
            if used and memory in quiet:
                self._use_quietly(leased)
            elif used:
                held.append(memory)
            elif needed and leased.values is not None:
                leased.copy_values()
        return held

    def _note_store(self, frame: FrameType) -> bool:
        """Whether the frame is about to store into one of these, from a line that is new to it."""
        if len(self.open) > _FEW:
            return False
        writable = (each for each in list(self.open.values()) if each.writable)
        return any(each.stores.note_present(frame) for each in writable)

    @property
    def is_any_fresh(self) -> bool:
        return any(each.fresh for each in self._concerned([]))

    def _likely_used(self) -> list[BufferMemory]:
        """As a proof begins. Their views come now too, since later ones would cut the queue."""
        found = [e for e in self.open.values() if not e.is_idle and e.memory.is_private]
        for each in found:
            each.accessed = each.is_idle = True
        return [each.memory for each in found]

    def _use_quietly(self, leased: Leased) -> None:
        leased.is_idle = False
        self._quiet.arrays[leased.memory] = partial(self._before_access, leased)
        self._quiet.may_wait = True

    def _before_access(self, leased: Leased) -> None:
        """Its `View` comes before the next op of any kind, while no call waits yet."""
        if self.open.get(leased.memory) is leased:
            leased.accessed, self._due[ref(leased.memory)] = True, None
            if leased.values is not None:
                leased.copy_values()

    def copy_values(self, held: Iterable[BufferMemory]) -> None:
        """After an op on these, so that its writes are not taken for the script's."""
        for memory in held:
            if leased := self.open.get(memory):
                leased.copy_values()

    def are_clear_of(self, calls: Collection[Call]) -> bool:
        """Whether the calls, however often repeated, touch nothing that the script can use."""
        quiet = self._quiet.arrays
        if not all(each in quiet for call in calls for each in call.stock.waits_on or ()):
            return False
        self._quiet.may_wait |= any(call.stock.waits_on for call in calls)
        if not self.open:
            return True
        buffers = self._buffers
        used = {buffers.memory(operand) for call in calls for operand in call.operands}
        used.update(call.swaps[0][name] for call in calls if call.swaps for name in call.swaps[1:])
        used.update([buffers.on_other_side(each) for each in used if each])
        held = [self.open[each] for each in self.open.keys() & used]
        if not all(each.memory in quiet for each in held):
            return False
        for each in held:
            self._use_quietly(each)
        return True

    def why_held(self, memory: BufferMemory) -> Fallback:
        """Why calls on this memory cannot wait, at the line that gave it to the script."""
        name, taken = memory.buffer.array, memory.oldest_lease
        if memory.buffer.origin is Origin.FOREIGN:
            entry = "data[field]" if memory.buffer.patch else f"dh.cpu_arrays[{name!r}]"
            return Fallback(
                f"{name!r} is an array of the script's own, so calls on it run at once: copy its "
                f"values instead, with {entry}[...] = values",
                memory.site,
            )
        if memory.exposed or taken is None:
            why, cure = "was made read-only", "leave it writable"
            if in_host_memory(memory.array) is None:
                why, cure = "is used by a CUDA graph of the script's", "leave graphs to graphdh"
            reason = f"{name!r} {why}, so calls on it run at once: {cure}"
            return Fallback(reason, self.open[memory].site)
        cure = "keep a copy instead, or delete the view before the loop"
        if taken.writable:
            cure = "take it again wherever you write to it; to read it later, keep a copy instead"
        if taken.site.via:  # as by `get_kernel_kwargs`, whose result a loop may have kept
            cure += "; delete any finished TimeLoop that was given it"
        return Fallback(
            f"the script still holds the {taken.name!r} that it took here, so calls on that memory "
            f"run at once, under whichever name a swap gives it: {cure}",
            taken.site,
        )

    def forget(self, memory: BufferMemory) -> None:
        self.open.pop(memory, None)

    def forget_all(self) -> None:
        self.open.clear()

    def _concerned(self, memories: list[BufferMemory | None]) -> list[Leased]:
        """Those of these memories that are leased, and those that are due, oldest first."""
        for key in list(self._due) if self._due else ():
            if (memory := key()) in self.open:
                memories.append(memory)
            else:
                self._due.pop(key, None)
        found = [self.open[each] for each in self.open.keys() & memories]
        return sorted(found, key=attrgetter("serial")) if len(found) > 1 else found

    def _watch(self, leased: Leased) -> None:
        """Leave it alone until a lease ends. If others live then, one of those is watched."""
        key = ref(leased.memory)
        self._due.pop(key, None)
        leased.watch = leased.memory.watch_lease(partial(self._due.__setitem__, key))
        if not leased.memory.leased:  # the last lease ended just now
            self._due[key] = None

    def _view(self, leased: Leased, just_taken: Sequence[BufferMemory]) -> Call:
        memory, buffer = leased.memory, leased.memory.buffer
        changed, mirrored, matched, ghosts = None, EMPTY, EMPTY, NOT_COMPARED
        line, is_marked = None, False
        if leased.values is not None:
            line, is_marked = leased.stores.written_at, ghost_marks.is_marked(memory)
            changed, mirrored = evidence.compare(memory, leased.values)
            equal, ghosts = self._wraps.compare(memory, changed, leased.stores.stored)
            mirrored |= equal
            # Did the script transfer cells by hand? Unless it took both copies, a few equal values
            # are chance, and would only blur a finding.
            other = self._buffers.on_other_side(memory)
            both = memory in just_taken and other in just_taken
            if other and (both or changed):
                matched = evidence.matching(memory, other, partly=both)
        name, stores = self._buffers.name_of(memory), (leased.stores.stored, leased.stored_at_site)
        facts = leased.writable, not leased.fresh, changed, mirrored, matched, *stores
        # This is on the path of every call on a held array, and ids are quick to hash.
        key = id(leased.site), id(buffer), name, facts, ghosts, id(line), is_marked
        if known := self._views.get(key):
            return known[0]
        target = Name(buffer.handling, name, buffer.side) if name and leased.fresh else buffer
        op = View(target, buffer.cells, *facts, **ghosts._asdict())
        op = replace(op, written_at=line, spares_ghosts=is_marked)
        site = line if line and op.held else leased.site
        call = self._calls.get(op, site, buffer.handling, detail=name or buffer.array)
        self._views[key] = call, (leased.site, buffer, line)
        return call
