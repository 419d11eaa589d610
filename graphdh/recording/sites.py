"""Which line of the user's made a call, and how the script got there."""

from __future__ import annotations

import linecache
import sys
import sysconfig
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache, reduce
from inspect import CO_GENERATOR
from pathlib import Path
from types import CodeType, FrameType
from typing import TypeVar

from graphdh.ir.ops import MAX_NESTING, Construct, Site, Syntax, Within
from graphdh.recording.constructs import constructs_around
from graphdh.recording.signals import run_pending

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
    standard = file.is_relative_to(sysconfig.get_path("stdlib")) and not _is_installed(str(file))
    return "python" if standard or file.name.startswith("<frozen ") else ""


@cache
def _is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


_OWNERS = _Owners()
_SITES: dict[Hashable, tuple[Site, list[CodeType]]] = {}
"""By the instructions on the stack. Their code is kept so that no other gets its id."""
_SITES_KEPT = 1 << 16
_RUNS_HANDLERS = run_pending.__code__
_MOST_FRAMES = 40
"""Calls from deeper in a recursion than this count as being from one place."""


_WITHIN: dict[int, Within] = {}
"""By the id of a function's code."""
STEPPING: list[None] = []
"""Has an entry for each time loop that is making steps, on any thread."""


def makes_calls_within(within: Within) -> Callable[[F], F]:
    """Mark a function of graphdh's, so that the site of each call that it makes says so."""

    def mark(function: F) -> F:
        _WITHIN[id(function.__code__)] = within
        return function

    return mark


def make_time_steps(steps: Callable[[], None]) -> None:
    """Call the function, so that the site of each call that it makes is inside a time loop."""
    STEPPING.append(None)
    try:
        steps()
    finally:
        STEPPING.pop()


_MAKES_STEPS = make_time_steps.__code__


def is_time_step() -> bool:
    """Whether the user's innermost frame is running the steps of a time loop."""
    frame = sys._getframe(1)
    while frame.f_code is not _MAKES_STEPS and _OWNERS[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    return frame.f_code is _MAKES_STEPS


def is_users(frame: FrameType) -> bool:
    """Whether the frame is outside the standard library and those in `_LIBRARIES`."""
    return is_users_code(frame.f_code)


def is_users_code(code: CodeType) -> bool:
    return not _OWNERS[code.co_filename]


def is_script_file(file: str) -> bool:
    """Whether it belongs to neither Python nor an installed package."""
    return not (_is_installed(file) or _OWNERS[file])


def user_frame() -> FrameType:
    """The innermost frame of the user's; the outermost frame if there is none."""
    frame = sys._getframe(1)
    while _OWNERS[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    return frame


def calling_frames(frame: FrameType) -> list[FrameType]:
    """The frame and those above it, as far as they tell where in the script it is.

    They end at the top level of a file, or at a package that runs the user's code, as pytest does.
    A signal handler's end at itself, since it may interrupt any line.
    """
    frames, in_script = [frame], False
    while frame.f_code.co_name != "<module>" and frame.f_back and len(frames) < _MOST_FRAMES:
        file = frame.f_code.co_filename
        if not _OWNERS[file]:
            if in_script and _is_installed(file):
                break
            in_script = not _is_installed(file)
        elif frame.f_code is _RUNS_HANDLERS:
            break
        frames.append(frame := frame.f_back)
    return frames


def current_site() -> Site:
    """The innermost line of the user's, with its callers."""
    frame, via, within = sys._getframe(1), "", Within.NOTHING
    while (owner := _OWNERS[frame.f_code.co_filename]) and frame.f_back:
        via = owner if owner in ("lbmpy", "pystencils") else via
        within = _WITHIN.get(id(frame.f_code), within)
        frame = frame.f_back
    frames, stepping = calling_frames(frame), bool(STEPPING) and is_time_step()
    key = via, within, stepping, *[each.f_lasti + id(each.f_code) for each in frames]
    if key not in _SITES:
        if len(_SITES) >= _SITES_KEPT:
            _SITES.clear()
        site = replace(_site(frames, stepping), via=via, within=within)
        _SITES[key] = site, [each.f_code for each in frames]
    return _SITES[key][0]


def _site(frames: list[FrameType], stepping: bool) -> Site:
    """With `stepping`, the first frame is running the steps of a time loop."""
    own: list[Site] = []
    nesting, resumes, in_script = 0, False, False
    for frame in frames:
        code, file, line = frame.f_code, frame.f_code.co_filename, frame.f_lineno or 0
        if own and (_OWNERS[file] or (in_script and _is_installed(file))):
            stepping = stepping or code is _MAKES_STEPS
            continue
        column, inside = constructs_around(frame, resumes)
        inside += (Construct(Syntax.TIME_LOOP, line),) * stepping
        inside = inside[-(MAX_NESTING - 1) :]
        if (nesting := nesting + 1 + len(inside)) > MAX_NESTING:
            break
        text = linecache.getline(file, line).strip()
        function = code.co_qualname.rpartition("<locals>.")[2].removeprefix("<module>")
        where = _cell(file) or file
        own.append(Site(where, line, text, column=column, function=function, inside=inside))
        stepping, resumes = False, bool(code.co_flags & CO_GENERATOR)
        in_script = not _is_installed(file)
    return reduce(lambda caller, site: replace(site, caller=caller), reversed(own))


def site_at(file: str, line: int) -> Site:
    """A line by itself, without its callers."""
    return Site(_cell(file) or file, line, linecache.getline(file, line).strip())


def _cell(file: str) -> str | None:
    """`In[3]`, as in IPython's tracebacks, for the temporary file of a notebook's cell."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    named = shell and getattr(shell.compile, "format_code_name", lambda _: None)(file)
    return named[1] if named else None
