"""Runs fragments of a program: natively where it can and that pays, else on stock kernels."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from time import perf_counter

from graphdh.ir.errors import GraphdhError
from graphdh.ir.ops import Launch, Loop, Site, Transfer
from graphdh.ir.plan.fragment import Fragment, Reader, swap_period
from graphdh.ir.plan.plan import Plan
from graphdh.ir.plan.recipe import Recipe
from graphdh.ir.plan.stage import NotNative
from graphdh.ir.plan.strategy import Strategy
from graphdh.ir.printer import format_site
from graphdh.ir.program import Fallback, Program, walk
from graphdh.ir.resolve import resolve
from graphdh.ir.totals import COUNTS, counts
from graphdh.options import Options
from graphdh.replay import libraries
from graphdh.replay.engine import Engine
from graphdh.replay.interpreter import Resources, interpret
from graphdh.replay.stock import run_on_stock
from graphdh.replay.tuner import Tuner
from graphdh.replay.workspace import Workspace

_POLL_SECONDS = 0.2
_FORMS_KEPT = 128

# Under `compile="auto"`, these keep a run within 10% and 0.3 s of stock pystencils.
_WORTH_COMPILING = 0.01
"""Seconds on stock kernels."""
_SHARE_FOR_WAITING = 0.04
_SHARE_FOR_PLANNING = 0.03
_FREE_PLANNING = 0.15
_PLANNING_AN_OP = 5e-4


class FallbackError(GraphdhError):
    """Under `strict`, something had to run on stock pystencils."""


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

    recipe: Recipe
    loops: bool
    engine: Engine | None = None
    refusal: Fallback | None = None
    runs: int = 0


class Replayer:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.executed = Counter(dict.fromkeys((*COUNTS, "native_kernel_calls"), 0))
        """Running totals of what really ran."""
        self.fallbacks: list[Fallback] = []
        self._native: dict[Site | None, NativeLoop] = {}
        self._reader, self._workspace = Reader(), Workspace()
        self._forms: dict[Hashable, _Form] = {}
        self._tuners: dict[str, Tuner] = {}
        self._warned = False
        self._started = perf_counter()
        self._on_stock = self._planning = self._waited = 0.0

    @property
    def native(self) -> list[NativeLoop]:
        """Each loop that ran natively."""
        return list(self._native.values())

    def fall_back(self, reason: str, site: Site | None) -> None:
        """Note that something runs on stock pystencils. `reason` includes the remedy."""
        if (fallback := Fallback(reason, site)) not in self.fallbacks:
            self.fallbacks.append(fallback)
        if self.options.strict:
            raise FallbackError(f"{format_site(site)}: {reason}" if site else reason)

    def run(self, program: Program, resources: Resources) -> None:
        """Leave every buffer as stock pystencils would. Under `strict` it raises only after that.

        The program binds its names first, and has no external op.
        """
        try:
            refusal = self._run(program, resources)
        finally:
            self._workspace.leave()
        if refusal:
            self.fall_back(refusal.reason, refusal.site)

    def repeat(self, program: Program, resources: Resources, stop: Callable[[], bool]) -> int:
        """Run a program that ends in its one loop, until `stop()`. Returns the iterations run.

        The loop's scalars are constant. Under `strict` it raises before the first iteration.
        """
        *binds, loop = program.body
        assert isinstance(loop, Loop)
        period, done = swap_period(loop), 0
        seconds = _stock_seconds(Program(loop.body))
        try:
            while done < loop.count and not stop():
                count = max(int(_POLL_SECONDS / seconds) // period, 1) * period
                count = count if 4 * (loop.count - done) > 5 * count else loop.count - done
                chunk = Program((*binds, replace(loop, count=count)))
                form, fragment, rounds = self._prepared(chunk, count / (loop.count - done))
                refusal = form and self._ready(form, seconds * (loop.count - done), stop)
                if refusal and not done:
                    self.fall_back(refusal.reason, refusal.site)
                elif refusal and refusal not in self.fallbacks:
                    self.fallbacks.append(refusal)
                if not done and stop():
                    break
                start = perf_counter()
                self._execute(form, fragment, rounds, resources, count / (loop.count - done))
                seconds = max((perf_counter() - start) / count, seconds / 8)
                done += count
        finally:
            self._workspace.leave()
        return done

    def _run(self, program: Program, resources: Resources) -> Fallback | None:
        form, fragment, rounds = self._prepared(program, 1.0)
        refusal = None
        if form and not (form.engine and form.engine.linked):
            refusal = self._ready(form, _stock_seconds(program), lambda: False)
        return self._execute(form, fragment, rounds, resources, 1.0) or refusal

    def _prepared(self, program: Program, share: float) -> tuple[_Form | None, Fragment, int]:
        """No form if making one would cost more than it could save."""
        fragment = self._reader.read(program)
        form = self._forms.get(fragment.form) or self._new_form(fragment, share)
        rounds = form.recipe.rounds(fragment) if form else 0
        if rounds is None:
            fragment = self._reader.read(program, exact=True)
            form = self._forms.get(fragment.form) or self._new_form(fragment, share)
        return form, fragment, rounds or 0

    def _new_form(self, fragment: Fragment, share: float) -> _Form | None:
        start, ops = perf_counter(), list(walk(fragment.program.body))
        run_time = start - self._started + _stock_seconds(fragment.program) / share
        spare = _FREE_PLANNING + _SHARE_FOR_PLANNING * run_time - self._planning
        transfers = any(isinstance(op, Transfer) and times > 1 for op, times in ops)
        insists = self.options.compile == "always" or self.options.strict or transfers
        if spare < _PLANNING_AN_OP * len(ops) and not insists:
            return None
        form = _Form(Recipe(fragment), any(isinstance(n, Loop) for n in fragment.program.body))
        try:
            if any(isinstance(op, Launch) for op, _ in ops):
                plan = Plan(form.recipe.body)
                form.engine = Engine(plan, len(fragment.sites), self._tuners, self._workspace)
        except NotNative as refusal:
            form.refusal = Fallback(str(refusal), refusal.site)
        if len(self._forms) >= _FORMS_KEPT:
            del self._forms[next(iter(self._forms))]
        self._forms[fragment.form] = form
        self._planning += perf_counter() - start
        return form

    def _ready(self, form: _Form, ahead: float, stop: Callable[[], bool]) -> Fallback | None:
        """Compile, or start to, if that is due. `ahead` is the time that stock would still take."""
        form.runs += 1
        matters = form.loops or form.runs > 2
        if engine := form.engine:
            always, stock = self.options.compile == "always", self._on_stock + ahead
            try:
                if not engine.link() and matters and (always or stock > _WORTH_COMPILING):
                    patience = _SHARE_FOR_WAITING * stock - self._waited
                    urgent = always or self.options.strict
                    self._compile(engine, float("inf") if urgent else patience, stop)
            except libraries.BuildError as error:
                form.engine, form.refusal = None, Fallback(str(error), engine.site)
                if not (self._warned or self.options.strict):
                    self._warned = True
                    message = f"graphdh: loops run on stock pystencils, because {error}"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
        return form.refusal if matters else None

    def _compile(self, engine: Engine, patience: float, stop: Callable[[], bool]) -> None:
        start = perf_counter()
        libraries.build(engine.libraries, urgent=patience > 2)
        while not engine.link() and (left := start + patience - perf_counter()) > 0 and not stop():
            libraries.wait(engine.libraries, min(left, _POLL_SECONDS))
            libraries.build(engine.libraries, urgent=patience > 2)
        self._waited += perf_counter() - start

    def _execute(
        self,
        form: _Form | None,
        fragment: Fragment,
        rounds: int,
        resources: Resources,
        share: float,
    ) -> Fallback | None:
        engine = form and form.engine
        linked = engine and engine.linked
        if form and engine and linked and (addresses := engine.addresses(resources.arrays)):
            wait = self.options.compile == "always"
            strategy = engine.run(rounds, fragment.sites, addresses, share, wait)
            calls = form.recipe.add_counts(rounds, self.executed)
            self.executed["native_kernel_calls"] += calls
            loop = self._native.setdefault(engine.site, NativeLoop(engine.site, 0, strategy))
            loop.strategy = strategy if 8 * calls >= loop.calls or share < 1 else loop.strategy
            loop.calls += calls
            return None
        self._workspace.leave()
        start = perf_counter()
        if form:
            run_on_stock(form.recipe, rounds, fragment.sites, resources)
            form.recipe.add_counts(rounds, self.executed)
        else:
            interpret(resolve(fragment.program).body, resources)
            self.executed.update(counts(fragment.program.body))
        self._on_stock += perf_counter() - start
        reason = "an array has changed its shape or strides; make a new one instead"
        return Fallback(reason, engine.site) if engine and linked else None


def _stock_seconds(program: Program) -> float:
    """A low guess."""
    cells = (
        times * (1000 + max((e.may_write.size for e in op.effects), default=0))
        for op, times in walk(program.body)
        if op.effects
    )
    return 1e-9 * (1 + sum(cells))
