"""What a node says of its op, in plain values."""

from __future__ import annotations

from typing import TypedDict, assert_never

from graphdh.ir import ops
from graphdh.ir.buffer import Operand, Side
from graphdh.ir.rates import moved_bytes
from graphdh.ir.renaming import renamed


class Description(TypedDict):
    """docs/graph.md says what each attribute means."""

    kind: str
    label: str
    side: str
    bytes: int | None
    file: str | None
    line: int | None
    seconds: float | None
    peers: str | None
    op: ops.Op


def describe(op: ops.Op) -> Description:
    kind, verb = kind_and_verb(op)
    arrays = ", ".join(dict.fromkeys(map(array_label, named_in_label(op))))
    return {
        "kind": kind,
        "label": f"{verb} {arrays}" if arrays else verb,
        "side": _side(op).value,
        "bytes": _bytes(op),
        "file": op.site.file if op.site else None,
        "line": op.site.line if op.site else None,
        "seconds": op.seconds,
        "peers": _peers(op),
        "op": op,
    }


def array_label(operand: Operand) -> str:
    """`u`, or `u~1` if it is of the second data handling, as in the printed program."""
    return f"{operand.array}~{operand.handling}" if operand.handling else operand.array


def kind_and_verb(op: ops.Op) -> tuple[str, str]:
    """Its kind, and its label up to the names of the arrays."""
    match op:
        case ops.Allocate():
            return "allocate", "allocate"
        case ops.Bind():
            return "bind", "bind" if op.buffer else "release"
        case ops.Swap():
            return "swap", "swap"
        case ops.Fill():
            return "fill", "fill"
        case ops.Transfer():
            return ("upload", "upload") if op.upload else ("download", "download")
        case ops.Exchange():
            return "exchange", "exchange"
        case ops.Launch(kernel):
            return "kernel", kernel.name
        case ops.View():
            return "view", "view"
        case ops.HostCall(what):
            return "host call", what
        case ops.CustomData(what):
            return "custom data", f"{what} {op.name}"
        case ops.Opaque(what):
            return "opaque", what
        case _:
            assert_never(op)


def named_in_label(op: ops.Op) -> tuple[Operand, ...]:
    """The arrays that follow the verb."""
    if isinstance(op, ops.Launch | ops.CustomData | ops.Opaque):
        return ()
    if isinstance(op, ops.Transfer):
        return (op.source,)
    return renamed(op) or tuple(dict.fromkeys(effect.operand for effect in op.effects))


def _side(op: ops.Op) -> Side:
    match op:
        case ops.Allocate(name) | ops.Bind(name) | ops.Swap(name):
            return name.side
        case ops.Launch(kernel):
            return kernel.side
        case _:  # a transfer's last effect is on its target
            return op.effects[-1].operand.side if op.effects else Side.HOST


def _peers(op: ops.Op) -> str | None:
    copies = op.copies if isinstance(op, ops.Exchange) else ()
    peers = {copy.peer for copy in copies if copy.peer is not None}
    return ", ".join(map(str, sorted(peers))) or None


def _bytes(op: ops.Op) -> int | None:
    if isinstance(op, ops.Allocate):
        return op.buffer.nbytes
    # A count of 0 visits may also mean that the count is unknown.
    return None if isinstance(op, ops.Launch) and not op.visits else moved_bytes(op)
