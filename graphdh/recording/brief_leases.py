"""Leases that end before the next call, as in `dh.cpu_arrays["u"][source] += pulse`.

A script that does this in every step would spend most of its time in `Leases`, which prepares for
a view that is kept. But what is recorded for leases that were dropped depends only on the lines
that took them. So here they are just listed, and the list leads through a tree to the `View` ops
that it came to last time:

    no lease ─► line 28 took "u" ─► line 23 took "u" and stored a cell ─► [view u]
             └► line 31 took "v" ─► [view v]

If any is still alive at the next call, `Leases` takes them all over, as if it had given them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import FrameType
from typing import NamedTuple

import numpy as np

from graphdh.arrays import Array, HostArray
from graphdh.ir.ops import Window
from graphdh.recording import evidence
from graphdh.recording.buffers import Buffers, Names
from graphdh.recording.call import Call
from graphdh.recording.call_log import CallLog
from graphdh.recording.instructions import Epoch, InstructionCache
from graphdh.recording.leases import Leased, Leases, Taking
from graphdh.recording.memory import BufferMemory, Taken
from graphdh.recording.sites import user_frame
from graphdh.recording.stores import NO_STORES, Ahead

_MOST_TAKEN = 8
"""running.hpp has the same limit."""
_MOST_NODES = 4096
_BETWEEN_LENDINGS = 64


class _Node(dict[Hashable, "_Node"]):
    views: list[Call] | None = None


class Lending(NamedTuple):
    """What a gate needs to give a brief lease. running.hpp reads these fields by position."""

    names: Names
    name: str
    arguments: tuple[Window | None, bool, Taken]
    """Those of `BufferMemory.lease`."""
    edge: tuple[Taking, Ahead]
    is_whole: bool
    prepare: Callable[[FrameType, BufferMemory], bool] | None
    """Copies the values under `check`. False if the script is about to store into other cells."""


class BriefLeases:
    """running.hpp does what `give` and `settle` do, as far as the tree is known."""

    def __init__(self, leases: Leases, log: CallLog, buffers: Buffers, epoch: Epoch) -> None:
        self._leases, self._log, self._buffers = leases, log, buffers
        self._takings: InstructionCache[Taking] = InstructionCache(epoch)
        self.taken: list[tuple[BufferMemory, Taking, Ahead]] = []
        """Since the last call."""
        self.wholes: list[HostArray] = []
        """Kept until the next call, in case the script changes a flag on one."""
        self.node = self.root = _Node()
        self._nodes = 0
        self._values: dict[BufferMemory, HostArray] | None = None
        """Under `check`: those from before the script could write."""
        self._merged: dict[Hashable, list[Leased]] = {}
        """Under `check`: by a node and its arrays, which it keeps alive until `let_go`."""

    def give(
        self,
        memory: BufferMemory,
        name: str | None,
        window: Window | None,
        writable: bool,
        check: bool,
    ) -> Array:
        """A lease for the script. With `check`, its writes are found by comparing values."""
        buffer, frame = memory.buffer, user_frame()
        name = name or self._buffers.name_of(memory)
        subject = buffer.handling, buffer.side, name, window, writable
        taking = self._takings.at(frame, subject) if name else None
        if taking is None:
            taking = self._takings.put(subject, Taking(name or buffer.array, window, writable))
        view = memory.lease(window, writable, taking.taken)
        if not self._log.is_open:
            return view
        ahead = NO_STORES
        if stores := taking.stores:
            ahead = stores.constant or stores.find(frame, buffer, memory.array, view)
        if check != (self._values is not None):
            self.hand_over()
            self._values = {} if check else None
            self._start_new_tree()
        may_last = memory.exposed or memory in self._leases.open or len(self.taken) > _MOST_TAKEN
        if check and stores and not (ahead.at_once or taking.is_followed):
            self._leases.follow_stores(taking)
            may_last = True
        # The checks want to know which side was written first, and whether both now agree.
        has_twin = check and self._buffers.on_other_side(memory)
        if may_last or has_twin or not (name and isinstance(view, np.ndarray)):
            self.hand_over()
            self._leases.take_over(memory, taking, ahead, self._values)
            return view
        if check and writable:
            self._copy_values(memory)
        self.taken.append((memory, taking, ahead))
        if taking.is_whole:
            self.wholes.append(view)
        node = self.node.get((taking, ahead))
        if node is None:
            node = self.node[taking, ahead] = _Node()
            self._nodes += 1
        self.node = node
        return view

    def _copy_values(self, memory: BufferMemory) -> None:
        if self._values is not None and memory not in self._values:
            self._values[memory] = evidence.snapshot(memory)

    def last_lending(self, name: str, window: Window | None) -> Lending | None:
        """For the lease that was just given, if that is brief and comes often."""
        if not self.taken or self.taken[-1][0].buffer.block:  # Under MPI each call is looked at.
            return None
        memory, taking, ahead = self.taken[-1]
        taking.times += 1
        stores, (_, _, writable) = taking.stores, taking.taken
        if taking.times % _BETWEEN_LENDINGS or (stores and not stores.constant and window):
            return None

        varying = stores if stores and not stores.constant else None
        compares = writable and self._values is not None

        def prepare(frame: FrameType, memory: BufferMemory) -> bool:
            if varying and varying.find(frame, memory.buffer, memory.array, memory.array) != ahead:
                return False
            if compares:
                self._copy_values(memory)
            return True

        return Lending(
            self._buffers.names(memory.buffer.handling, memory.buffer.side),
            name,
            (window, writable, taking.taken),
            (taking, ahead),
            taking.is_whole,
            prepare if varying or compares else None,
        )

    def settle(self) -> None:
        """Before a call: record the leases if they have all ended. Nothing may be waiting."""
        if not _are_writable(self.wholes):
            self.hand_over()
            return
        self.wholes.clear()
        for memory, _, _ in self.taken:
            if memory.leased:
                self.hand_over()
                return
        if self._values is not None:
            key = id(self.node), *[memory.identity for memory, _, _ in self.taken]
            if (merged := self._merged.get(key)) is None:
                merged = self._merged[key] = self._leases.merged(self.taken, check=True)
            views = [self._leases.view_of_ended(each, self._values[each.memory]) for each in merged]
        elif self.node.views is None:
            merged = self._leases.merged(self.taken, check=False)
            views = self.node.views = [self._leases.view_of_ended(each, None) for each in merged]
        else:
            views = self.node.views
        for view in views:
            self._log.append(view)
        self.forget()

    def hand_over(self) -> None:
        for memory, taking, ahead in self.taken:
            self._leases.take_over(memory, taking, ahead, self._values)
        self.forget()

    def forget(self) -> None:
        self.taken.clear()
        self.wholes.clear()
        if self._values:
            self._values.clear()
        if self._nodes > _MOST_NODES:
            self._start_new_tree()
        self.node = self.root

    def let_go(self) -> None:
        """Of all arrays but those taken since the last call."""
        self._merged.clear()

    def _start_new_tree(self) -> None:
        self.node = self.root = _Node()
        self._nodes = 0
        self._merged.clear()


def _are_writable(views: list[HostArray]) -> bool:
    for view in views:  # noqa: SIM110 (a generator would take three times as long)
        if not view.flags.writeable:
            return False
    return True
