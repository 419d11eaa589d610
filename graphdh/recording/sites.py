"""Which line of the user's made a call."""

from __future__ import annotations

import linecache
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import TypeVar

from graphdh.ir.ops import Site, Within

F = TypeVar("F", bound=Callable[..., object])

_LIBRARIES = ("graphdh", "pystencils", "lbmpy", "joblib")


class _Owners(dict[str, str]):
    """For a file, the library that it belongs to; nothing if it is the user's."""

    def __missing__(self, file: str) -> str:
        self[file] = _owner(Path(file))
        return self[file]


def _owner(file: Path) -> str:
    for name in _LIBRARIES:
        module = sys.modules.get(name)
        if module and module.__file__ and file.is_relative_to(Path(module.__file__).parent):
            return name
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    standard = file.is_relative_to(sysconfig.get_path("stdlib")) and not installed
    return "python" if standard or file.name.startswith("<frozen ") else ""


_OWNERS = _Owners()
_SITES: dict[tuple[int, int, str, Within], tuple[Site, CodeType]] = {}
"""By instruction. The code is kept so that no other gets its id."""
_SITES_KEPT = 1 << 16


_WITHIN: dict[int, Within] = {}
"""By the id of a function's code."""


def makes_calls_within(within: Within) -> Callable[[F], F]:
    """Mark a function of graphdh's, so that the site of each call that it makes says so."""

    def mark(function: F) -> F:
        _WITHIN[id(function.__code__)] = within
        return function

    return mark


def is_users(frame: FrameType) -> bool:
    """Whether the frame is outside the standard library and those in `_LIBRARIES`."""
    return not _OWNERS[frame.f_code.co_filename]


def user_frame() -> FrameType:
    """The innermost frame of the user's; the outermost frame if there is none."""
    frame = sys._getframe(1)
    while _OWNERS[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    return frame


def current_site() -> Site:
    frame, via, within = sys._getframe(1), "", Within.NOTHING
    while (owner := _OWNERS[frame.f_code.co_filename]) and frame.f_back:
        via = owner if owner in ("lbmpy", "pystencils") else via
        within = _WITHIN.get(id(frame.f_code), within)
        frame = frame.f_back
    key = id(frame.f_code), frame.f_lasti, via, within
    if key not in _SITES:
        if len(_SITES) >= _SITES_KEPT:
            _SITES.clear()
        file, line = frame.f_code.co_filename, frame.f_lineno or 0
        text = linecache.getline(file, line).strip()
        _SITES[key] = Site(_cell(file) or file, line, text, via, within), frame.f_code
    return _SITES[key][0]


def _cell(file: str) -> str | None:
    """`In[3]`, as in IPython's tracebacks, for the temporary file of a notebook's cell."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    named = shell and getattr(shell.compile, "format_code_name", lambda _: None)(file)
    return named[1] if named else None
