"""The program as a table with one row for each op."""

from __future__ import annotations

import csv
import io
import math

from graphdh.ir import rates
from graphdh.ir.dataflow.attributes import describe
from graphdh.ir.dataflow.executions import Outline
from graphdh.ir.ops import Launch
from graphdh.ir.program import Program

COLUMNS = (
    "index",
    "kind",
    "label",
    "side",
    "reads",
    "writes",
    "loop",
    "depth",
    "count",
    "bytes",
    "total_bytes",
    "cells",
    "operations",
    "seconds",
    "total_seconds",
    "bytes_per_second",
    "updates_per_second",
    "file",
    "line",
    "source",
)


def rows(program: Program) -> list[dict[str, object]]:
    """Each has the keys `COLUMNS`, in that order. What is unknown or does not apply is None."""
    outline = Outline(program.body)
    table = []
    for index, (op, loops) in enumerate(outline.ops):
        described = describe(op)
        row: dict[str, object] = dict(described)
        count = math.prod(outline.loops[loop].count for loop in loops)
        row.update(
            index=index,
            reads=", ".join(dict.fromkeys(e.operand.array for e in op.effects if e.may_read)),
            writes=", ".join(dict.fromkeys(e.operand.array for e in op.effects if e.may_write)),
            loop=loops[-1] if loops else None,
            depth=len(loops),
            count=count,
            total_bytes=described["bytes"] and described["bytes"] * count,
            total_seconds=op.seconds and op.seconds * count,
            bytes_per_second=rates.bytes_per_second(op),
            updates_per_second=rates.updates_per_second(op),
            source=op.site and op.site.text,
        )
        if isinstance(op, Launch) and op.visits:
            per_cell = op.kernel.operations
            row.update(cells=op.visits, operations=per_cell and per_cell * op.visits)
        table.append({column: row.get(column) for column in COLUMNS})
    return table


def export(program: Program) -> str:
    return to_csv(COLUMNS, rows(program))


def to_csv(columns: tuple[str, ...], table: list[dict[str, object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows([_inert(row.get(column)) for column in columns] for row in table)
    return file.getvalue()


def _inert(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.replace("\0", "\\x00")
    risky = text.lstrip().startswith(tuple("=+-@")) or text.startswith(tuple("\t\r\n'"))
    return "'" * risky + text
