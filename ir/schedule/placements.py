"""A finished schedule, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphdh.ir.ops import Op
from graphdh.ir.schedule.dispatch import Lane
from graphdh.ir.schedule.machine import Cost, Engine, Machine
from graphdh.ir.schedule.memory import Level


@dataclass(frozen=True)
class Placement:
    """One execution of an op. Times are in seconds."""

    op: Op = field(repr=False)
    """Resolved: its operands are buffers. For a part of a kernel, `op.space` is that part."""
    label: str
    kind: str = field(repr=False)
    """As in the dataflow graph."""
    part: str | None
    """For a kernel that was split, "interior" or "rim"."""
    lane: Lane
    start: float
    end: float
    waits: tuple[int, ...]
    """The positions of the placements, on other lanes, that must end before it starts."""
    cost: Cost = field(repr=False)
    """Its time alone. It takes longer while other streams share the device."""
    recorded: int = field(repr=False)
    """Its position in the recorded order."""
    loops: tuple[int, ...] = field(repr=False)
    """The loops around it, outermost first, as positions in `Timetable.loop_counts`."""
    iteration: tuple[int, ...] = field(repr=False)

    @property
    def name(self) -> str:
        return f"{self.label} ({self.part})" if self.part else self.label


@dataclass(frozen=True, repr=False)
class Timetable:
    """Every figure but `estimate` and `executions` is of the placements alone."""

    title: str
    placements: tuple[Placement, ...]
    """In the order in which they start. Running them so computes what the recorded order does."""
    streams: int
    model: Machine
    simulated: bool
    """Whether the program ran on the simulated device, whose times are never used."""
    makespan: float
    lower_bound: float
    """No schedule of these placements on these lanes is shorter."""
    critical_path: tuple[Placement, ...]
    """The longest chain of ops that depend on each other."""
    memory: tuple[Level, ...]
    loop_counts: tuple[int, ...]
    """Of the resolved program's loops, whole."""
    executions: int
    """How many placements the whole run would have."""
    estimate: float
    """The time of the whole run: `makespan`, and the iterations left out at their steady rate."""

    @property
    def whole(self) -> bool:
        """Whether every iteration of every loop is placed."""
        return self.executions == len(self.placements)

    @property
    def critical_seconds(self) -> float:
        return sum(each.cost.seconds for each in self.critical_path)

    @property
    def serial_seconds(self) -> float:
        """The time that the placements take one after the other."""
        return sum(each.cost.seconds for each in self.placements)

    @property
    def peak_bytes(self) -> int:
        """The most memory held at one time, both sides together."""
        return max(level.host + level.device for level in self.memory)

    @property
    def lanes(self) -> tuple[Lane, ...]:
        """Those in use, in the order in which data flows through them."""
        order = list(Engine)
        used = {each.lane for each in self.placements}
        return tuple(sorted(used, key=lambda lane: (order.index(lane.engine), lane.number)))
