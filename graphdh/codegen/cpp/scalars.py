"""The scalars of a call site, as the words that its stage reads."""

from __future__ import annotations

import numpy as np

from graphdh.ir.kernel import Role, Source
from graphdh.ir.ops import Launch
from graphdh.planning.fragment import SlotValues
from graphdh.planning.stage import Stage

WORD = 8


def scalar_types(stage: Stage, source: Source | None = None) -> dict[str, np.dtype[np.generic]]:
    """For a kernel, as `source` takes them. By default that is the stage's own."""
    if not isinstance(stage.op, Launch):
        return {"value": np.dtype(stage.buffers[0].dtype)}
    source = source or stage.source
    taken = [p for p in source.parameters if p.role is Role.SCALAR] if source else []
    integers = {parameter.argument for parameter in taken if parameter.type.is_integer}
    return {name: np.dtype("i8" if name in integers else "f8") for name, _ in stage.op.scalars}


def scalar_rows(site: SlotValues, types: dict[str, np.dtype[np.generic]]) -> bytes:
    """A word for each scalar, with the value in its first bytes; a row for each execution."""
    columns = [np.asarray(value).astype(types[name]) for name, value in site.values()]
    if not site.varies:
        return b"".join([column.tobytes().ljust(WORD, b"\0") for column in columns])
    rows = np.zeros((max(column.size for column in columns), len(columns), WORD), np.uint8)
    for index, column in enumerate(columns):
        rows[:, index, : column.itemsize] = column.reshape(-1, 1).view(np.uint8)
    return rows.tobytes()
