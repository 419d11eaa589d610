"""A stretch of ops on a device, as few launches as it can be, and the streams for those.

A small kernel takes less time than its launch does. So neighbours that need nothing of each other
share one, if they are all copies or all kernels over index lists:

    exchange u    exchange v    wall    lid    collide
    ╰─────── one ──────────╯    ╰── one ──╯    ╰ one ╯
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from graphdh.ir.dependences.cells import are_independent
from graphdh.ir.dependences.order import Kind, conflicts, resolved_hazards
from graphdh.ir.dependences.pattern import AccessPattern
from graphdh.ir.ops import Exchange, Fill, Launch
from graphdh.ir.program import Program

DeviceOp: TypeAlias = Launch | Exchange | Fill

_LARGEST_GROUP = 32
_WORTH_STREAMS = 0.9
"""Of the time on one stream, the share below which the schedule's streams are used."""


class Group(NamedTuple):
    """The ops of one launch."""

    ops: tuple[DeviceOp, ...]
    stream: int = 0
    waits: tuple[int, ...] = ()
    """The positions of the groups on other streams that must end before it starts."""


def launch_groups(stretch: Iterable[DeviceOp], with_streams: bool) -> list[Group]:
    groups: list[list[DeviceOp]] = []
    for op in (part for each in stretch for part in _independent_parts(each)):
        if groups and _may_join(op, groups[-1]):
            groups[-1].append(op)
        else:
            groups.append([op])
    plain = [Group(tuple(group)) for group in groups]
    return _on_streams(plain) if with_streams else plain


def _independent_parts(op: DeviceOp) -> Iterator[DeviceOp]:
    """An exchange's copies run in order, which matters if one reads what another writes."""
    if isinstance(op, Exchange) and not are_independent(AccessPattern(op)):
        yield from (replace(op, copies=(copy,)) for copy in op.copies if copy.source)
    elif isinstance(op, Launch) or op.effects[0].may_write:
        yield op


def _may_join(op: DeviceOp, group: Sequence[DeviceOp]) -> bool:
    if isinstance(op, Launch):
        is_alike = _is_over_list(op) and _is_over_list(group[0])
    else:
        is_alike = not isinstance(group[0], Launch)
    return is_alike and len(group) < _LARGEST_GROUP and not conflicts(op, group)


def _is_over_list(op: DeviceOp) -> bool:
    function = op.kernel.cell_function if isinstance(op, Launch) else None
    return bool(function and function.over_list)


def _on_streams(groups: list[Group]) -> list[Group]:
    """The schedule says only where each runs. What it waits for follows from the groups."""
    hazards, needs = resolved_hazards(), list[set[int]]()
    for position, group in enumerate(groups):
        found = (each for op in group.ops for each in hazards.step(position, op))
        sources = (each.source for each in found if each.kind is not Kind.SCRIPT)
        needs.append({source for source in sources if source is not None} - {position})
    if all(position - 1 in needs[position] for position in range(1, len(groups))):
        return groups
    from graphdh.ir.schedule import timetable  # It is slow to import, and seldom of use here.

    ops = tuple(op for group in groups for op in group.ops)
    table = timetable(Program(ops, simulated=True), split=False)
    if len(table.placements) < len(ops) or table.makespan > _WORTH_STREAMS * table.serial_seconds:
        return groups
    lanes = [each.lane.number for each in sorted(table.placements, key=lambda p: p.recorded)]
    firsts = accumulate((len(group.ops) for group in groups[:-1]), initial=0)
    streams = [lanes[first] for first in firsts]
    return [
        Group(group.ops, stream, tuple(sorted(n for n in before if streams[n] != stream)))
        for group, stream, before in zip(groups, streams, needs, strict=True)
    ]
