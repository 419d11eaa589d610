"""The printed form of a program. `u` is a name, `@u` a buffer, and `.d` marks the device."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import PurePath
from typing import TypeAlias, assert_never

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Operand, Side
from graphdh.ir.column import Column, Scalar
from graphdh.ir.program import Program

Naming: TypeAlias = Callable[[Operand], str]

_SITE_COLUMN = 64


def format_program(program: Program, *, sites: bool = False) -> str:
    """One op a line, loops indented. With `sites`, each line ends in the user's file and line."""
    return "\n".join(_lines(program.body, "", sites))


def format_op(op: ops.Op, named: Naming | None = None) -> str:
    """`named` gives the text for an operand, if not `format_operand`."""
    scalars = "".join(f" {format_text(name)}={format_scalar(value)}" for name, value in op.scalars)
    return _head(op, named or format_operand) + scalars


def format_loop(loop: ops.Loop) -> str:
    steps = f" ({loop.count * loop.steps} steps)" if loop.steps and loop.steps > 1 else ""
    return f"loop {loop.count}{steps}"


def format_operand(operand: Operand) -> str:
    text = format_text(operand.array)
    if isinstance(operand, Buffer):
        text = "@" + text + (f"#{operand.generation}" if operand.generation else "")
    if operand.handling:
        text += f"~{operand.handling}"
    return text + (".d" if operand.side is Side.DEVICE else "")


def format_in_handling(operand: Operand) -> str:
    """Without the number of its handling, for where words say which that is."""
    return format_operand(replace(operand, handling=0))


def format_text(text: str) -> str:
    """A name of the user's, quoted unless it is an identifier."""
    return text if text.isidentifier() else repr(text)


def format_scalar(value: Scalar) -> str:
    return f"({value.entry(value.start)!r}, ...)" if isinstance(value, Column) else repr(value)


def format_site(site: ops.Site) -> str:
    if cell := re.fullmatch(r"In ?\[(\d+)\]", site.file):  # as IPython names a notebook's cells
        return f"cell {cell[1]}, line {site.line}"
    return f"{_file_name(site.file)}:{site.line}"


@cache
def _file_name(path: str) -> str:
    name = PurePath(path).name
    return name if name.isprintable() else repr(name)


def format_bytes(count: float) -> str:
    """Three digits and a decimal unit: 512 B, 34.8 kB, 1.21 GB."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB" if count < 999.5 else f"{count:,.0f} TB"


def format_seconds(seconds: float) -> str:
    """Three digits and a unit: 850 ns, 12.4 µs, 1.21 s."""
    for unit, size in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3), ("s", 1)):
        if 0 < seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:,.0f} s"


def beside(text: str, remark: str) -> str:
    """A line of a listing, with the remark in a column of its own."""
    return f"{text:{_SITE_COLUMN}}  # {remark}"


def _lines(body: Iterable[ops.Node], indent: str, sites: bool) -> Iterator[str]:
    for node in body:
        if isinstance(node, ops.Loop):
            yield f"{indent}{format_loop(node)}:"
            yield from _lines(node.body, indent + "  ", sites)
        elif sites and node.site:
            yield beside(indent + format_op(node), format_site(node.site))
        else:
            yield indent + format_op(node)


def _head(op: ops.Op, named: Naming) -> str:
    match op:
        case ops.Allocate(name, buffer):
            shape = "x".join(map(str, buffer.shape + buffer.value_shape))
            return f"allocate {named(name)} {format_text(buffer.dtype)}[{shape}]"
        case ops.Bind(name, buffer):
            return f"bind {named(name)} = {named(buffer) if buffer else 'none'}"
        case ops.Swap(first, second):
            return f"swap {named(first)}, {named(second)}"
        case ops.Fill(target, cells):
            return f"fill {named(target)} {cells}"
        case ops.Transfer():
            way = "upload" if op.upload else "download"
            return f"{way}{_flow(op, named)} ({format_bytes(op.nbytes)})"
        case ops.Exchange(target):
            peers = sorted({copy.peer for copy in op.copies if copy.peer is not None})
            ranks = f" with rank{'s' * (len(peers) > 1)} {', '.join(map(str, peers))}"
            size = format_bytes(op.nbytes)
            by = f" by kernel {format_text(op.kernel)}" if op.kernel else ""
            kind = "inserted exchange" if op.inserted else "exchange"
            return f"{kind} {named(target)} ({size}){ranks * bool(peers)}{by}"
        case ops.Launch(kernel):
            kind = "opaque kernel" if kernel.opaque else "kernel"
            return f"{kind} {format_text(kernel.name)}{_flow(op, named)}"
        case ops.View(target):
            changed = "" if op.changed is None else f" changed={op.changed.size}"
            kind = f"{'held ' * op.held}{'read-only ' * (not op.writable)}view"
            return f"{kind} {named(target)}{changed}"
        case ops.HostCall(what):
            return format_text(what) + _flow(op, named) + (f" file={op.file!r}" if op.file else "")
        case ops.CustomData(what):
            return f"{format_text(what)} custom {format_text(op.name)}"
        case ops.Opaque(what):
            return f"opaque {what!r}{_flow(op, named)}"
        case _:
            assert_never(op)


def _flow(op: ops.Op, named: Naming) -> str:
    read = ", ".join(named(e.operand) for e in op.effects if e.may_read)
    written = ", ".join(named(e.operand) for e in op.effects if e.may_write)
    return (read and f" {read}") + (written and f" -> {written}")
