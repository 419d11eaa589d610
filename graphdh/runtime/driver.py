"""Runs fragments of a program: natively where it can and that pays, else on stock kernels.

    fragment ──► its form's plan ──► split among back ends ──► built? ──yes──► native code
                   (forms.py)             (split.py)             │ no
                                                 stock kernels ◄─╯ while the compiler runs

Under MPI the same steps run on all ranks together, and each choice that bears on messages or on
when a loop ends is agreed through `Processes`.
"""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from time import perf_counter
from typing import NamedTuple

from graphdh.ir.ops import Bind, Loop, Site
from graphdh.ir.program import Fallback, Program, walk
from graphdh.ir.resolve import resolve
from graphdh.ir.totals import COUNTS, counts
from graphdh.options import Options
from graphdh.planning.pieces import is_sprawling, part_of_loop, pieces
from graphdh.planning.strategy import Strategy
from graphdh.runtime import libraries
from graphdh.runtime.allowance import Allowance, is_worth_planning, stock_seconds
from graphdh.runtime.backends.cpu import CpuBackend
from graphdh.runtime.backends.cuda import CudaBackend
from graphdh.runtime.backends.interface import (
    POLL_SECONDS,
    Action,
    Backend,
    Faulty,
    Run,
    Stop,
    Unfit,
)
from graphdh.runtime.fallbacks import Fallbacks
from graphdh.runtime.forms import Form, Forms, Unplanned
from graphdh.runtime.interpreter import interpret
from graphdh.runtime.processes import Processes
from graphdh.runtime.reruns import Rerun
from graphdh.runtime.resources import Resources
from graphdh.runtime.split import Split
from graphdh.runtime.verify import Comparisons, verified

COMPILING_BACKENDS: tuple[Callable[[], Backend], ...] = (CpuBackend, CudaBackend)
"""In the order in which they are asked. What none of them supports runs on stock kernels."""

_MOST_UNCOUNTED = 256
_VERIFIED_AT_A_TIME = 120
"""Iterations. Over many more, differences in rounding would grow to look like faults."""


@dataclass(frozen=True)
class NativeLoop:
    site: Site | None
    """The first line of its body."""
    calls: int
    """Of kernels."""
    strategy: Strategy
    """The best one so far. `str` gives it in words."""


class Ran(NamedTuple):
    """How a fragment was run."""

    rerun: Rerun | None
    """If that was as one stretch of native code."""
    refused: Mapping[Fallback, int]
    """The causes for which calls ran on stock kernels, with how many each cost."""


class _Task(NamedTuple):
    """A fragment, ready to run."""

    form: Form
    run: Run
    action: Action
    native: Split | None
    refused: dict[Fallback, int]
    """The causes for which calls run on stock kernels, with how many each costs."""


class Driver:
    def __init__(self, options: Options) -> None:
        self.options = options
        self._executed = Counter(dict.fromkeys((*COUNTS, "native_kernel_calls"), 0))
        self._given: Counter[str] = Counter()
        """The totals of all fragments as they were recorded."""
        self._uncounted: dict[Rerun, int] = {}
        """Counting a run takes longer than a short one does, so that is put off."""
        self.native_seconds = self.stock_seconds = 0.0
        self.fallbacks = Fallbacks()
        self.compared = Comparisons()
        self.outran_compiler = False
        """Whether a loop ran on stock kernels while its code was being compiled."""
        self._native: dict[Site | None, NativeLoop] = {}
        self.allowance = Allowance()
        self._compiling = [backend() for backend in COMPILING_BACKENDS]
        self._forms = Forms(Processes(), self._compiling, self.allowance)
        self._warned = False

    @property
    def native(self) -> list[NativeLoop]:
        """Each loop that ran natively."""
        self._count_reruns()
        return list(self._native.values())

    @property
    def executed(self) -> Counter[str]:
        """Running totals of what really ran."""
        self._count_reruns()
        return self._executed

    @property
    def correction(self) -> Counter[str]:
        """What really ran, less what was recorded."""
        correction = Counter(self.executed)
        correction.subtract(self._given)
        return correction

    def reconfigure(self, options: Options) -> None:
        """Go by these options from the next run on. The totals, plans and code stay."""
        self.options = options

    def fall_back(self, cause: Fallback, calls: int) -> None:
        """Note that so many calls run on stock pystencils. The cause includes its remedy."""
        self.fallbacks.charge(cause, calls)
        self.fallbacks.report(cause, self.options.strict)

    def run(self, program: Program, resources: Resources) -> Ran:
        """Leave every buffer as stock pystencils would. Under `strict` it raises only after that.

        The program binds its names first, and has no external op and no exchange between ranks.
        """
        self._given.update(counts(program.body))
        if not self.options.verify:
            return self._run(program, resources)
        verified(program, resources, self._run_checked, self._afresh, self.compared, Processes())
        return Ran(None, {})

    def run_again(self, rerun: Rerun) -> None:
        """It must be bound."""
        assert rerun.action
        start = perf_counter()
        rerun.action()
        self.native_seconds += perf_counter() - start
        if rerun.run.device_launches:
            self._executed["device_launches"] += rerun.run.device_launches
            rerun.run.device_launches = 0
        self._uncounted[rerun] = self._uncounted.get(rerun, 0) + 1
        if len(self._uncounted) > _MOST_UNCOUNTED:
            self._count_reruns()

    def repeat(self, program: Program, resources: Resources, stop: Stop) -> int:
        """Run a program that ends in its one loop, until `stop()`. Returns the iterations run.

        Under `strict` it raises before the first iteration, and under `verify` it may return early.
        Under `mpi` all ranks call it together, and `stop` may be collective: they ask it equally
        often.
        """
        forms = self._forms_on_ranks if self.options.mpi else self._forms
        if self.options.verify:
            part = part_of_loop(program, 0, min(_count(program), _VERIFIED_AT_A_TIME))
            replay = partial(self._repeat, forms, stop=stop)
            done = (
                verified(part, resources, replay, self._afresh, self.compared, forms.processes) or 0
            )
        else:
            done = self._repeat(forms, program, resources, stop)
        for key, count in counts(program.body).items():
            self._given[key] += count // _count(program) * done
        return done

    @cached_property
    def _forms_on_ranks(self) -> Forms:
        from graphdh.runtime.ranks import Ranks  # starts MPI

        return Forms(Ranks(), self._compiling, self.allowance)

    def _afresh(self, program: Program, resources: Resources) -> None:
        """Run natively, and leave this driver's totals alone."""
        Driver(Options(fast=True, compile="always")).run(program, resources)

    def _run_checked(self, program: Program, resources: Resources) -> None:
        self._run(program, resources)

    def _run(self, program: Program, resources: Resources) -> Ran:
        refused: Counter[Fallback] = Counter()
        rerun = None
        is_cut = is_sprawling(program)
        for piece in pieces(program) if is_cut else [program]:
            if is_cut and not is_worth_planning(piece, self.options):
                # It runs once, so even a plan without passes would cost more than it does.
                start = perf_counter()
                interpret(resolve(piece).body, resources)
                self.stock_seconds += perf_counter() - start
                self.executed.update(counts(piece.body))
                continue
            task = self._task(self._forms, piece, resources, None)
            self._execute(task)
            refused.update(task.refused)
            if task.native and not is_cut:
                rerun = Rerun(task.form, task.native, task.run, counts(program.body))
        for cause, calls in refused.items():
            self.fallbacks.charge(cause, calls)
        self._report(refused)
        return Ran(rerun, refused)

    def _repeat(self, forms: Forms, program: Program, resources: Resources, stop: Stop) -> int:
        done, total = 0, _count(program)
        # A run on stock kernels also ends once the compiler is done, and the next is native.
        while done < total and not stop():
            left = total - done
            rest = part_of_loop(program, done, left) if done else program
            task = self._task(forms, rest, resources, stop)
            # Raising now would hide from the caller how many iterations have run.
            if not (done and self.options.strict):
                self._report(task.refused)
            if not task.form.is_settled and stop():  # It has ended the wait for the compiler.
                break
            ran = left - self._execute(task)
            for cause, calls in task.refused.items():
                self.fallbacks.charge(cause, calls * ran // left)
            done += ran
        return done

    def _task(
        self, forms: Forms, program: Program, resources: Resources, stop: Stop | None
    ) -> _Task:
        form, fragment, rounds = forms.find(program, resources, self.options)
        repeats, patient = form.comes_again(), self.options.compile == "always"
        if not form.is_settled:
            self._await_code(form, stock_seconds(program) if repeats else None, stop)
        if stop and (isinstance(form, Unplanned) or not form.is_settled):
            stop = self._or_faster(stop, form, program)
        run = Run(resources, fragment.sites, rounds, stop, patient)
        native, refusal = form.native if form.is_settled else None, form.refusal
        try:
            action = (native or form.on_stock).bind(run)
        except Unfit as error:
            if isinstance(error, Faulty):
                self._warn_once(f"graphdh: a loop runs on stock pystencils, because {error}")
            refusal = Fallback(str(error), native.site if native else None)
            native, action = None, form.on_stock.bind(run)
        if form.processes.must_cut(native is not None and native.is_whole):
            native, action = None, form.on_stock.bind(run)
        refused = _refused_calls(program, refusal, form.refused_ops) if repeats else {}
        return _Task(form, run, action, native, refused)

    def _or_faster(self, stop: Stop, form: Form, program: Program) -> Stop:
        """Whether to end a run on stock kernels: for `stop`, or since the rest can run faster."""
        start, waited = perf_counter(), self.allowance.waited

        def ends() -> bool:
            if stop():
                return True
            if isinstance(form, Unplanned):
                return self.allowance.may_plan(program, self.options)
            so_far = perf_counter() - start - (self.allowance.waited - waited)
            self._await_code(form, max(stock_seconds(program), so_far), stop)
            return form.is_settled

        return ends

    def _await_code(self, form: Form, ahead: float | None, stop: Stop | None) -> None:
        """Start the compiler if that is due, and wait for as long as can be afforded.

        `ahead` is the fragment's time on stock kernels. With None, only cached code is used.
        """
        start, on_any = perf_counter(), form.processes.highest
        patience = None if ahead is None else self.allowance.patience(ahead, self.options)
        end = start + (patience or 0)
        # Ranks go round this loop equally often, and change over to native code together.
        while on_any(not self._link(form, patience)):
            if on_any(perf_counter() >= end) or (stop and stop()):
                self.outran_compiler |= patience is not None
                break
            form.wait(min(end - perf_counter(), POLL_SECONDS))
        else:
            form.settle()
        if patience is not None:
            self.allowance.spend(waiting=perf_counter() - start)

    def _link(self, form: Form, patience: float | None) -> bool:
        try:
            return form.link(patience)
        except libraries.BuildError as error:
            self._warn_once(f"graphdh: loops run on stock pystencils, because {error}")
            return True

    def _execute(self, task: _Task) -> int:
        """Returns how many of the open loop's iterations were left out, because it was stopped."""
        form, run, action, native, _ = task
        wanted, start, waited = run.rounds, perf_counter(), self.allowance.waited
        action()
        form.plan.add_counts(run.rounds, self.executed)
        self.executed["device_launches"] += run.device_launches
        if native:
            self.native_seconds += perf_counter() - start
            self._count_native(native, run, form.has_loop)
        else:
            waiting = self.allowance.waited - waited
            self.stock_seconds += (seconds := perf_counter() - start - waiting)
            self.allowance.spend(on_stock=seconds)
        return (wanted - run.rounds) * form.plan.unrolled

    def _count_reruns(self) -> None:
        uncounted, self._uncounted = self._uncounted, {}
        for rerun, times in uncounted.items():
            rerun.form.plan.add_counts(rerun.run.rounds, self._executed, times)
            self._given.update({key: times * count for key, count in rerun.recorded.items()})
            self._count_native(rerun.native, rerun.run, rerun.form.has_loop, times)

    def _count_native(self, split: Split, run: Run, has_loop: bool, times: int = 1) -> None:
        calls, strategy = times * split.native_calls(run.rounds), run.strategy or Strategy()
        self._executed["native_kernel_calls"] += calls
        if known := self._native.get(split.site):
            # The few calls before or after a loop start at its line too, and do not speak for it.
            calls, strategy = calls + known.calls, strategy if has_loop else known.strategy
        self._native[split.site] = NativeLoop(split.site, calls, strategy)

    def _report(self, causes: Iterable[Fallback]) -> None:
        for cause in causes:
            self.fallbacks.report(cause, self.options.strict)

    def _warn_once(self, message: str) -> None:
        if not (self._warned or self.options.strict):
            self._warned = True
            # Where warnings are errors, raising here would lose the steps that are queued.
            try:
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            except RuntimeWarning:
                print(message, file=sys.stderr)


def _refused_calls(
    program: Program, of_all: Fallback | None, of_single_ops: Iterable[Fallback]
) -> dict[Fallback, int]:
    if of_all:
        return {of_all: sum(n for op, n in walk(program.body) if not isinstance(op, Bind))}
    return {
        cause: sum(n for op, n in walk(program.body) if op.site == cause.site)
        for cause in of_single_ops
    }


def _count(program: Program) -> int:
    """Of the loop in which the program ends."""
    loop = program.body[-1]
    assert isinstance(loop, Loop)
    return loop.count
