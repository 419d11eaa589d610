"""Under `fast`, reading a clock first runs what is queued, so that a script's timings are true."""

from __future__ import annotations

import ctypes
import datetime
import gc
import pkgutil
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from functools import cache, update_wrapper
from types import FrameType, ModuleType

from graphdh.adapters.patches import Patch, PatchSet
from graphdh.recording.recorder import run_queues_before_clock
from graphdh.recording.signals import in_main_thread
from graphdh.recording.sites import is_script_file
from graphdh.recording.watching.callables import uses_no_held_array

_NAMES = ("time", "perf_counter", "monotonic", "process_time", "thread_time", "clock_gettime")
_CLOCKS = [
    getattr(time, name + unit) for name in _NAMES for unit in ("", "_ns") if hasattr(time, name)
]
_IDS = set(map(id, _CLOCKS))
_PROGRESS_BARS = ("tqdm", "rich")
_BAR_MAY_LEAD_SECONDS = 0.25
"""A progress bar reads the clock in every step. It may run ahead by so much estimated work."""
_LOSS = "a script's timings may leave out work that is queued"


class _Clock:
    """It is no function, since a clock that is kept in a class does not become a method."""

    def __init__(self, stock: Callable[..., object]) -> None:
        update_wrapper(self, stock)
        self._stock = stock

    @uses_no_held_array
    def __call__(self, *arguments: object, **keywords: object) -> object:
        _before_reading(sys._getframe().f_back)
        return self._stock(*arguments, **keywords)

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name, (f"{self._stock.__module__}:{self._stock.__name__}",)


_clock = cache(_Clock)
"""All names of one clock get one object."""


def clock_patch(module: ModuleType, name: str) -> Patch:
    return Patch(module, name, _clock, _LOSS)


def _before_reading(reader: FrameType | None) -> None:
    """Libraries' own threads, which wait and poll, do not count."""
    package = reader and str(reader.f_globals.get("__name__")).partition(".")[0]
    if package != "graphdh" and (
        in_main_thread() or (reader and is_script_file(reader.f_code.co_filename))
    ):
        run_queues_before_clock(_BAR_MAY_LEAD_SECONDS if package in _PROGRESS_BARS else 0.0)


class _Members:
    """The members of a class that is written in C, which Python does not let anyone assign.

    Putting a subclass in `datetime`'s place would change `isinstance`, pickles and names imported
    earlier. So the class's own dictionary is changed, and Python is told to drop what it has cached
    of it. The patch keeps both members alive in between.
    """

    def __init__(self, kind: type) -> None:
        (members,) = gc.get_referents(vars(kind))
        super().__setattr__("__dict__", members)

    def __setattr__(self, name: str, value: object) -> None:
        vars(self)[name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime.datetime))


def _now(stock: object) -> object:
    def now(kind: type, /, *arguments: object, **keywords: object) -> object:
        _before_reading(sys._getframe().f_back)
        return stock(kind, *arguments, **keywords)  # type: ignore[operator]

    return classmethod(now)


def _with_clocks(defaults: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(_clock(each) if id(each) in _IDS else each for each in defaults)


def _holders() -> Iterator[ModuleType]:
    """The modules whose names for a clock matter, though they were bound before now."""
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if name in ("__main__", "time", "timeit", "tqdm.std") or (file and is_script_file(file)):
            yield module


def _patches() -> Iterator[Patch]:
    import graphdh.recording.deferral  # noqa: F401  It binds the clocks themselves, if it is first.

    for module in dict.fromkeys(_holders()):
        for name, value in list(vars(module).items()):
            if id(value) in _IDS:
                yield clock_patch(module, name)
    for function in (timeit.timeit, timeit.repeat, timeit.Timer.__init__):
        yield Patch(_Defaults(function), "values", _with_clocks, _LOSS)
    yield Patch(_Members(datetime.datetime), "now", _now, _LOSS)


class _Defaults:
    """A function's default arguments, as an attribute that can be patched."""

    def __init__(self, function: Callable[..., object]) -> None:
        vars(self).update(function=function, values=function.__defaults__)

    def __setattr__(self, name: str, values: object) -> None:
        vars(self)[name] = vars(self)["function"].__defaults__ = values


CLOCKS = PatchSet(_patches)
