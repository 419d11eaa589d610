"""Divides a plan among back ends, and runs the loops that none of them has taken.

Where one stretch ends and the next begins, a tile in time ends too, padded arrays are copied back,
and Python runs. That costs more than native code gains on a few ops. So a plan goes to one back
end whole, or else to stock kernels. But a plan on ranks that no back end takes whole is cut at each
message anyway, and so there each op goes to the first back end that supports it:

    send @u | wrap @u; step (interior) | receive | step (rim) | OpenMP kernel | ...
    messages            cpu              messages      cpu          stock
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeAlias

from graphdh.ir.ops import BaseOp, Exchange, Launch, Loop, Node, Op
from graphdh.ir.program import Fallback, walk
from graphdh.planning.messages import Message
from graphdh.planning.plan import Plan, is_open
from graphdh.planning.stage import NotNative
from graphdh.runtime.backends.interface import Action, Backend, Code, Run, Stretch
from graphdh.runtime.processes import Processes


class _InnerLoop(NamedTuple):
    times: int
    parts: Sequence[_Part]


_Part: TypeAlias = Code | _InnerLoop


class Split:
    """A plan as code of a back end `for_whole` plans, or else of `compiling` and plain ones."""

    def __init__(
        self,
        plan: Plan,
        for_whole: Sequence[Backend],
        compiling: Sequence[Backend],
        processes: Processes,
    ) -> None:
        self._plan, self._highest, self._plain = plan, processes.highest, processes.backends
        self._compiling = compiling if plan.on_ranks else ()
        self.codes: list[Code] = []
        self.refusals: dict[Fallback, None] = {}
        """Why ops are not native: on ranks those at each one's site, and otherwise all."""
        whole = Stretch(plan, plan.body, whole=True)
        if backend := self._first(for_whole, whole):
            self._whole: Code | None = self._compile(backend, whole)
            self._sections = []
        else:
            self._whole = None
            self._sections = [self._parts(each) for each in plan.sections(self._is_native)]
        self._once = self._native_calls(node for node in plan.body if not is_open(node))
        self._each_round = self._native_calls(plan.open_loop.body if plan.open_loop else ())
        sites = (code.site for code in self.codes if code.site)
        self.site = min(sites, key=lambda site: (site.file, site.line), default=None)
        """The first line of its native code."""

    @property
    def is_whole(self) -> bool:
        return self._whole is not None

    def native_calls(self, rounds: int) -> int:
        """Of kernels, in a run of so many rounds."""
        return self._once + rounds * self._each_round

    def bind(self, run: Run) -> Action:
        """A function that makes the run. Raises `Unfit`, before anything has changed."""
        if self._whole:
            actions = self._whole.bind(run)
            return actions[0] if len(actions) == 1 else partial(_loop, 1, actions)
        return partial(self._run, run, *(_actions(parts, run) for parts in self._sections))

    def _run(
        self, run: Run, before: list[Action], each_round: list[Action], after: list[Action]
    ) -> None:
        _loop(1, before)
        rounds = partial(_loop, actions=each_round)
        done = run.make_rounds(rounds, self._plan.least_rounds, self._highest)
        _loop(1, after)
        run.finish(done)

    def _parts(self, stages: Sequence[Node | Message]) -> list[_Part]:
        parts: list[_Part] = []
        for backend, group in groupby(filter(_acts, stages), self._backend_of):
            if backend:
                parts.append(self._compile(backend, Stretch(self._plan, tuple(group))))
            else:
                loops = (loop for loop in group if isinstance(loop, Loop))
                parts += (_InnerLoop(loop.count, self._parts(loop.body)) for loop in loops)
        return parts

    def _backend_of(self, stage: Node | Message) -> Backend | None:
        """None for a loop."""
        if isinstance(stage, Loop):
            return None
        backend = self._first((*self._compiling, *self._plain), Stretch(self._plan, (stage,)))
        assert backend, stage
        return backend

    def _first(self, backends: Iterable[Backend], stretch: Stretch) -> Backend | None:
        refusal = None
        for backend in backends:
            try:
                if backend.supports(stretch):
                    break
            except NotNative as error:
                refusal = refusal or Fallback(str(error), error.site)
        else:
            backend = None
        if refusal and (backend is None or backend in self._plain):
            self.refusals[refusal] = None
        return backend

    def _compile(self, backend: Backend, stretch: Stretch) -> Code:
        self.codes.append(backend.compile(stretch))
        return self.codes[-1]

    def _is_native(self, op: Op) -> bool:
        if self._whole:
            return self._whole.is_native(op)
        stretch = Stretch(self._plan, (op,))
        is_message = op.has_peers or self._plan.communicates(op)
        return not is_message and bool(self._first(self._compiling, stretch))

    def _native_calls(self, body: Iterable[Node]) -> int:
        return sum(n for op, n in walk(body) if _calls_kernel(op) and self._is_native(op))


def _calls_kernel(op: Op) -> bool:
    return isinstance(op, Launch) or (isinstance(op, Exchange) and op.is_kernel_call)


def _acts(stage: Node | Message) -> bool:
    """Whether there is anything to run. A resolved swap, for one, only renames."""
    return isinstance(stage, Launch) or not isinstance(stage, BaseOp) or bool(stage.effects)


def _actions(parts: Iterable[_Part], run: Run) -> list[Action]:
    def bound(part: _Part) -> Iterator[Action]:
        if isinstance(part, _InnerLoop):
            yield partial(_loop, part.times, _actions(part.parts, run))
        else:
            yield from part.bind(run)

    return [action for part in parts for action in bound(part)]


def _loop(times: int, actions: Sequence[Action]) -> None:
    for _ in range(times):
        for action in actions:
            action()
