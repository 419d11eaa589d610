"""The choices that change a plan's speed, and never its result."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Strategy:
    threads: int = 1
    depth: int = 0
    """How many cells a stage may trail another before all catch up: about the steps per sweep."""
    rows: int = 0
    """How far along the slowest axis a stage moves before the next has its turn; 0 for all."""
    tile: int = 0
    """The width of a sweep along the second slowest axis; 0 for all."""
    padded: bool = False
    """Whether to work on private copies, with strides that suit the cache."""

    def __str__(self) -> str:
        words = [f"{self.threads} thread{'s' * (self.threads > 1)}"]
        if self.depth and (self.rows or self.tile or self.threads > 1):
            words.append(f"tiled in time {self.depth} deep")
        if self.rows:
            words.append(f"{self.rows} row{'s' * (self.rows > 1)} at a time")
        if self.tile:
            words.append(f"tiles {self.tile} wide")
        if self.padded:
            words.append("padded copies")
        return ", ".join(words)
