"""lbmpy's `LatticeBoltzmannStep.run`, which builds a new `TimeLoop` for each run.

Building and capturing that loop takes as long as tens of steps on a small grid. So a script that
calls `run` again and again gets loops with the entries of an earlier one, for as long as all that
went into those stays the same. The script never gets such a loop, so its index lists stay private.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator
from functools import partial, wraps
from typing import TYPE_CHECKING, NamedTuple
from weakref import finalize

from pystencils.timeloop import TimeLoop

from graphdh.adapters.boundaries import (
    container_of_boundaries,
    current_lists,
    custom_data,
    keep_state_private,
    open_state,
)
from graphdh.adapters.container import Container
from graphdh.adapters.patches import Patch
from graphdh.adapters.private_lists import kept_private
from graphdh.adapters.time_loop import Memo, memo_of
from graphdh.recording.gates.shortcuts import is_immutable

if TYPE_CHECKING:
    from lbmpy.lbstep import LatticeBoltzmannStep

_PRIVATE = (
    *("_boundary_handling", "_lbmKernels", "_sync_src", "_sync_tmp"),
    *("_pdf_arr_name", "_tmp_arr_name", "_gpu", "_timeloop_creation_function"),
)
_RUNS_BEFORE = 4
"""A step keeps no entries, and so no arrays, until it has made so many runs."""


class _Built(NamedTuple):
    parts: list[object]
    """What went into it, other than the arrays."""
    entries: list[object]
    memo: Memo


class _Runs:
    def __init__(self) -> None:
        self.epoch, self.count = -1, 0
        """The runs are counted since the epoch began."""
        self.built: dict[Hashable, _Built] = {}
        """By the arrays. An odd number of steps leaves those swapped."""


_RUNS: dict[int, _Runs] = {}
"""By the id of the step."""


def lbmpy_run_patches() -> Iterator[Patch]:
    if owner := getattr(sys.modules.get("lbmpy.lbstep"), "LatticeBoltzmannStep", None):
        reusing = partial(_reusing, owner)
        yield Patch(owner, "get_time_loop", reusing, "short runs are slower", needs=_PRIVATE)


def _reusing(owner: type, stock: Callable[..., TimeLoop]) -> Callable[..., TimeLoop]:
    @wraps(stock)
    def get_time_loop(step: LatticeBoltzmannStep) -> TimeLoop:
        # Any other caller may change the loop that it gets.
        is_for_run = sys._getframe(1).f_globals.get("__name__") == owner.__module__
        if not (is_for_run and (container := _container_of(step))):
            return stock(step)
        if id(step) not in _RUNS:
            finalize(step, _RUNS.pop, id(step))
        runs, walls = _RUNS.setdefault(id(step), _Runs()), step._boundary_handling
        with container.lock:
            if runs.epoch != (epoch := container.recorder.epoch.number):
                runs.epoch, runs.count, runs.built = epoch, 0, {}
            runs.count += 1
            if runs.count.bit_count() == 1 and open_state(container, walls):  # ever more seldom
                runs.built.clear()  # Their entries hold the lists too.
                keep_state_private(container, walls)
            key, parts = _made_of(step, container)
        built = runs.built.get(key)
        if built and list(map(id, built.parts)) == list(map(id, parts)):
            return _like(built, step)
        if type(step) is owner:
            with container.lock, kept_private(custom_data(walls)):
                loop = container.recorder.lock.lend(partial(stock, step))
        else:
            loop = stock(step)
        if runs.count >= _RUNS_BEFORE:
            runs.built = dict(list(runs.built.items())[-1:])
            runs.built[key] = _Built(parts, loop._call_data, memo_of(loop))
        return loop

    return get_time_loop


def _container_of(step: LatticeBoltzmannStep) -> Container | None:
    """None if the loop may depend on more than `_made_of` gives."""
    walls = step._boundary_handling
    container = container_of_boundaries(walls)
    if not container or walls._dirty or not all(map(is_immutable, step.kernel_params.values())):
        return None
    recorder = container.recorder
    is_stock = type(walls).__module__.startswith("lbmpy.")
    if (
        recorder.agree
        or not (recorder.is_recording and is_stock)
        or step._timeloop_creation_function is not TimeLoop
    ):
        return None
    return container


def _made_of(step: LatticeBoltzmannStep, container: Container) -> tuple[Hashable, list[object]]:
    """The arrays, and the other parts."""
    walls, given = step._boundary_handling, step.kernel_params
    arrays = [each.identity for names in container.names.values() for each in names.values()]
    own = walls, step._sync_src, step._sync_tmp
    return tuple(arrays), [*own, *step._lbmKernels, *current_lists(walls), *given, *given.values()]


def _like(built: _Built, step: LatticeBoltzmannStep) -> TimeLoop:
    """It makes the same calls as building the loop does."""
    step.pre_run()
    loop = TimeLoop(steps=2)
    loop.add_pre_run_function(step.pre_run)
    loop.add_post_run_function(step.post_run)
    loop.add_single_step_function(step.time_step)
    loop._call_data = list(built.entries)
    memo_of(loop, built.memo)
    for _ in range(2):
        step.data_handling.swap(step._pdf_arr_name, step._tmp_arr_name, step._gpu)
    return loop
