"""The script's loops in a trace whose sites lack them, as those of format 1 do.

Rolling leaves several copies of a step that now and then does something more. Where the same calls
keep coming back, and all their kernels equally often, that whole stretch is taken for one loop.

    fill  step vtk  (step × 250  vtk) × 3  step × 249  save  step vtk ...  max
          ◄────────────────────── one loop ──────────────────────────────►
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from graphdh.ir.ops import Launch, Loop, Node, Op
from graphdh.ir.program import walk
from graphdh.ir.structure.likeness import Likeness

_FEWEST_COPIES = 3
"""A warm-up and a run are better told apart."""


class Guess(NamedTuple):
    nodes: range
    """Positions in the body."""
    occasional: frozenset[Hashable]
    """The `call_key` of each call that only some iterations make."""


def call_key(op: Op, likeness: Likeness) -> Hashable:
    return op.site and (op.site.file, op.site.line, likeness(op))


def guessed_loops(body: Sequence[Node], likeness: Likeness) -> Iterator[Guess]:
    if any(op.site and op.site.has_way for op, _ in walk(body)):
        return
    where: defaultdict[Hashable, dict[int, None]] = defaultdict(dict)
    for at, node in enumerate(body):
        for op, _ in walk((node,)):
            if op.site:
                where[call_key(op, likeness)][at] = None
    recurring = (list(nodes) for nodes in where.values() if len(nodes) >= _FEWEST_COPIES)
    for nodes in _joined(range(each[0], each[-1] + 1) for each in recurring):
        counts: Counter[Hashable] = Counter()
        computing = set()
        for op, times in _calls(body[nodes.start : nodes.stop], 1):
            counts[key := call_key(op, likeness)] += times
            computing.update([key] * isinstance(op, Launch))
        if len(steps := {counts[key] for key in computing}) == 1:
            yield Guess(nodes, frozenset(key for key, n in counts.items() if n < min(steps)))


def _joined(spans: Iterable[range]) -> list[range]:
    """They must be sorted by their starts. Those that overlap become one."""
    joined: list[range] = []
    for span in spans:
        if joined and span.start < joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


def _calls(body: Iterable[Node], times: int) -> Iterator[tuple[Op, int]]:
    """As `walk`, but a time loop counts as one call, of its first kernel."""
    for node in body:
        if not isinstance(node, Loop):
            yield node, times
        elif node.steps is None:
            yield from _calls(node.body, times * node.count)
        else:
            yield from [(op, times) for op, _ in walk(node.body) if isinstance(op, Launch)][:1]
