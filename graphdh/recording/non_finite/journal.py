"""The calls since the arrays were last seen to be finite, with all that a replay of them needs.

    copy u   copy v                                   test: finite, so start again
      ▼        ▼                                        ▼
      exchange kernel swap ... exchange kernel swap ... │ ... ... ... ... │ ... ... ... ... │
                                                                          ▲                 ▲
                                              test: not finite, so go on, to see            replay
                                              whether the loop carries the value

An array is copied when a call first uses it, and again after the script has written it. A test
comes once the calls have done many times the work of that copying, so both cost a few per cent.
"""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple
from weakref import ref

import numpy as np

from graphdh.arrays import Array, HostArray, copy_of, on_host
from graphdh.gpu import OPEN_CAPTURES
from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Name, Operand
from graphdh.ir.kernel import Kernel
from graphdh.ir.loops import iterations, unrolled
from graphdh.ir.observations import NonFinite, Observations
from graphdh.ir.program import Program, walk
from graphdh.ir.region import Region
from graphdh.ir.resolve import resolve
from graphdh.recording.buffers import Buffers
from graphdh.recording.call import Call, Scalars
from graphdh.recording.foreign import array_of
from graphdh.recording.non_finite.kernel_view import domain_mask
from graphdh.recording.non_finite.lineages import line_of
from graphdh.recording.non_finite.replay import LONGEST_ITERATION, Replay, Step, Values
from graphdh.runtime.backends.stock import Index, indices
from graphdh.runtime.resources import Resources

_CALL_BYTES = 50_000
"""What Python takes for one call, as the memory traffic that takes as long."""
_FEW_CELLS = 16
_FIRST_SPACING, _SPACING = 8, 128
"""The work between two tests, in multiples of the work of copying each array once. It starts small
and doubles, so that NaNs which are there by design cost only a short replay."""
_LOOK_SPACING = 4
"""The same for a further test where the script looks at a result. That copies nothing."""
_SOURCE_SPACING = 16
"""The same where it also sets a few cells, which a script seldom does at the end of a case."""
_SPARE_BYTES = 1 << 25
"""For further copies of arrays that the script writes: this, or as much again as the first ones."""
_MOST_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8


@dataclass(slots=True)
class _Resolved:
    """A call on one set of buffers."""

    op: ops.Op
    line: Hashable
    work: int
    copied_in: int = -1
    """While this is the journal's `_edition`, all its buffers have a copy."""


class _Stretch(NamedTuple):
    """Calls that ran through the driver, still rolled."""

    body: tuple[ops.Node, ...]
    earlier_calls: Counter[Hashable]


class _Cells(NamedTuple):
    """What the script has put into a few cells of a buffer that has a copy."""

    buffer: Buffer
    where: Index
    values: HostArray

    def in_whole(self) -> Values:
        shape = self.buffer.shape + self.buffer.value_shape
        array, changed = np.zeros(shape, self.values.dtype), np.zeros(shape, np.bool_)
        array[self.where], changed[self.where] = self.values, True
        return Values(self.buffer, array, changed)


@lru_cache(maxsize=256)
def _boxes(cells: Region, value_shape: tuple[int, ...]) -> list[Index]:
    return list(indices(cells, value_shape))


class Journal:
    """It keeps no array of the script's alive. Its callers hold the recorder's lock."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._last_replay: Replay | None = None
        self._kernels: dict[Kernel, Callable[..., None]] = {}
        self._resolved: dict[Hashable, _Resolved] = {}
        self._calls = Counter[Hashable]()
        self._found: NonFinite | None = None
        self._unwatched: str | None = None
        self._is_open = True
        self._spacing, self._edition = _FIRST_SPACING, 0
        self._tolerated: dict[Buffer, float] = {}
        """How many non-finite values a replay has shown to be harmless."""
        self._entries: list[Step | Values | _Cells | _Stretch] = []
        self._start_again()

    def _start_again(self) -> None:
        last = self._entries[-LONGEST_ITERATION:]
        self._before = [each for each in last if isinstance(each, Step)]
        self._entries = []
        self._current: dict[Buffer, object] = {}
        """Those whose values a replay would know, each with a weak reference to its owner."""
        self._copied: set[Buffer] = set()
        self._writers: dict[Buffer, ops.Launch] = {}
        self._work = self._state_bytes = self._further_bytes = 0
        self._due = math.inf
        self._looked_at = self._suspect_since = 0
        """In work. The latter is 0 until a test has failed."""
        self._edition += 1

    # What the recorder tells it

    def before(self, call: Call, scalars: Scalars) -> None:
        """The call is about to run, on the arrays that its names denote now."""
        if not self._is_open or call.swaps:
            return
        if call.op.external:
            self.note_external(call.op)
            return
        key: Hashable = call
        for names, name in call.named:
            key = key, names[name].identity
        resolved = self._resolved.get(key) or self._resolved.setdefault(key, self._resolve(call))
        if self._work > self._due and not OPEN_CAPTURES:
            with self._harmless():
                self._test()
        if resolved.copied_in != self._edition or OPEN_CAPTURES:
            if not self._admit([resolved.op], {}):
                return
            resolved.copied_in = self._edition
        earlier = self._calls[resolved.line]
        self._entries.append(Step(resolved.op, scalars, earlier))
        self._calls[resolved.line] = earlier + 1
        self._work += resolved.work

    def before_program(self, program: Program, resources: Resources) -> None:
        """The driver is about to run it."""
        if self._is_open and self._work > self._due:
            with self._harmless():
                self._test()
        body = resolve(program).body if self._is_open else ()
        self._kernels.update(resources.kernels)
        if self._admit([op for op, _ in walk(body) if not op.external], resources.arrays):
            self._entries.append(_Stretch(body, self._calls.copy()))
            self._count(body)

    def after_iterations(self, program: Program, done: int) -> None:
        """The loop at the end of the last program was left after so many iterations."""
        *binds, loop = program.body
        last = self._entries[-1] if self._entries else None
        if isinstance(loop, ops.Loop) and done < loop.count and isinstance(last, _Stretch):
            body = resolve(Program((*binds, *iterations(loop, 0, done)))).body
            self._entries[-1], self._calls = last._replace(body=body), last.earlier_calls.copy()
            self._count(body)

    def note_external(self, op: ops.Op) -> None:
        """The script, or something else that cannot be replayed, had a turn with the arrays."""
        is_source = self._is_open and self._note_cells(op)
        for effect in op.effects if self._is_open and not is_source else ():
            if effect.must_write or (effect.may_write and op.unseen):
                self.note_write(self._buffer(effect.operand))
        # A result that the script looks at may be the last before it starts the next case.
        is_look = not (isinstance(op, ops.View) and op.held) and not self._suspect_since
        spacing = _SOURCE_SPACING if is_source else _LOOK_SPACING
        if is_look and self._work > self._looked_at + spacing * self._state_bytes:
            self._looked_at = self._work
            with self._harmless():
                self._suspect()

    def _note_cells(self, op: ops.Op) -> bool:
        """If a view has changed only a few cells, copy those and not the array."""
        if not (isinstance(op, ops.View) and op.changed and op.changed.size <= _FEW_CELLS):
            return False
        memory = self._buffers.memory(op.target)
        if not (memory and memory.buffer in self._current and type(memory.array) is np.ndarray):
            return False
        if memory.array.dtype.kind != "f":
            return False
        for index in _boxes(op.changed, memory.buffer.value_shape):
            self._entries.append(_Cells(memory.buffer, index, memory.array[index].copy()))
        return True

    def note_write(self, buffer: Buffer | None, *_: object) -> None:
        if buffer in self._current:
            del self._current[buffer]
            self._edition += 1

    def note_dropped(self, buffer: Buffer) -> None:
        """Its array is about to go. If it is finite, that needs no replay to be known."""
        if buffer in self._writers and not self._exceeds(buffer):
            del self._writers[buffer]

    def observations(self) -> Observations:
        """Of the run so far. It may go on."""
        found = self._found
        with self._harmless():
            if self._suspect_since or any(map(self._exceeds, self._writers)):
                found = self._conclude()
        return Observations(found, self._unwatched)

    def clear(self) -> None:
        """Forget the run so far. Whatever is not finite by now counts as the script's."""
        self.close()
        self._is_open, self._found, self._unwatched = True, None, None
        self._calls.clear()
        self._tolerated.clear()

    def close(self) -> None:
        """Give up the copies."""
        self._is_open, self._last_replay = False, None
        self._start_again()

    # Keeping it

    def _buffer(self, operand: Operand) -> Buffer | None:
        if not isinstance(operand, Name):
            return operand
        memory = self._buffers.memory(operand)
        return memory.buffer if memory else None

    def _array(self, buffer: Buffer) -> Array | None:
        """None if the script has dropped it. Only a replay can then test it."""
        memory = self._buffers.memory(buffer)
        return memory.array if memory else array_of(buffer, self._buffers.owner(buffer))

    def _resolve(self, call: Call) -> _Resolved:
        op = call.op.rebound(lambda each: self._buffer(each) or each)
        if isinstance(op, ops.Launch) and call.stock.kernel:
            self._kernels[op.kernel] = call.stock.kernel
        return _Resolved(op, line_of(op), _work(op))

    def _count(self, body: tuple[ops.Node, ...]) -> None:
        for op, times in walk(body):
            self._calls[line_of(op)] += times
            self._work += times * _work(op)

    def _admit(self, new: list[ops.Op], arrays: Mapping[Buffer, Array]) -> bool:
        """Copy what the ops need. If they can't be replayed, the script counts as their writer."""
        needed = dict.fromkeys(effect.buffer for op in new for effect in op.effects)
        replayable = (
            self._is_open
            and not OPEN_CAPTURES  # They go into a graph of the script's, and do not run now.
            and not any(op.unseen or op.has_peers for op in new)
            and all(each in self._current or self._copy(each, arrays.get(each)) for each in needed)
        )
        for op in new:
            for buffer in (effect.buffer for effect in op.effects if effect.may_write):
                if not replayable:
                    self.note_write(buffer)
                elif isinstance(op, ops.Launch) and buffer.dtype.startswith("float"):
                    self._writers[buffer] = op
        return replayable

    def _copy(self, buffer: Buffer, array: Array | None = None) -> bool:
        owner = self._buffers.owner(buffer)
        if array is None and (array := self._array(buffer)) is None:
            return False
        if buffer in self._copied:
            self._further_bytes += buffer.nbytes + _CALL_BYTES // 50
        else:
            self._copied.add(buffer)
            self._state_bytes += buffer.nbytes + _CALL_BYTES
        with self._harmless():
            if self._state_bytes > _MOST_BYTES:
                raise MemoryError("copies of the arrays would take over an eighth of the memory")
            self._entries.append(Values(buffer, copy_of(array)))
        if not self._is_open:
            return False
        self._current[buffer] = owner and ref(owner, partial(self.note_write, buffer))
        spare = max(_SPARE_BYTES, self._state_bytes) * (2 if self._suspect_since else 1)
        due = 2 * self._suspect_since or self._spacing * self._state_bytes
        self._due = 0 if self._further_bytes > spare else due
        return True

    # Testing and replaying

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        """Whatever goes wrong here, the script goes on. The checks then say what was not traced."""
        try:
            yield
        except Exception as error:
            self._unwatched = f"{type(error).__name__}: {error}"
            self.close()

    def _test(self) -> None:
        if self._suspect_since or any(self._array(each) is None for each in self._writers):
            replay = self._last_replay = Replay(self._kernels, self._last_replay)
            self._found = replay.run(self._steps())
            if self._found:
                self.close()
                return
            self._tolerated |= replay.finish()
        elif self._suspect():
            return
        self._spacing = min(2 * self._spacing, _SPACING)
        self._start_again()

    def _suspect(self) -> bool:
        """Test the arrays. If one fails, the replay comes after as much work again."""
        if any(map(self._exceeds, self._writers)):
            self._suspect_since, self._due = self._work, 2 * self._work
        return bool(self._suspect_since)

    def _exceeds(self, buffer: Buffer) -> bool:
        """Whether its domain may hold more non-finite values than are known to be harmless."""
        if (tolerated := self._tolerated.get(buffer, 0)) == math.inf:
            return False
        if (array := self._array(buffer)) is None:
            return True
        if (finite := np.isfinite(on_host(array))).all():
            return False
        return bool((domain_mask(buffer, self._writers[buffer]) & ~finite).sum() > tolerated)

    def _conclude(self) -> NonFinite | None:
        """A script that tests its results stops at the first NaN, before the loop has carried it
        round. So at the end of a run, the replay repeats the loop's last iteration."""
        used = {effect.buffer for step in self._before for effect in step.op.effects}
        for buffer in used - self._copied:
            self._copy(buffer)
        replay = Replay(self._kernels, self._last_replay)
        return replay.run(self._steps()) or replay.repeat_last_iteration(self._before)

    def _steps(self) -> Iterator[Step | Values]:
        for buffer in self._copied - self._current.keys():  # The script may have mended these.
            self._copy(buffer)
        for entry in self._entries:
            if not isinstance(entry, _Stretch):
                yield entry.in_whole() if isinstance(entry, _Cells) else entry
                continue
            calls = entry.earlier_calls.copy()
            for op in unrolled(entry.body):
                if op.effects and not op.external:
                    yield Step(op, {}, calls[line_of(op)])
                    calls[line_of(op)] += 1


def _work(op: ops.Op) -> int:
    cells = ((e.may_read.size + e.may_write.size) * e.buffer.itemsize for e in op.effects)
    return _CALL_BYTES + sum(cells)
