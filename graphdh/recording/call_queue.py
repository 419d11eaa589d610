"""The recorded calls, as a sequence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from operator import index as as_index
from typing import overload

from graphdh.ir.rolling import length, split, unroll
from graphdh.recording.call import Call, Items, LoopRun, Symbol
from graphdh.recording.call_records import record_of
from graphdh.recording.lowering import executions
from graphdh.recording.recorder import Recorder
from graphdh.records import KernelCall, Record, TimeloopRun


class CallQueue(Sequence[Record]):
    """A read-only, live sequence of records. They are stored rolled, and made when asked for."""

    def __init__(
        self, recorder: Recorder, items: Callable[[], Items], earlier: Callable[[], Counter[Call]]
    ) -> None:
        """`earlier` says how often each call ran before these. That is where its scalars start."""
        self._recorder, self._items, self._earlier = recorder, items, earlier

    def __len__(self) -> int:
        return length(self._items())

    def __iter__(self) -> Iterator[Record]:
        return self._from(0)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        positions = range(len(self))
        if isinstance(index, slice):
            chosen = positions[index]
            if chosen.step == 1:
                return list(islice(self._from(chosen.start), len(chosen)))
            return [next(self._from(position)) for position in chosen]
        if not -len(positions) <= as_index(index) < len(positions):
            raise IndexError(f"there is no call {index} in a queue of {len(positions)}")
        return next(self._from(positions[index]))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CallQueue | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __hash__(self) -> int:
        return 0  # it grows; records that hold one are hashed by their other fields

    def __repr__(self) -> str:
        return f"<call queue of {len(self):,} calls>"

    def _from(self, start: int) -> Iterator[Record]:
        halves: tuple[Items, Items] = split(self._items(), start)
        done = self._earlier() + executions(halves[0])
        symbols: Iterator[Symbol] = unroll(halves[1])
        for symbol in symbols:
            if isinstance(symbol, LoopRun):
                yield self._loop_run(symbol, Counter(done))
                done.update(executions(symbol.items))
            else:
                yield record_of(self._recorder, symbol, done[symbol])
                done[symbol] += 1

    def _loop_run(self, run: LoopRun, earlier: Counter[Call]) -> TimeloopRun:
        records = (record_of(self._recorder, call, 0) for call in executions(run.items))
        asts = dict.fromkeys(each.kernel.kernel for each in records if isinstance(each, KernelCall))
        calls, site = CallQueue(self._recorder, lambda: run.items, lambda: earlier), run.site
        return TimeloopRun(
            run.time_steps, calls, run.loop, tuple(asts), file=site.file, line=site.line
        )
