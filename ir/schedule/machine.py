"""How long an op takes, and which part of the machine it occupies."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from enum import StrEnum
from numbers import Real
from typing import NamedTuple, assert_never

from graphdh.ir import ops
from graphdh.ir.buffer import Side
from graphdh.ir.errors import GraphdhError


class InvalidOption(GraphdhError, ValueError):
    pass


class Engine(StrEnum):
    """What runs an op. There are several streams, and one of each of the others."""

    HOST = "host"
    NETWORK = "network"
    UPLOAD = "upload"
    STREAM = "stream"
    DOWNLOAD = "download"


class Cost(NamedTuple):
    """An op's time on an idle machine. Streams overlap their latencies, but share out the work."""

    engine: Engine
    latency: float
    work: float
    measured: bool = False

    @property
    def seconds(self) -> float:
        return self.latency + self.work


@dataclass(frozen=True, kw_only=True)
class Machine:
    """A roofline model, in bytes, operations and seconds.

    The defaults are round figures for a few CPU cores, a data-centre GPU on PCIe 4 and a
    100 Gbit/s network. They are no measurement.
    """

    host_bandwidth: float = 20e9
    host_flops: float = 50e9
    host_latency: float = 2e-6
    device_bandwidth: float = 1.5e12
    device_flops: float = 10e12
    device_latency: float = 5e-6
    link_bandwidth: float = 25e9
    """Between host and device, in each direction."""
    link_latency: float = 10e-6
    network_bandwidth: float = 12.5e9
    network_latency: float = 5e-6

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            value, latency = getattr(self, name), name.endswith("latency")
            if not (isinstance(value, Real) and (0 if latency else 1) <= float(value) < math.inf):
                least = "0 seconds" if latency else "1 per second"
                raise InvalidOption(f"{name} must be finite and at least {least}, not {value!r}")

    def cost(self, op: ops.Op) -> Cost:
        """What the model says of a resolved op."""
        match op:
            case ops.Allocate() | ops.Bind() | ops.Swap() | ops.View():
                return Cost(Engine.HOST, 0.0, 0.0)
            case ops.Transfer():
                engine = Engine.UPLOAD if op.upload else Engine.DOWNLOAD
                return Cost(engine, self.link_latency, op.nbytes / self.link_bandwidth)
            case ops.Exchange():
                return self._exchange(op)
            case ops.Launch(kernel):
                traffic = op.visits * (kernel.bytes_per_cell or 0) or _traffic(op)
                return self._roofline(kernel.side, traffic, op.visits * (kernel.operations or 0))
            case ops.Fill(target):
                return self._roofline(target.side, _traffic(op))
            case ops.HostCall() | ops.CustomData() | ops.Opaque():
                return self._roofline(Side.HOST, _traffic(op))
            case _:
                assert_never(op)

    def measured_cost(self, op: ops.Op) -> Cost:
        """The op's measured time if it has one. The model still says how much of it is latency."""
        cost = self.cost(op)
        if op.seconds is None:
            return cost
        latency = min(cost.latency, op.seconds)
        return Cost(cost.engine, latency, op.seconds - latency, measured=True)

    def _roofline(self, side: Side, traffic: int, operations: int = 0) -> Cost:
        if side is Side.HOST:
            work = max(traffic / self.host_bandwidth, operations / self.host_flops)
            return Cost(Engine.HOST, self.host_latency, work)
        work = max(traffic / self.device_bandwidth, operations / self.device_flops)
        return Cost(Engine.STREAM, self.device_latency, work)

    def _exchange(self, op: ops.Exchange) -> Cost:
        local = self._roofline(op.target.side, 2 * op.nbytes)
        remote = [copy for copy in op.copies if copy.peer is not None]
        if not remote:
            return local
        sent = sum(copy.source.size for copy in remote)
        received = sum(copy.destination.size for copy in remote)
        wire = max(sent, received) * op.itemsize / self.network_bandwidth
        return Cost(Engine.NETWORK, self.network_latency, local.work + wire)


def _traffic(op: ops.Op) -> int:
    return sum((e.may_read.size + e.may_write.size) * e.buffer.itemsize for e in op.effects)
