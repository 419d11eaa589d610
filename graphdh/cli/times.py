"""The summary's table of where the time goes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from graphdh.ir import ops
from graphdh.ir.printer import format_op, format_operand, format_seconds, format_site, format_text
from graphdh.ir.program import Program, walk
from graphdh.ir.rates import bytes_per_second, updates_per_second
from graphdh.ir.words import counted

_ROWS = 5
_ARRAYS_NAMED = 3


@dataclass
class _Row:
    """The calls of one kind at one line, whatever arrays, cells or files each of them took."""

    kind: str
    site: ops.Site | None
    arrays: dict[str, None] = field(default_factory=dict)
    calls: int = 0
    seconds: float = 0
    moved_bytes: float = 0
    cells: float = 0

    def add(self, op: ops.Op, calls: int) -> None:
        seconds = (op.seconds or 0) * calls
        self.calls += calls
        self.seconds += seconds
        self.moved_bytes += (bytes_per_second(op) or 0) * seconds
        self.cells += (updates_per_second(op) or 0) * seconds
        if not isinstance(op, ops.Launch):
            effects = op.effects[:1] if isinstance(op, ops.Transfer) else op.effects
            self.arrays |= dict.fromkeys(format_operand(effect.operand) for effect in effects)

    @property
    def name(self) -> str:
        named, more = list(self.arrays)[:_ARRAYS_NAMED], len(self.arrays) - _ARRAYS_NAMED
        return f"{self.kind} {', '.join(named)}".rstrip() + f" and {more:,} more" * (more > 0)


def time_table(program: Program) -> Iterator[str]:
    """The lines of the script that take longest. One that calls several kernels, as lbmpy's
    `run` does, has a row for each."""
    rows = _rows(program)
    total = sum(row.seconds for row in rows)
    shown = [row for row in rows[:_ROWS] if row.seconds >= total / 100]
    if not shown:
        return
    yield f"where the time goes ({format_seconds(total)} in these calls, from samples):"
    name_width = max(len(row.name) for row in shown)
    count_width = max(len(f"{row.calls:,}") for row in shown)
    for row in shown:
        rate, updates = row.moved_bytes / row.seconds, row.cells / row.seconds
        yield (
            f"{row.seconds / total:6.0%}  {row.name:{name_width}}"
            + f"  {row.calls:{count_width},} × {format_seconds(row.seconds / row.calls):>7}"
            + (f"  {rate / 1e9:6.2f} GB/s" if rate else " " * 13)
            + (f"  {updates / 1e6:7,.1f} M cells/s" if updates else " " * 19)
            + (f"  {format_site(row.site)}" if row.site else "")
        )
    rest = rows[len(shown) :]
    if (share := sum(row.seconds for row in rest) / total) >= 0.01:
        yield f"{share:6.0%}  {counted(sum(row.calls for row in rest), 'other call')}"


def _rows(program: Program) -> list[_Row]:
    """The slowest first."""
    rows: dict[object, _Row] = {}
    for op, times in walk(program.body):
        if op.seconds:
            kind, line = _kind(op), op.site and (op.site.file, op.site.line)
            rows.setdefault((kind, line), _Row(kind, op.site)).add(op, times)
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
        case _:
            return format_op(op).split()[0]
