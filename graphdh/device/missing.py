"""The errors for what CuPy may have and the simulated device lacks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

NO_SUBMODULES: list[str] = []
"""The `__path__` of a module that stands in for a package."""


def _message(name: str) -> str:
    return f"the simulated device has no {name.removeprefix('graphdh.device.')}"


def lacking(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for the module that stands in for this one."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(_message(f"{module}.{name}"))

    return refuse


class Incomplete:
    """A class that has only some of the attributes of CuPy's."""

    __slots__ = ()

    if not TYPE_CHECKING:  # Or any attribute would pass for one that it has.

        def __getattr__(self, name):
            lacking(type(self).__name__)(name)


class _Finder:
    """Python would say that `cupy` is no package, or name a module of graphdh's."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if path is NO_SUBMODULES:
            raise ModuleNotFoundError(_message(name))


sys.meta_path.append(_Finder())
