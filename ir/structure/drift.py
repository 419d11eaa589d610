"""The ops whose sites say nothing of how far the script had got."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from graphdh.ir.ops import Node, Op, Site, View
from graphdh.ir.program import walk


class Drift:
    """A kept view has the site at which it was taken. A signal handler or another thread has
    callers of its own, and shows by making its calls in the middle of a busier chain's loop. An
    op that a pass has added may have no way at all, among others that have theirs."""

    def __init__(self, body: Sequence[Node]) -> None:
        placed = ((op.site, times) for op, times in walk(body) if not _is_kept(op))
        sites = [(site, times) for site, times in placed if site and site.has_way]
        self._has_ways = bool(sites)
        executions: Counter[tuple[str, str]] = Counter()
        for site, times in sites:
            executions[_origin(site)] += times
        runs = [list(run) for _, run in groupby((site for site, _ in sites), _origin)]
        self._interrupting = {
            _origin(run[0])
            for (*_, before), run, (after, *_) in zip(runs, runs[1:], runs[2:], strict=False)
            if before.loops()[:1] == after.loops()[:1] != []
            and executions[_origin(run[0])] < executions[_origin(before)]
        }

    def __call__(self, op: Op) -> bool:
        if not (op.site and op.site.has_way):
            return self._has_ways or _is_kept(op)
        return _is_kept(op) or bool(self._interrupting and _origin(op.site) in self._interrupting)


def _is_kept(op: Op) -> bool:
    return isinstance(op, View) and op.held


def _origin(site: Site) -> tuple[str, str]:
    outermost = site.chain()[0]
    return outermost.file, outermost.function
