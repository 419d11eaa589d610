"""Remembers what each of the script's bytecode instructions did last time.

Working out an op takes tens of microseconds or more, and a step on a small grid takes about ten.
But a loop runs the same instructions again and again, and each mostly means what it meant before.

An instruction that is reached through other callers is another place in the script. So inside a
function, the entry for an instruction is a tree with one level for each frame above it:

    (instruction in step(), subject) ─► instruction in advance() ─► line 30 ─► value
                                                                 └► line 31 ─► value
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import CodeType, FrameType
from typing import Any, Generic, TypeVar

from graphdh.recording.sites import STEPPING, calling_frames, is_time_step, user_frame

T = TypeVar("T")


class Epoch:
    """Ends when layouts or boundaries change, after which the same line may mean another op."""

    def __init__(self) -> None:
        self.number = 0

    def end(self) -> None:
        self.number += 1


class _ByCaller(dict[int, Any]):
    """A level of that tree. A code object has its instructions inside it, so its id plus an
    instruction's offset is a key that no other instruction has."""


class InstructionCache(Generic[T]):
    """Values by instruction and `subject`, which is whatever else they depend on."""

    __slots__ = ("_codes", "_epoch", "_filled_in", "_values")

    def __init__(self, epoch: Epoch) -> None:
        self._epoch, self._filled_in = epoch, epoch.number
        self._values: dict[Hashable, Any] = {}
        # Code is slow to hash, so its id is the key. Keeping it keeps that id from being reused.
        self._codes: dict[int, CodeType] = {}

    def at(self, frame: FrameType, subject: Hashable) -> T | None:
        """For the instruction that this frame is running."""
        if self._filled_in != self._epoch.number:
            return None
        found = self._values.get((frame.f_lasti + id(frame.f_code), subject))
        while type(found) is _ByCaller:
            if (frame := frame.f_back) is None:  # type: ignore[assignment]
                return None
            found = found.get(frame.f_lasti + id(frame.f_code))
        return found

    def get(self, subject: Hashable) -> T | None:
        """For the instruction that the script is running."""
        return self.at(user_frame(), _in_a_step(subject) if STEPPING else subject)

    def put(self, subject: Hashable, value: T) -> T:
        if self._filled_in != self._epoch.number:
            self._values.clear()
            self._filled_in = self._epoch.number
        frames = calling_frames(user_frame())
        self._codes.update((id(frame.f_code), frame.f_code) for frame in frames)
        innermost, *callers = (frame.f_lasti + id(frame.f_code) for frame in frames)
        level: dict[Any, Any] = self._values
        key: Hashable = innermost, _in_a_step(subject)
        for caller in callers:
            if type(level.get(key)) is not _ByCaller:
                level[key] = _ByCaller()
            level, key = level[key], caller
        level[key] = value
        return value

    def get_or_make(self, subject: Hashable | None, make: Callable[[], T]) -> T:
        """Nothing is remembered without a subject."""
        if subject is None:
            return make()
        found = self.get(subject)
        return self.put(subject, make()) if found is None else found


def _in_a_step(subject: Hashable) -> Hashable:
    """A line that runs a time loop may make one call both in its steps and before them."""
    return (_in_a_step, subject) if is_time_step() else subject
