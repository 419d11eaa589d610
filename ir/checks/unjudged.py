"""Whether a verdict of "no error" rests on something that could not be seen.

The checks give every unseen op the benefit of the doubt: a view that was not compared may have
refreshed the ghost cells. Here that benefit is withdrawn. Each such op is taken to make only the
stores that are known of it, and the program is checked again. An error that then appears was
neither found nor ruled out. Setting up arrays through views, with the exchanges and uploads that
are due, brings up none.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from graphdh.ir import ops
from graphdh.ir.buffer import Origin, Side
from graphdh.ir.checks.finding import NOTHING_CHECKED, Finding
from graphdh.ir.checks.run import check, is_silenced
from graphdh.ir.checks.unseen import MAY_READ_STALE, unrecorded
from graphdh.ir.checks.waste import WASTE
from graphdh.ir.checks.wording import at
from graphdh.ir.coverage import coverage
from graphdh.ir.printer import format_site
from graphdh.ir.program import Program
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.resolve import Names, resolve

_ACCEPT = 'if you know that this is right, pass ignore=["unseen"]'
_COMPARE = "record with check=True, which compares the values behind views"


def unjudged(program: Program, ignore: Collection[str] = ()) -> list[str]:
    """For a program without errors: each doubt that remains, with its reason and what to do."""
    ignore = list(ignore)
    doubts = [doubt for rank in (program, *program.ranks) for doubt in _doubts(rank, ignore)]
    missed = sum(each.calls or 0 for each in program.unrecorded)
    covered = coverage(program)
    if missed > covered.checked + covered.opaque:
        notes = (each.finding for each in unrecorded(program))
        doubts += (_accept(note) for note in notes if not is_silenced(note, ignore))
    return list(dict.fromkeys(doubts))


def _doubts(program: Program, ignore: list[str]) -> Iterator[str]:
    literal = _Literal(ignore)
    program = Program(literal.body(resolve(program).body))
    for launch in literal.kernels:
        yield f"{launch.unseen}\n  its call {at(launch)} may read stale values\n  help: {_ACCEPT}"

    for finding in check(program, [*ignore, *WASTE]):
        if finding.severity == "error" and literal.doubted:
            hiding = literal.doubted.get(finding.array) or next(iter(literal.doubted.values()))
            where = f" ({format_site(hiding.site)})" if hiding.site else ""
            remedy = _COMPARE if isinstance(hiding, ops.View) else _ACCEPT
            yield (
                f"{hiding.unseen}{where}; unless that sets it right, there is this error:\n"
                f"{finding}\n  otherwise: {remedy}"
            )
        elif finding.message == NOTHING_CHECKED:
            yield str(finding)
        elif finding.message.endswith(MAY_READ_STALE) and not (finding.site and finding.site.via):
            yield _accept(finding)


def _accept(note: Finding) -> str:
    return f"{note}\n  otherwise: {_ACCEPT}"


class _Literal:
    """Rewrites a resolved body so that unseen ops do only the stores that are known of them."""

    def __init__(self, ignore: list[str]) -> None:
        self._ignore, self._names = ignore, Names()
        self.doubted: dict[str | None, ops.Op] = {}
        """For each array, the last unseen op on it."""
        self.kernels: list[ops.Launch] = []
        """Calls of kernels that were not analysed, on arrays that can go out of date."""

    def body(self, body: tuple[ops.Node, ...]) -> tuple[ops.Node, ...]:
        nodes: list[ops.Node] = []
        for node in body:
            if isinstance(node, ops.Loop):
                nodes.append(replace(node, body=self.body(node.body)))
            else:
                nodes += self._op(node)
                self._names.apply(node)
        return tuple(nodes)

    def _op(self, op: ops.Op) -> list[ops.Op]:
        buffers = [e.buffer for e in op.effects if e.buffer.origin is Origin.HANDLING]
        arrays = [self._names.label(buffer) for buffer in buffers]
        if not op.unseen or all(
            is_silenced(Finding("unseen", array, op.site, ""), self._ignore) for array in arrays
        ):
            return [op]
        if isinstance(op, ops.Launch):
            if any(
                b.mirrors or b.side is Side.DEVICE or self._names.other_side_of(b) for b in buffers
            ):
                self.kernels.append(op)
            return [op]
        self.doubted |= dict.fromkeys(arrays, op)
        if isinstance(op, ops.View):
            return [_as_written(op)]
        return [ops.View(b, b.cells, held=True, changed=EMPTY, site=op.site) for b in buffers]


def _as_written(view: ops.View) -> ops.View:
    inner = view.effects[0].buffer.inner & view.cells
    # The worst that a store into some cells can do is to change a mirrored one and leave the rest.
    corner = Region.box(*(axis[:1] for axis in inner.bounds())) if inner else EMPTY
    changed = {ops.Stored.INNER: inner, ops.Stored.SOME: corner}
    changed |= dict.fromkeys((ops.Stored.ALL, ops.Stored.ALL_WITH_WALLS), view.cells)
    return replace(view, changed=changed.get(view.stored, EMPTY))
