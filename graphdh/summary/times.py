"""The summary's table of where the time goes."""

from __future__ import annotations

from collections.abc import Iterator

from graphdh.ir.printer import format_seconds, format_site
from graphdh.ir.program import Program, tally
from graphdh.ir.ranking import ranking
from graphdh.ir.words import counted

_ROWS = 5


def time_table(program: Program) -> Iterator[str]:
    """The lines of the script that take longest. One that calls several kernels, as lbmpy's
    `run` does, has a row for each."""
    rows = ranking(program, tally(program.body))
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
