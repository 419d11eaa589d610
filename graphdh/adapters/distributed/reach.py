"""Whether some instructions of the script can get at an object of a certain kind.

It follows the variables and attributes that they name, and the script's functions among those. No
code of the script's runs. An object in a list, or one that a call gives, is not found.
"""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import NamedTuple

from graphdh.recording.frame_values import variables_of
from graphdh.recording.sites import is_users_code

Wanted = Callable[[object], bool]


def loop_reaches(frame: FrameType, wanted: Wanted) -> bool:
    """For the loop that the frame is about to enter; without one, for the rest of its line."""
    return _Search(wanted, set()).in_frame(frame, _names_in_loop(frame.f_code, frame.f_lasti))


def line_reaches(frame: FrameType, wanted: Wanted) -> bool:
    return _Search(wanted, set()).in_frame(frame, _names_in_line(frame.f_code, frame.f_lineno))


def method_called(frame: FrameType) -> str:
    """The name of the method that the frame is in a call of, or else an empty string."""
    earlier = [each for each in dis.get_instructions(frame.f_code) if each.offset <= frame.f_lasti]
    # A call begins where the expression for its method does, which is the last such attribute.
    loads = (each for each in earlier if each.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    names = [each.argval for each in loads if _start(each) == _start(earlier[-1])]
    return names[-1] if names and "CALL" in earlier[-1].opname else ""


def _start(instruction: dis.Instruction) -> object:
    return instruction.positions and (_line(instruction), instruction.positions.col_offset)


class _Search(NamedTuple):
    wanted: Wanted
    seen: set[tuple[int, frozenset[str]]]

    def in_frame(self, frame: FrameType, names: frozenset[str]) -> bool:
        return self._among(names, frame.f_globals | variables_of(frame))

    def _among(self, names: frozenset[str], scope: Mapping[str, object]) -> bool:
        for value in (scope[name] for name in names if name in scope):
            owner = value.__self__ if isinstance(value, MethodType | BuiltinMethodType) else value
            if self.wanted(value) or self.wanted(owner):
                return True
            if (id(value), names) not in self.seen:
                self.seen.add((id(value), names))
                if self._inside(value, names, scope):
                    return True
        return False

    def _inside(self, value: object, names: frozenset[str], scope: Mapping[str, object]) -> bool:
        if not isinstance(value, FunctionType):
            own = getattr(value, "__dict__", {})
            is_instance = not isinstance(value, ModuleType | type)
            return self._among(names, {**vars(type(value)), **own} if is_instance else own)
        code = value.__code__
        # It may be a method of the object whose attributes are the scope.
        outer = {**scope, **value.__globals__}
        for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                outer[name] = cell.cell_contents
        return is_users_code(code) and self._among(_names(dis.get_instructions(code)), outer)


@lru_cache(maxsize=256)
def _names_in_loop(code: CodeType, position: int) -> frozenset[str]:
    later = [each for each in dis.get_instructions(code) if each.offset >= position]
    for end in (each.argval for each in later[:4] if each.opname == "FOR_ITER"):
        return _names(each for each in later if each.offset < end)
    return _names(each for each in later if _line(each) == _line(later[0]))


@lru_cache(maxsize=256)
def _names_in_line(code: CodeType, line: int) -> frozenset[str]:
    return _names(each for each in dis.get_instructions(code) if _line(each) == line)


def _line(instruction: dis.Instruction) -> int | None:
    return instruction.positions and instruction.positions.lineno


def _names(instructions: Iterable[dis.Instruction]) -> frozenset[str]:
    def loaded(each: dis.Instruction) -> Iterator[str]:
        if isinstance(each.argval, CodeType):
            yield from _names(dis.get_instructions(each.argval))
        elif each.opname.startswith("LOAD") and each.opcode not in dis.hasconst:
            yield from each.argval if isinstance(each.argval, tuple) else [each.argval]

    return frozenset(name for each in instructions for name in loaded(each))
