"""The axes along which work is cut."""

from __future__ import annotations

from dataclasses import dataclass

from graphdh.ir.buffer import Buffer

# Shorter rows are never cut, so that a kernel's inner loop keeps constant bounds.
_LONG_ROW = 512
_WIDEST_RIM = 8
"""The ghost layers, at both ends together, that a ring has room for on a patch."""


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
    shape = tuple(map(len, buffer.inner_ranges)) if _may_wrap(buffer) else buffer.shape
    axes = sorted(range(len(shape)), key=lambda axis: -abs(buffer.strides[axis]))
    has_rim = buffer.block is not None and any(axis in buffer.block.split for axis in axes[1:])
    cut = 2 if len(axes) > 2 or (len(axes) == 2 and (shape[axes[1]] >= _LONG_ROW or has_rim)) else 1
    return Grid(tuple(_ring(buffer, axis) for axis in axes[:cut]), tuple(axes[cut:]))


def _may_wrap(buffer: Buffer) -> bool:
    """Whether it is a patch's, or a bare array with ghost layers. Neither declares periodicity."""
    return buffer.patch or bool(buffer.ghost_layers and not buffer.periodic)


def _ring(buffer: Buffer, axis: int) -> Ring:
    extent = buffer.shape[axis]
    if _may_wrap(buffer):
        # Any ring will do for a kernel, and an exchange needs only the right period. So all fields
        # of a patch get the same one, whatever their ghost layers, and are tiled together. A patch
        # does not declare where it is periodic, and where it is not, joining the ends does no harm.
        period = max(len(buffer.inner_ranges[axis]), 1)
        return Ring(axis, max(extent, period + _WIDEST_RIM), 0, period)
    wraps = any(buffer.periodic[axis : axis + 1]) and extent > 2 * buffer.ghost_layers
    layers = buffer.ghost_layers if wraps else 0
    return Ring(axis, extent, layers, max(extent - 2 * layers, 1))
