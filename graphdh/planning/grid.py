"""The axes along which work is cut."""

from __future__ import annotations

from dataclasses import dataclass

from graphdh.ir.buffer import Buffer

# Shorter rows are never cut, so that a kernel's inner loop keeps constant bounds.
_LONG_ROW = 512


@dataclass(frozen=True)
class Ring:
    """An axis on which index i lies at place `(i - origin) % period`."""

    axis: int
    extent: int
    origin: int
    period: int


@dataclass(frozen=True)
class Grid:
    rings: tuple[Ring, ...]
    """One or two, the slowest first."""
    rest: tuple[int, ...]
    """The other axes, the slowest first."""

    @property
    def cut_axes(self) -> tuple[int, ...]:
        return tuple(ring.axis for ring in self.rings)

    @property
    def axes(self) -> tuple[int, ...]:
        return self.cut_axes + self.rest


def grid_of(buffer: Buffer) -> Grid:
    shape = buffer.shape
    axes = sorted(range(len(shape)), key=lambda axis: -abs(buffer.strides[axis]))
    cut = 2 if len(axes) > 2 or (len(axes) == 2 and shape[axes[1]] >= _LONG_ROW) else 1
    return Grid(tuple(_ring(buffer, axis) for axis in axes[:cut]), tuple(axes[cut:]))


def _ring(buffer: Buffer, axis: int) -> Ring:
    extent = buffer.shape[axis]
    wraps = any(buffer.periodic[axis : axis + 1]) and extent > 2 * buffer.ghost_layers
    layers = buffer.ghost_layers if wraps else 0
    return Ring(axis, extent, layers, max(extent - 2 * layers, 1))
