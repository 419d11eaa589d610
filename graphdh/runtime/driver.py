"""Runs fragments of a program: natively where it can and that pays, else on stock kernels."""

from __future__ import annotations

import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

from graphdh.ir.budget import OverBudget, budget
from graphdh.ir.ops import Bind, Launch, Loop, Site, Transfer
from graphdh.ir.program import Fallback, Program, walk
from graphdh.ir.renaming import swap_period
from graphdh.ir.resolve import resolve
from graphdh.ir.totals import COUNTS, counts
from graphdh.options import Options
from graphdh.planning.fragment import Fragment, Reader
from graphdh.planning.pieces import PIECE, is_sprawling, pieces
from graphdh.planning.recipe import Recipe
from graphdh.planning.stage import NotNative
from graphdh.planning.strategy import Strategy
from graphdh.runtime import libraries
from graphdh.runtime.engine import Engine, Shared
from graphdh.runtime.fallbacks import Fallbacks
from graphdh.runtime.interpreter import interpret
from graphdh.runtime.resources import Resources
from graphdh.runtime.stock import run_on_stock
from graphdh.runtime.verify import Comparisons, verified

_POLL_SECONDS = 0.2
_FORMS_KEPT = 128
_VERIFIED_AT_A_TIME = 120
_RESHAPED = "an array has changed its shape or strides; make a new one instead"
_INTRICATE = (
    "planning this loop takes too much work, because it makes so many different calls on one "
    "array: join them into fewer kernels"
)

# Under `compile="auto"`, these keep a run within 10% and 0.3 s of stock pystencils.
_WORTH_COMPILING = 0.01
"""Seconds on stock kernels."""
_SHARE_FOR_WAITING = 0.06
_SHARE_FOR_PLANNING = 0.03
_FREE_PLANNING = 0.15
_PLANNING_AN_OP = 5e-4


@dataclass
class NativeLoop:
    site: Site | None
    """The first line of its body."""
    calls: int
    """Of kernels."""
    strategy: Strategy
    """The best one so far. `str` gives it in words."""


@dataclass
class _Form:
    """All that is kept for the fragments of one form."""

    loops: bool
    recipe: Recipe | None = None
    engine: Engine | None = None
    refusal: Fallback | None = None
    runs: int = 0


@dataclass
class _Task:
    """A fragment, ready to run."""

    form: _Form | None
    fragment: Fragment
    rounds: int
    addresses: list[int] | None = None
    """Of its buffers, if it runs natively."""
    refusal: Fallback | None = None


class Driver:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.executed = Counter(dict.fromkeys((*COUNTS, "native_kernel_calls"), 0))
        """Running totals of what really ran."""
        self.fallbacks = Fallbacks()
        self.compared = Comparisons()
        self._ranks = None
        self.outran_compiler = False
        """Whether a loop ran on stock kernels while its code was being compiled."""
        self._native: dict[Site | None, NativeLoop] = {}
        self._reader, self._shared = Reader(), Shared()
        self._forms: dict[Hashable, _Form] = {}
        self._warned = False
        self._started = perf_counter()
        self._on_stock = self._planning = self._waited = 0.0

    @property
    def native(self) -> list[NativeLoop]:
        """Each loop that ran natively."""
        return list(self._native.values())

    def reconfigure(self, options: Options) -> None:
        self.options = options

    def fall_back(self, cause: Fallback, calls: int) -> None:
        """Note that so many calls run on stock pystencils. The cause includes its remedy."""
        self.fallbacks.charge(cause, calls)
        self.fallbacks.report(cause, self.options.strict)

    def run(self, program: Program, resources: Resources, *, plan: bool = True) -> None:
        """Leave every buffer as stock pystencils would. Under `strict` it raises only after that.

        The program binds its names first, and has no external op.
        """
        if not plan:
            interpret(resolve(program).body, resources)
            self.executed.update(counts(program.body))
        elif self.options.verify:
            verified(program, resources, self._run, self._afresh(), self.compared)
        else:
            self._run(program, resources)

    def _afresh(self) -> Callable[[Program, Resources], None]:
        options = replace(self.options, compile="always", strict=False, verify=False)
        return lambda program, resources: Driver(options).run(program, resources)

    def _run(self, program: Program, resources: Resources) -> None:
        refusals = []
        cut = is_sprawling(program)
        for piece in pieces(program) if cut else [program]:
            if cut and not self._is_worth_planning(piece):
                task = _Task(None, Fragment(piece, None, []), 0)
            else:
                task = self._task(piece, resources, _never)
            self._execute(task, resources, None)
            refusals.append(task.refusal)
        for refusal in filter(None, refusals):
            self.fall_back(refusal, 0)

    def repeat(self, program: Program, resources: Resources, stop: Callable[[], bool]) -> int:
        """Run a program that ends in its one loop, until `stop()`. Returns the iterations run.

        The loop's scalars are constant. Under `strict` it raises before the first iteration.
        """
        *binds, loop = program.body
        assert isinstance(loop, Loop)
        if self.options.mpi:
            from graphdh.mpi.replayer import DistributedReplayer  # starts MPI

            self._ranks = self._ranks or DistributedReplayer(self)
            return self._ranks.repeat(program, resources, stop)
        if not self.options.verify:
            return self._repeat(program, resources, stop)
        program = Program((*binds, replace(loop, count=min(loop.count, _VERIFIED_AT_A_TIME))))
        replay = partial(self._repeat, stop=stop)
        return verified(program, resources, replay, self._afresh(), self.compared) or 0

    def _repeat(self, program: Program, resources: Resources, stop: Callable[[], bool]) -> int:
        *binds, loop = program.body
        assert isinstance(loop, Loop)
        done, seconds = 0, None
        while done < loop.count and not stop():
            left = loop.count - done
            task = self._task(Program((*binds, replace(loop, count=left))), resources, stop)
            if task.refusal and not (done and self.options.strict):
                self.fall_back(task.refusal, 0)
            if stop():
                break
            if task.addresses:
                return loop.count - self._execute(task, resources, stop)
            # On stock kernels, a piece at a time: the compiler may be done after any one.
            period = swap_period(loop)
            seconds = seconds or 20 * _stock_seconds(Program(loop.body))
            periods = int(_POLL_SECONDS / seconds) // period
            count = min(left, period * (periods if periods >= 8 else 1))
            if count < left:
                piece = Program((*binds, replace(loop, count=count)))
                task = _Task(*self._prepared(piece), refusal=task.refusal)
            start = perf_counter()
            self._execute(task, resources, None)
            done, seconds = done + count, (perf_counter() - start) / count
        return done

    def _is_worth_planning(self, piece: Program) -> bool:
        """A piece of a set-up seldom comes again, and must leave the time for planning to loops."""
        ops = [(op, times) for op, times in walk(piece.body) if not isinstance(op, Bind)]
        if sum(times for _, times in ops) > PIECE:
            return True
        insists = self.options.compile == "always" or self.options.strict
        pays = insists or _stock_seconds(piece) > _PLANNING_AN_OP * len(ops)
        return pays and any(isinstance(op, Launch) for op, _ in ops)

    def _task(self, program: Program, resources: Resources, stop: Callable[[], bool]) -> _Task:
        task = _Task(*self._prepared(program))
        if not (form := task.form):
            return task
        form.runs += 1
        repeats = form.loops or form.runs > 2
        if form.engine and not form.engine.linked:
            try:
                if not form.engine.link() and repeats:
                    self._compile(form.engine, _stock_seconds(program), stop)
            except libraries.BuildError as error:
                form.refusal, form.engine = Fallback(str(error), form.engine.site), None
                self._warn_once(f"graphdh: loops run on stock pystencils, because {error}")
        refusal = form.refusal
        if form.engine and form.engine.linked:
            task.addresses = form.engine.addresses(resources.arrays)
            refusal = None if task.addresses else Fallback(_RESHAPED, form.engine.site)
        task.refusal = refusal if repeats else None
        return task

    def _prepared(self, program: Program) -> tuple[_Form | None, Fragment, int]:
        """No form if making one would cost more than it could save."""
        fragment = self._reader.read(program)
        form = self._forms.get(fragment.form) or self._new_form(fragment)
        rounds = form.recipe.rounds(fragment) if form and form.recipe else 0
        if rounds is None:
            fragment = self._reader.read(program, exact=True)
            form = self._forms.get(fragment.form) or self._new_form(fragment)
        return form, fragment, rounds or 0

    def _new_form(self, fragment: Fragment) -> _Form | None:
        start, ops = perf_counter(), list(walk(fragment.program.body))
        run_time = start - self._started + _stock_seconds(fragment.program)
        spare = _FREE_PLANNING + _SHARE_FOR_PLANNING * run_time - self._planning
        transfers = any(isinstance(op, Transfer) and times > 1 for op, times in ops)
        insists = self.options.compile == "always" or self.options.strict or transfers
        if spare < _PLANNING_AN_OP * len(ops) and not insists:
            return None
        form = _Form(any(isinstance(node, Loop) for node in fragment.program.body))
        site = next((op.site for op, _ in ops if op.site), None)
        try:
            form.recipe = Recipe(fragment)
            if form.recipe.skipped:
                form.refusal = Fallback(_INTRICATE, site)
            elif any(isinstance(op, Launch) for op, _ in ops):
                with budget(form.recipe.body):
                    form.engine = Engine(form.recipe, len(fragment.sites), self._shared)
        except OverBudget:
            form.refusal = Fallback(_INTRICATE, site)
        except NotNative as refusal:
            form.refusal = Fallback(str(refusal), refusal.site)
        except Exception as error:  # The calls are made, as far as the script knows: they must run.
            form.refusal = Fallback(f"planning failed ({error!r}); please report this", site)
        if len(self._forms) >= _FORMS_KEPT:
            del self._forms[next(iter(self._forms))]
        self._forms[fragment.form] = form
        self._planning += perf_counter() - start
        return form

    def _compile(self, engine: Engine, ahead: float, stop: Callable[[], bool]) -> None:
        """Start the compiler if that is due, and wait for as long as can be afforded.

        `ahead` is the time that stock kernels would take for the fragment at hand.
        """
        start, stock = perf_counter(), self._on_stock + ahead
        always = self.options.compile == "always"
        if stock < _WORTH_COMPILING and not always:
            return
        end = start + _SHARE_FOR_WAITING * stock - self._waited
        end = math.inf if always or self.options.strict else end
        while not engine.link():
            libraries.build(engine.libraries, urgent=end > start + 2)
            if perf_counter() >= end or stop():
                break
            libraries.wait(engine.libraries, min(end - perf_counter(), _POLL_SECONDS))
        self._waited += perf_counter() - start
        self.outran_compiler |= not engine.linked

    def _execute(self, task: _Task, resources: Resources, stop: Callable[[], bool] | None) -> int:
        """Returns how many iterations of the long loop were left out, because of `stop()`."""
        form, fragment, rounds = task.form, task.fragment, task.rounds
        if form and form.recipe and form.engine and task.addresses:
            wait = self.options.compile == "always"
            rounds, strategy = form.engine.run(rounds, fragment.sites, task.addresses, wait, stop)
            calls, site = form.recipe.add_counts(rounds, self.executed), form.engine.site
            self.executed["native_kernel_calls"] += calls
            loop = self._native.setdefault(site, NativeLoop(site, 0, strategy))
            if form.loops or not loop.calls:
                loop.strategy = strategy
            loop.calls += calls
            return (task.rounds - rounds) * form.recipe.unrolled
        start = perf_counter()
        if form and form.recipe:
            run_on_stock(form.recipe, rounds, fragment.sites, resources)
            form.recipe.add_counts(rounds, self.executed)
        else:
            interpret(resolve(fragment.program).body, resources)
            self.executed.update(counts(fragment.program.body))
        self._on_stock += perf_counter() - start
        if task.refusal:
            made = (n for op, n in walk(fragment.program.body) if not isinstance(op, Bind))
            self.fallbacks.charge(task.refusal, sum(made))
        return 0

    def _warn_once(self, message: str) -> None:
        if not (self._warned or self.options.strict):
            self._warned = True
            # Where warnings are errors, raising here would lose the steps that are queued.
            try:
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            except RuntimeWarning:
                print(message, file=sys.stderr)


def _never() -> bool:
    return False


def _stock_seconds(program: Program) -> float:
    """A rough guess: a microsecond for each call, and half a nanosecond for each value written."""
    values = (
        times * (2000 + max(effect.may_write.size for effect in op.effects))
        for op, times in walk(program.body)
        if op.effects
    )
    return 5e-10 * (1 + sum(values))
