"""How much time may go into planning and compiling, which pay only if the loop goes on."""

from __future__ import annotations

import math
from time import perf_counter

from graphdh.ir.ops import Bind, Launch, Transfer
from graphdh.ir.program import Program, walk
from graphdh.ir.totals import launches_of
from graphdh.options import Options
from graphdh.planning.pieces import PIECE

# Under `compile="auto"`, these keep a run within 10% and 0.3 s of stock pystencils.
_SECONDS_WORTH_COMPILING = 0.01
_SHARE_FOR_WAITING = 0.06
_SHARE_FOR_PLANNING = 0.03
_FREE_PLANNING_SECONDS = 0.15
_SECONDS_TO_PLAN_AN_OP = 5e-4


class Allowance:
    """Keeps account of one driver's time."""

    def __init__(self) -> None:
        self._started = perf_counter()
        self._on_stock = self._planning = self._waiting = 0.0

    def spend(self, *, on_stock: float = 0, planning: float = 0, waiting: float = 0) -> None:
        self._on_stock += on_stock
        self._planning += planning
        self._waiting += waiting

    @property
    def waited(self) -> float:
        return self._waiting

    @property
    def has_spare(self) -> bool:
        """Whether it can afford plans that may never be used again."""
        return self._planning < _FREE_PLANNING_SECONDS / 2

    def may_plan(self, program: Program, options: Options) -> bool:
        ops = list(walk(program.body))
        # Transfers in a loop are worth any planning, since the passes remove most of them.
        if _insists(options) or any(isinstance(op, Transfer) and times > 1 for op, times in ops):
            return True
        run_time = perf_counter() - self._started + stock_seconds(program)
        spare = _FREE_PLANNING_SECONDS + _SHARE_FOR_PLANNING * run_time - self._planning
        return spare >= _SECONDS_TO_PLAN_AN_OP * len(ops)

    def patience(self, ahead: float, options: Options) -> float | None:
        """The seconds to wait for the compiler now; None if it is not even worth starting.

        `ahead` is the time that stock kernels take for the fragment at hand.
        """
        on_stock = self._on_stock + ahead
        if on_stock < _SECONDS_WORTH_COMPILING and options.compile != "always":
            return None
        return math.inf if _insists(options) else _SHARE_FOR_WAITING * on_stock - self._waiting


def is_worth_planning(piece: Program, options: Options) -> bool:
    """A piece of a set-up seldom comes again, and must leave the time for planning to loops."""
    ops = [(op, times) for op, times in walk(piece.body) if not isinstance(op, Bind)]
    if sum(times for _, times in ops) > PIECE:
        return True
    pays = _insists(options) or stock_seconds(piece) > _SECONDS_TO_PLAN_AN_OP * len(ops)
    return pays and any(isinstance(op, Launch) for op, _ in ops)


def stock_seconds(program: Program) -> float:
    """A rough guess: a microsecond for each call, ten for each launch on a device, and half a
    nanosecond for each value written."""
    values = (
        times
        * (2000 + 20_000 * launches_of(op) + max(effect.may_write.size for effect in op.effects))
        for op, times in walk(program.body)
        if op.effects
    )
    return 5e-10 * (1 + sum(values))


def _insists(options: Options) -> bool:
    return options.compile == "always" or options.strict
