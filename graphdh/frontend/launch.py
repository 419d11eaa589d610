"""From one call of a compiled kernel to a `Launch`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphdh.frontend.patches import Patch
from graphdh.frontend.signature import signature
from graphdh.frontend.source import host_source, source
from graphdh.ir.buffer import Buffer, Operand
from graphdh.ir.kernel import Kernel
from graphdh.ir.ops import Argument, Effect, Launch, Window
from graphdh.ir.region import EMPTY


@dataclass(frozen=True)
class Passed:
    """What a call passed for one array keyword."""

    operand: Operand
    buffer: Buffer
    pinned: bool
    window: Window | None


def lower_launch(
    kernel: Any, name: str | None, passed: Mapping[str, Passed], scalars: Mapping[str, int | float]
) -> Launch:
    takes = signature(kernel)
    arguments = []
    for field in takes.arrays:
        each = passed[field]
        write = each.buffer.cells if field in takes.writable else EMPTY
        effect = Effect.possible(each.operand, each.buffer.cells, write)
        arguments.append(Argument(field, effect, each.pinned, each.window))
    described = Kernel(
        name or kernel.name, takes.side, source=source(kernel), host_source=host_source(kernel)
    )
    return Launch(described, tuple(arguments))


def shaping_scalars(kernel: Any) -> frozenset[str]:
    return frozenset()


def kernel_patches() -> list[Patch]:
    return []
