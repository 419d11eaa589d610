"""Launches that the host issues together, and the block of device memory with all their words."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphdh.codegen.cuda.units import ScalarWord, Unit
from graphdh.ir.buffer import Buffer
from graphdh.planning.launches import Group
from graphdh.runtime.backends.cuda.graphs import KernelLaunch, Launches

Words: TypeAlias = NDArray[np.int64]


class _SlotWords(NamedTuple):
    """The words that hold one slot's scalars."""

    places: Words
    executions: Words
    """For each place, counted from the slot's first execution in the batch."""
    columns: Words


class _Layout(NamedTuple):
    constants: Words
    starts: list[int]
    """Of each launch's words."""
    addresses: Mapping[Buffer, list[int]]
    slots: Mapping[int, _SlotWords]
    executions: Mapping[int, int]
    """Of each slot, in the whole batch."""


class Batch:
    """So many `rounds` of some groups, each with its kernel."""

    def __init__(self, groups: Sequence[Group], units: Sequence[Unit], rounds: int = 1) -> None:
        self.groups, self._units, self.rounds = groups, units, rounds

    def times(self, rounds: int) -> Batch:
        return Batch(self.groups, self._units, rounds)

    def launches(self, addresses: Mapping[Buffer, int]) -> Launches:
        """All that a graph of the batch would hold fixed."""
        starts, rounds = iter(self._layout.starts), []
        for _ in range(self.rounds):
            each = (
                KernelLaunch(
                    *(unit.text, unit.name, *unit.grid),
                    tuple(addresses[buffer] for buffer in unit.arrays),
                    *(next(starts), group.stream, group.waits),
                )
                for group, unit in zip(self.groups, self._units, strict=True)
            )
            rounds.append(tuple(each))
        return Launches(tuple(rounds), len(self._layout.constants))

    def words(self, addresses: Mapping[Buffer, int]) -> Words:
        """All but the scalars."""
        words = self._layout.constants.copy()
        for buffer, places in self._layout.addresses.items():
            words[places] = addresses[buffer]
        return words

    def take_scalars(self, words: Words, rows: Mapping[int, Words], done: Counter[int]) -> None:
        """Put in those of the next executions. `done` counts the executions of each slot.

        Each slot has a row for each execution, and its last row repeats for ever.
        """
        for slot, (places, executions, columns) in self._layout.slots.items():
            table = rows[slot]
            words[places] = table[np.minimum(done[slot] + executions, len(table) - 1), columns]
        done.update(self._layout.executions)

    @cached_property
    def _layout(self) -> _Layout:
        constants, starts, shared = list[int](), list[int](), dict[Unit, int]()
        addresses, done = defaultdict[Buffer, list[int]](list), Counter[int]()
        scalars = defaultdict[int, list[tuple[int, int, int]]](list)
        for group, unit in [*zip(self.groups, self._units, strict=True)] * self.rounds:
            starts.append(shared.get(unit, len(constants)))
            if unit in shared:
                continue
            executions = {}
            for number, op in enumerate(group.ops):
                if op.slot is not None:
                    executions[number] = op.slot, done[op.slot]
                    done[op.slot] += 1
            if not executions:
                shared[unit] = starts[-1]
            for word in unit.words:
                if isinstance(word, ScalarWord):
                    slot, execution = executions[word.op]
                    scalars[slot].append((len(constants), execution, word.scalar))
                elif isinstance(word, Buffer):
                    addresses[word].append(len(constants))
                constants.append(word if isinstance(word, int) else 0)
        slots = {slot: _SlotWords(*np.array(found).T) for slot, found in scalars.items()}
        return _Layout(np.array(constants or [0], np.int64), starts, addresses, slots, done)
