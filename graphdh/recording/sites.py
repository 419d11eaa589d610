"""Which line of the user's made a call."""

from __future__ import annotations

import linecache
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path
from types import FrameType

from graphdh.ir.ops import Site

_LIBRARIES = ("graphdh", "pystencils", "lbmpy")


class _IsUsers(dict[str, bool]):
    def __missing__(self, file: str) -> bool:
        modules = (sys.modules.get(name) for name in _LIBRARIES)
        libraries = [
            Path(module.__file__).parent for module in modules if module and module.__file__
        ]
        standard = Path(sysconfig.get_path("stdlib"))
        in_standard = Path(file).is_relative_to(standard) and not {
            "site-packages",
            "dist-packages",
        } & set(Path(file).parts)
        self[file] = not (
            file.startswith("<frozen ")
            or in_standard
            or any(map(Path(file).is_relative_to, libraries))
        )
        return self[file]


_IS_USERS = _IsUsers()


def is_users(frame: FrameType) -> bool:
    """Whether the frame is outside graphdh, pystencils, lbmpy and the standard library."""
    return _IS_USERS[frame.f_code.co_filename]


def user_frame() -> FrameType:
    """The innermost frame of the user's; the outermost frame if there is none."""
    frame = sys._getframe(1)
    while not _IS_USERS[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    return frame


def current_site() -> Site:
    frame, via = sys._getframe(1), ""
    while not _IS_USERS[frame.f_code.co_filename] and frame.f_back:
        library = (frame.f_globals.get("__package__") or "").partition(".")[0]
        via = library if library in ("lbmpy", "pystencils") else via
        frame = frame.f_back
    return _site(frame.f_code.co_filename, frame.f_lineno or 0, via, id(frame.f_code))


@lru_cache(maxsize=4096)
def _site(file: str, line: int, via: str, _code: int) -> Site:
    """The last argument keeps a reloaded file's lines from being taken for the old ones."""
    return Site(file, line, linecache.getline(file, line).strip(), via)
