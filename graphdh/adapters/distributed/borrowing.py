"""Inserts the exchanges that a serial script has no reason to make.

A kernel that reads borrowed cells gets an exchange before it, if on any rank they are

    stale      a kernel has written their originals since (mpi/freshness.py), or
    in doubt   the script has had the array, and a checksum shows that they differ from those

An inserted exchange copies each cell from its owner, so a periodic ghost cell that the script has
left out of date stays so. Each rank keeps its own account, and the ranks meet to compare.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from enum import IntEnum
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from graphdh.adapters.distributed.exchange import differing, refresh_call
from graphdh.adapters.distributed.kernels import Invocation
from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Name, Operand
from graphdh.ir.region import Region
from graphdh.mpi import freshness, routes
from graphdh.mpi.freshness import Need, Update
from graphdh.mpi.meetings import MEETINGS, NO_OFFER, Offer, highest, together
from graphdh.recording.call import Call
from graphdh.recording.captured_body import CapturedBody
from graphdh.recording.memory import BufferMemory, geometry
from graphdh.recording.recorder import Recorder

_ALL_LAYERS = 1 << 16


class Staleness(IntEnum):
    FRESH = 0
    IN_DOUBT = 1
    STALE = 2


class _Described(NamedTuple):
    """What a call means to the other ranks."""

    what: str | None = None
    """Its name in an error, if all ranks must make it together."""
    needs: Sequence[Need] = ()
    update: Update | None = None


class Borrowing:
    """Follows the calls of one recorder. Its callers hold that recorder's lock."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._depths: freshness.Depths = {}
        self._checked: dict[Buffer, int] = {}
        """For a buffer that is not in doubt: its count of writable leases when that was settled."""
        self._described: dict[Call, _Described] = {}
        self._refreshes: dict[Hashable, Call] = {}
        self._needs: dict[Call, Need] = {}
        """What each refresh in a captured body is there for."""

    def before(self, call: Call, offer: Offer = NO_OFFER) -> int:
        """The call is about to be recorded, unless the `offer` is taken as for `require`."""
        what, needs, update = self._description(call)
        detail = partial(self._signature, call)
        iterations = self.require(needs, what, call.site, detail, offer) if what else 0
        if update and not iterations and self._recorder.captured is None:
            self._apply(call, update)
        return iterations

    def is_collective(self, call: Call) -> bool:
        return bool(self._description(call).what)

    def require(
        self,
        needs: Sequence[Need],
        what: str,
        site: ops.Site,
        detail: Callable[[], object] = str,
        offer: Offer = NO_OFFER,
    ) -> int:
        """Meet the other ranks for a collective call, and bring what it needs up to date.

        But if all offer the same loop in its place, this only gives the iterations that all have.
        In a captured body, the needs are only noted.
        """
        recorder = self._recorder
        if recorder.captured is not None:
            for need in needs:
                refresh = self._refresh_call(site, need.operand)
                self._needs[refresh] = max(need, self._needs.get(refresh, need), key=itemgetter(1))
                recorder.submit(refresh)
            return 0
        own = [self.staleness(self._memory(need.operand), need.depth) for need in needs]
        worst, iterations = MEETINGS.meet_offering(offer, what, max(own, default=0), detail())
        if worst and not iterations:
            agreed = zip(*together(what).allgather(own), strict=True) if own[1:] else [[worst]]
            levels = {
                self._memory(n.operand): max(each) for n, each in zip(needs, agreed, strict=True)
            }
            outdated = self.outdated(levels, what)
            for need in needs:
                if self._memory(need.operand) in outdated:
                    outdated.remove(self._memory(need.operand))
                    recorder.submit(self._refresh_call(site, need.operand))
        return iterations

    def staleness(self, memory: BufferMemory, depth: int) -> Staleness:
        """On this rank, of so many borrowed layers."""
        if self._depth(memory.buffer) < depth:
            return Staleness.STALE
        return Staleness.IN_DOUBT if self._is_in_doubt(memory) else Staleness.FRESH

    def outdated(self, levels: dict[BufferMemory, int], what: str) -> list[BufferMemory]:
        """Those that need an exchange, given the worst staleness on any rank. It is collective."""
        doubted = [memory for memory, level in levels.items() if level == Staleness.IN_DOUBT]
        if doubted:
            self._recorder.flush()
        differ = differing(doubted, what)
        for memory in set(doubted) - set(differ):
            self._settle(memory)
        return [m for m, level in levels.items() if level == Staleness.STALE or m in differ]

    def before_loop(
        self, body: CapturedBody, detail: object, fill_values: object = None
    ) -> tuple[CapturedBody, Callable[[int], None]]:
        """The body with only the exchanges that it needs in each iteration; it makes those that
        are needed once. The function is to hear of the iterations that have run.

        The `detail` must be the same on all ranks. `fill_values` stands for those that change.
        """
        entries = [self._entry(call) for call in body.calls]
        memories = {operand: self._memory(operand) for operand in _operands(entries)}
        names = {name: each.buffer for name, each in memories.items() if isinstance(name, Name)}
        used = {each.buffer: each for each in memories.values()}
        common = [(self._description(call).what, self._signature(call)) for call in body.calls]
        ranks = together("a time loop", ([each for each in common if each[0]], detail))
        accounts = ranks.allgather(
            [(self._depth(b), self._is_in_doubt(m)) for b, m in used.items()]
        )
        levels: dict[BufferMemory, int] = {}
        for (buffer, memory), account in zip(
            used.items(), zip(*accounts, strict=True), strict=True
        ):
            self._depths[buffer] = min(depth for depth, _ in account)
            levels[memory] = bool(self._depths[buffer]) and any(doubt for _, doubt in account)
        for memory in self.outdated(levels, "a time loop"):
            self._depths[memory.buffer] = 0

        uneven = self._fills_differ(body.calls, fill_values)
        loop = freshness.Loop(entries, names, used, exchanges_always=uneven)
        for buffer in loop.to_exchange_first({buffer: self._depths[buffer] for buffer in used}):
            self.refresh(used[buffer], None)
        depths = {buffer: self._depths[buffer] for buffer in used}
        completed = copy(body)
        completed.entries = [
            each
            for position, each in enumerate(body.entries)
            if position in loop.exchanged or not isinstance(entries[position], Need)
        ]

        def advance(iterations: int) -> None:
            loop.advance(depths, iterations)
            self._depths.update(depths)
            if uneven:
                self._checked.clear()

        return completed, advance

    def _fills_differ(self, calls: Iterable[Call], values: object) -> bool:
        """Whether a loop's fills may give a borrowed cell another value than its owner gets."""
        fills = [
            (self._memory(op.target).buffer, op, call.scalars)
            for call in calls
            if isinstance(op := call.op, ops.Fill) and self._is_shared(op.target)
        ]
        what = repr([(op.target.array, scalars, values) for _, op, scalars in fills])
        own = [routes.shared(buffer, op.cells) for buffer, op, _ in fills]
        whats, cells = zip(*together().allgather((what, own)), strict=True)
        if len(set(whats)) > 1:
            return True
        if not fills:
            return False
        wanted = (
            Region.union(of_ranks) & routes.shared(buffer, buffer.cells)
            for (buffer, _, _), of_ranks in zip(fills, zip(*cells, strict=True), strict=True)
        )
        return bool(highest(list(wanted) != own))

    def refresh(self, memory: BufferMemory, site: ops.Site | None) -> None:
        """Exchange its borrowed cells now. Without a `site`, for the script's present line."""
        recorder, buffer = self._recorder, memory.buffer
        name = recorder.buffers.name_of(memory) if recorder.captured is None else None
        operand = Name(buffer.handling, name, buffer.side) if name else buffer
        with recorder.outside_capture():
            recorder.submit(refresh_call(recorder, operand, site))

    def _refresh_call(self, site: ops.Site, operand: Operand) -> Call:
        key = site.place, operand, geometry(self._memory(operand).buffer)
        if key not in self._refreshes:
            self._refreshes[key] = refresh_call(self._recorder, operand, site)
        return self._refreshes[key]

    # What calls do

    def _description(self, call: Call) -> _Described:
        if call not in self._described:
            self._described[call] = self._describe(call)
        return self._described[call]

    def _describe(self, call: Call) -> _Described:
        op = call.op
        shared = [effect for effect in op.effects if self._is_shared(effect.operand)]
        match op:
            case ops.Launch() if isinstance(kernel := call.stock.kernel, Invocation) and shared:
                if not (sweep := kernel.local.sweep):  # Only some ranks call a boundary's kernel.
                    return _Described()
                operands = {each.field: each.effect.operand for each in op.arguments}
                reads = tuple((operands[field], reach) for field, reach in sweep.reads.items())
                writes = tuple(operands[field] for field in sweep.writes)
                needs = [Need(operand, reach) for operand, reach in reads if reach]
                return _Described(
                    f"kernel {op.kernel.name!r}", needs, Update(reads, writes, sweep.layers)
                )
            case ops.Exchange(target) if shared and op.inserted is not ops.Inserted.FROM_BOUNDARY:
                what = None if op.inserted else f"an exchange of {target.array!r}"
                return _Described(what, (), Update((), (target,), _ALL_LAYERS, replaces=True))
            case ops.Transfer(source, target) if shared:
                return _Described(update=Update(((source, 0),), (target,), _ALL_LAYERS, True))
            case ops.Fill() | ops.HostCall() if written := [e for e in shared if e.may_write]:
                whole = all(e.must_write == self._memory(e.operand).buffer.cells for e in written)
                writes = tuple(effect.operand for effect in written)
                return _Described(update=Update((), writes, _ALL_LAYERS, whole))
        return _Described()

    def _entry(self, call: Call) -> freshness.Entry:
        if isinstance(call.op, ops.Fill):  # Unless fills differ among ranks, it spoils nothing.
            return None
        if isinstance(call.op, ops.Swap):
            return call.op if self._is_shared(call.op.first) else None
        return self._needs.get(call) or self._description(call).update

    def _apply(self, call: Call, update: Update) -> None:
        read = [self._memory(operand) for operand, _ in update.reads]
        written = [self._memory(operand) for operand in update.writes]
        operands = (*(operand for operand, _ in update.reads), *update.writes)
        names = {}
        for operand, memory in zip(operands, (*read, *written), strict=True):
            self._depths.setdefault(memory.buffer, memory.buffer.ghost_layers)
            if isinstance(operand, Name):
                names[operand] = memory.buffer
        update.apply(names, self._depths)
        # The ranks may fill with different values, and doubt goes wherever values go.
        doubts = isinstance(call.op, ops.Fill | ops.HostCall) or any(map(self._is_in_doubt, read))
        for memory in written:
            if doubts:
                self._checked.pop(memory.buffer, None)
            elif update.replaces:
                self._settle(memory)

    def _signature(self, call: Call) -> object:
        """What must be the same on all ranks: its memories, and a serial script's scalars."""
        memories = filter(None, map(self._recorder.buffers.memory, call.operands))
        arrays = [(each.buffer.array, each.buffer.generation) for each in memories]
        return arrays, has_common_scalars(call) and [*call.scalars.values(), *call.op.scalars]

    # The account

    def _depth(self, buffer: Buffer) -> int:
        return self._depths.get(buffer, buffer.ghost_layers)

    def _is_in_doubt(self, memory: BufferMemory) -> bool:
        return self._checked.get(memory.buffer) != memory.writable_leases

    def _settle(self, memory: BufferMemory) -> None:
        """Its borrowed cells are right. While the script holds it, that can change at any time."""
        self._checked[memory.buffer] = -1 if memory.leased else memory.writable_leases

    def _is_shared(self, operand: Operand) -> bool:
        memory = self._recorder.buffers.memory(operand)
        return bool(memory and memory.buffer.block and memory.buffer.block.split)

    def _memory(self, operand: Operand) -> BufferMemory:
        memory = self._recorder.buffers.memory(operand)
        assert memory
        return memory


def has_common_scalars(call: Call) -> bool:
    """Whether it is a serial script's sweep, to which all ranks must pass the same."""
    kernel = call.stock.kernel
    return isinstance(kernel, Invocation) and kernel.for_serial_script and bool(kernel.local.sweep)


def _operands(entries: Iterable[freshness.Entry]) -> Iterable[Operand]:
    for entry in entries:
        if isinstance(entry, Update):
            yield from (*(operand for operand, _ in entry.reads), *entry.writes)
        elif isinstance(entry, ops.Swap):
            yield from (entry.first, entry.second)
        elif entry:
            yield entry.operand
