"""The plan and the code that are kept for each form of fragment."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import count
from time import perf_counter

from graphdh.ir.budget import OverBudget
from graphdh.ir.ops import Launch, Loop, Site
from graphdh.ir.program import Fallback, Program, walk
from graphdh.options import Options
from graphdh.planning.fragment import Fragment, Reader
from graphdh.planning.plan import Plan, plan_as_recorded
from graphdh.runtime import libraries
from graphdh.runtime.allowance import Allowance
from graphdh.runtime.backends.interface import Backend, Code
from graphdh.runtime.processes import Processes
from graphdh.runtime.resources import Resources
from graphdh.runtime.split import Split

_FORMS_KEPT = 128
_INTRICATE = (
    "planning this loop takes too much work, because it makes so many different calls on one "
    "array: join them into fewer kernels"
)


class Form:
    """What all fragments of one form share. It can always run on stock kernels."""

    def __init__(
        self,
        fragment: Fragment,
        plan: Plan,
        processes: Processes,
        compiling: Sequence[Backend] = (),
        refusal: Fallback | None = None,
    ) -> None:
        self.plan, self.processes = plan, processes
        self.refusal = refusal
        """Why all of it runs on stock kernels, if the user should hear of that."""
        self.refused_ops: Sequence[Fallback] = ()
        """Why single ops do, each at its site."""
        self.native: Split | None = None
        self.is_settled = False
        """Whether no process waits for its code any more. Until then, all run on stock kernels."""
        self.has_loop = any(isinstance(node, Loop) for node in fragment.program.body)
        self._runs = 0
        if plan.over_budget:
            self.refusal = Fallback(_INTRICATE, _first_site(fragment))
        elif compiling and any(isinstance(op, Launch) for op, _ in walk(fragment.program.body)):
            self._compile(fragment, processes.for_whole_plans(compiling), compiling)
        if processes.must_cut(self.native is not None and self.native.is_whole):
            self._compile(fragment, (), compiling)

    @cached_property
    def on_stock(self) -> Split:
        """The plan as it runs with no compiled code."""
        return Split(self.plan, (), (), self.processes)

    def comes_again(self) -> bool:
        """Count a run, and tell whether the form repeats. A set-up is not worth compiling."""
        self._runs += 1
        return self.has_loop or self._runs > 2

    @property
    def codes(self) -> Sequence[Code]:
        return self.native.codes if self.native else ()

    @property
    def libraries(self) -> list[libraries.Library]:
        return [library for code in self.codes for library in code.libraries]

    def wait(self, seconds: float) -> None:
        """Until the compiler is done, or the time is up."""
        libraries.wait(self.libraries, seconds)
        for code in self.codes:
            code.wait(seconds)

    def link(self, patience: float | None) -> bool:
        """Whether this process has all the code that it will get. With `patience`, that is built.

        Raises `BuildError` once, and is left to stock kernels from then on.
        """
        if not self.native:
            return True
        try:
            if all(code.link() for code in self.native.codes):
                return True
            if patience is not None:
                # Ranks mostly leave no core idle.
                libraries.build(self.libraries, urgent=patience > 2 or not self.processes.is_alone)
                for code in self.codes:
                    code.build()
        except libraries.BuildError as error:
            self.refusal, self.refused_ops = Fallback(str(error), self.native.site), ()
            self.native = None
            raise
        return False

    def settle(self) -> None:
        """Note that `link` has come true for all processes."""
        self.is_settled = True

    def _compile(
        self, fragment: Fragment, for_whole: Sequence[Backend], compiling: Sequence[Backend]
    ) -> None:
        try:
            split = Split(self.plan, for_whole, compiling, self.processes)
        except Exception as error:
            self.native, self.refusal = None, _failure(error, fragment)
            return
        self.native = split if split.native_calls(rounds=1) else None
        if self.plan.on_ranks:
            self.refused_ops = tuple(split.refusals)
        else:
            self.refusal = next(iter(split.refusals), None)
            self.refused_ops = [cause for code in split.codes for cause in code.left_to_stock]


class Unplanned(Form):
    """Serves one run, since planning cannot be afforded yet."""


class Forms:
    """The forms that one group of processes has met lately."""

    def __init__(
        self, processes: Processes, compiling: Sequence[Backend], allowance: Allowance
    ) -> None:
        self.processes, self._compiling, self._allowance = processes, compiling, allowance
        self._reader, self._serials = Reader(), count()
        self._kept: dict[Hashable, tuple[int, Form]] = {}
        """Each with a serial number, which is equal on all ranks if they made it together."""

    def find(
        self, program: Program, resources: Resources, options: Options
    ) -> tuple[Form, Fragment, int]:
        """The form that serves the program, with its numbers: the fragment, and the rounds."""
        fragment = self._reader.read(program, self.processes.shortest_open_loop)
        form = self._form(fragment, resources, options)
        if (rounds := form.plan.rounds(fragment)) is None:
            # The passes have peeled or unrolled more than this count allows.
            fragment = self._reader.read(program, shortest=math.inf)
            form = self._form(fragment, resources, options)
        return form, fragment, rounds or 0

    def _form(self, fragment: Fragment, resources: Resources, options: Options) -> Form:
        processes = self.processes
        serial, form = self._kept.get(fragment.form, (None, None))
        # This rank's loop may be as it was, and another's not: its walls may have moved.
        if processes.are_equal(serial) and form:
            return form
        if processes.is_alone and not self._allowance.may_plan(fragment.program, options):
            return Unplanned(fragment, plan_as_recorded(fragment), processes)
        start = perf_counter()
        try:
            form = Form(fragment, processes.plan(fragment, resources), processes, self._compiling)
            for code in form.codes:
                code.aim_at(resources)
        except Exception as error:  # The calls are made, as far as the script knows: they must run.
            if not processes.is_alone:
                raise
            refusal = _failure(error, fragment)
            form = Form(fragment, plan_as_recorded(fragment), processes, refusal=refusal)
        if len(self._kept) >= _FORMS_KEPT:
            del self._kept[next(iter(self._kept))]
        self._kept[fragment.form] = next(self._serials), form
        self._allowance.spend(planning=perf_counter() - start)
        return form


def _failure(error: Exception, fragment: Fragment) -> Fallback:
    unexpected = f"planning failed ({error!r}); please report this"
    return Fallback(
        _INTRICATE if isinstance(error, OverBudget) else unexpected, _first_site(fragment)
    )


def _first_site(fragment: Fragment) -> Site | None:
    return next((op.site for op, _ in walk(fragment.program.body) if op.site), None)
