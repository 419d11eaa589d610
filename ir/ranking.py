"""The lines of a script, ranked by the time that their calls took."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphdh.ir import ops
from graphdh.ir.labels import ArrayLabels
from graphdh.ir.printer import format_in_handling, format_op, format_text
from graphdh.ir.program import Program, walk
from graphdh.ir.rates import bytes_per_second, updates_per_second

_ARRAYS_NAMED = 3


@dataclass
class Row:
    """The calls of one kind at one line, whatever arrays, cells or files each of them took."""

    kind: str
    site: ops.Site | None
    arrays: dict[str, None] = field(default_factory=dict)
    calls: int = 0
    seconds: float = 0
    moved_bytes: float = 0
    cells: float = 0
    positions: list[int] = field(default_factory=list)
    """Of its ops, in the program."""
    where: str = ""
    """The handlings of its arrays, if their names do not tell."""

    def add(self, position: int, op: ops.Op, calls: int) -> None:
        seconds = (op.seconds or 0) * calls
        self.positions.append(position)
        self.calls += calls
        self.seconds += seconds
        self.moved_bytes += (bytes_per_second(op) or 0) * seconds
        self.cells += (updates_per_second(op) or 0) * seconds
        if not isinstance(op, ops.Launch):
            effects = op.effects[:1] if isinstance(op, ops.Transfer) else op.effects
            self.arrays |= dict.fromkeys(format_in_handling(effect.operand) for effect in effects)

    @property
    def name(self) -> str:
        named, more = list(self.arrays)[:_ARRAYS_NAMED], len(self.arrays) - _ARRAYS_NAMED
        name = f"{self.kind} {', '.join(named)}".rstrip() + f" and {more:,} more" * (more > 0)
        return name + f" ({self.where})" * bool(self.where)


def ranking(program: Program, made: Sequence[tuple[ops.Op, int]] = ()) -> list[Row]:
    """The slowest first. Positions are those in `walk`, unless its ops are given as `made`."""
    rows: dict[object, Row] = {}
    made, labels = made or list(walk(program.body)), ArrayLabels(program)
    for position, (op, times) in enumerate(made):
        if op.seconds:
            kind, line = _kind(op), op.site and (op.site.file, op.site.line)
            rows.setdefault((kind, line), Row(kind, op.site)).add(position, op, times)
    for row in rows.values():
        row.where = labels.where(e.operand for at in row.positions for e in made[at][0].effects)
    return sorted(rows.values(), key=lambda row: -row.seconds)


def _kind(op: ops.Op) -> str:
    match op:
        case ops.Launch(kernel):
            return f"kernel {format_text(kernel.name)}"
        case ops.CustomData(what):
            return f"{what} custom {format_text(op.name)}"
        case ops.HostCall(what) | ops.Opaque(what):
            return what
        case ops.View():
            return "view"
        case ops.Exchange() if op.inserted:
            return "inserted exchange"
        case _:
            return format_op(op).split()[0]
