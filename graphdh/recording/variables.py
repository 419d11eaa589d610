"""What the script calls things, read from the variables of its running functions."""

from __future__ import annotations

import inspect
import re
import sys
from collections import deque
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import cast

import numpy as np

from graphdh.arrays import root_of
from graphdh.gpu import is_on_gpu
from graphdh.recording.frame_values import variables_of
from graphdh.recording.instructions import Epoch, InstructionCache
from graphdh.recording.sites import is_users

_FRAMES = 24
_DEPTH, _MEMBERS = 2, 32
"""How deep and how far into lists, dictionaries and attributes arrays are looked for."""
_NO_HOLDERS = (type, ModuleType, FunctionType, np.ndarray)
_SETTLED = 8
"""A line whose new arrays had one name this often in a row makes temporaries."""
_OF_THE_SHELL = re.compile(r"_+\d*$|_\w*h$|Out$|__")
"""IPython keeps the results of cells under these names."""


def running_frames() -> list[FrameType]:
    """From the caller's caller outwards."""
    # Not the caller's own: that cycle would keep its callers' views alive.
    frames = [sys._getframe(2)]
    while frames[-1].f_back and len(frames) < _FRAMES:
        frames.append(frames[-1].f_back)
    return frames


def script_variables(frames: Iterable[FrameType]) -> Iterator[tuple[str, object]]:
    """Those of the user's frames among these. An outer one comes before a parameter."""
    users = [frame for frame in frames if is_users(frame)]
    for variables in {id(frame.f_globals): frame.f_globals for frame in users}.values():
        yield from list(variables.items())
    for frame in reversed(users):
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED or frame.f_locals is not frame.f_globals:
            variables = variables_of(frame)
            yield from list(getattr(variables.get("self"), "__dict__", {}).items())
            yield from variables.items()


class ArrayNames:
    """Names the script's own arrays, after its variables."""

    def __init__(self) -> None:
        self._earlier: dict[int, str] = {}
        """By the id of its root, the first name that was seen of each array.

        If one that no kernel got is freed, a new array may inherit its id and so its name. A weak
        reference would tell them apart, but NumPy refuses to resize an array that has one.
        """
        self._by_line: InstructionCache[tuple[str, int]] = InstructionCache(Epoch())
        """For each field, the last name given, and how often in a row."""

    def name(self, array: object, field: str, taken: Container[str]) -> str:
        """For an array that the script is passing as `field`, which serves if it has no name.

        After `a, b, c = b, c, a` the third array is called `b`, which is `taken`. It then gets the
        name that it had when an earlier array was named.
        """
        last, times = self._by_line.get(field) or ("", 0)
        if times >= _SETTLED:
            return last
        root = id(_root(array))
        names: dict[int, str] = {}
        name = None
        for each, value in _arrays(script_variables(running_frames())):
            names.setdefault(id(_root(value)), each)
            # The variable with the whole array beats one with a view of it.
            if name is None and id(_root(value)) == root and getattr(value, "base", None) is None:
                name = each
        name = name or names.get(root, field)
        self._earlier = {key: self._earlier.get(key, each) for key, each in names.items()}
        self._by_line.put(field, (name, times + 1 if name == last else 1))
        return self._earlier.get(root, name) if name in taken else name

    def forget(self, root: int) -> None:
        """The array with this id is gone, and another may get the id."""
        self._earlier.pop(root, None)


def _arrays(variables: Iterable[tuple[str, object]]) -> Iterator[tuple[str, object]]:
    """The arrays among the variables, then those like `sim.u`, then those like `sim.levels[0]`."""
    level = [each for each in variables if not _OF_THE_SHELL.match(each[0])]
    for depth in range(_DEPTH + 1):
        yield from (each for each in level if _is_array(each[1]))
        level = [member for each in level if depth < _DEPTH for member in _members(*each)]


def _members(name: str, value: object) -> list[tuple[str, object]]:
    """It runs no code of the script's, such as a property or a mapping's `items`."""
    kind = type(value)
    if kind in (list, tuple, deque):
        entries: Iterable[tuple[object, object]] = enumerate(cast("Iterable[object]", value))
    elif issubclass(kind, dict):
        entries = dict.items(cast("dict[object, object]", value))
    elif issubclass(kind, _NO_HOLDERS) or not kind.__dictoffset__:
        return []
    else:
        try:
            entries = object.__getattribute__(value, "__dict__").items()
        except AttributeError:
            return []
    return [
        (key if type(key) is str else f"{name}[{key if type(key) is int else '...'}]", each)
        for key, each in list(islice(entries, _MEMBERS))
    ]


def _is_array(value: object) -> bool:
    return issubclass(type(value), np.ndarray) or is_on_gpu(value)


def _root(array: object) -> object:
    return root_of(array)
